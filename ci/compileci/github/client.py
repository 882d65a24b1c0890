"""Call GitHub's REST API, with pagination, rate limits, retries and redirects."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import urljoin, urlsplit

import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from compileci.common import console
from compileci.common.errors import CompileCIError, UsageError

_CONNECT_AND_READ_SECONDS = (10, 60)
_RATE_LIMIT_TRIES = 5
#: Waiting longer for a rate limit would outlast the bot's job.
_MAX_WAIT = 15 * 60


class GitHubError(CompileCIError):
    """A request to GitHub failed.

    `status` is None if no answer came. The request may then have been carried out all the same.
    """

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Client:
    """A client for the REST API of one repository. Paths are relative to that repository.

    The token goes to the API's own host and nowhere else.
    """

    def __init__(
        self, api: str, repository: str, token: str, sleep: Callable[[float], None] = time.sleep
    ) -> None:
        # Joined as text: on Enterprise Server the base has a path, which urljoin would drop.
        self._base = f"{api.rstrip('/')}/repos/{repository}"
        self._token = token
        self._sleep = sleep
        self._session = requests.Session()
        self._session.headers.update(
            {
                "Accept": "application/vnd.github+json",
                "User-Agent": "compileci",
                "X-GitHub-Api-Version": "2022-11-28",
            }
        )
        # POST is not retried here: it has no idempotency key, so its caller looks first.
        retry = Retry(
            total=3,
            backoff_factor=0.5,
            status_forcelist=(500, 502, 503, 504),
            allowed_methods=("GET", "PATCH"),
            respect_retry_after_header=False,
            raise_on_status=False,
        )
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, HTTPAdapter(max_retries=retry))

    @classmethod
    def from_environment(cls) -> Client:
        """Make a client from GITHUB_TOKEN and the variables that Actions sets."""
        api = os.environ.get("GITHUB_API_URL") or "https://api.github.com"
        return cls(api, require_variable("GITHUB_REPOSITORY"), token_from_environment())

    def get(self, path: str, **query: str | int) -> Any:
        """Fetch one object, and return its parsed JSON."""
        return _parse_json(self._request("GET", self._base + path, params=query))

    def send(self, method: str, path: str, body: dict[str, Any]) -> Any:
        """Create or change an object, and return the parsed answer."""
        return _parse_json(self._request(method, self._base + path, json=body))

    def paginate(self, path: str, key: str | None = None, **query: str | int) -> Iterator[Any]:
        """Yield the items of every page of a list. Some endpoints put them under a `key`."""
        response = self._request("GET", self._base + path, params={"per_page": 100, **query})
        while True:
            yield from _parse_json(response)[key] if key else _parse_json(response)
            next_url = response.links.get("next", {}).get("url")
            if next_url is None:
                return
            if urlsplit(next_url)[:2] != urlsplit(self._base)[:2]:
                raise GitHubError(f"the next page of {path} is on another host")
            response = self._request("GET", next_url)

    def download(self, path: str, target: Path, limit: int) -> None:
        """Save the file that a path redirects to, without sending the token there.

        Raise GitHubError if the file has more than `limit` bytes.
        """
        url = self._base + path
        location = self._request("GET", url, allow_redirects=False).headers.get("Location", "")
        try:
            with (
                self._session.get(
                    urljoin(url, location), stream=True, timeout=_CONNECT_AND_READ_SECONDS
                ) as reply,
                target.open("wb") as file,
            ):
                if not reply.ok:
                    raise GitHubError(
                        f"its download answered {reply.status_code}", reply.status_code
                    )
                for block in reply.iter_content(1 << 20):
                    if file.tell() + len(block) > limit:
                        raise GitHubError(f"it is over the limit of {limit >> 20} MiB")
                    file.write(block)
        except requests.RequestException as error:  # its text would hold the signed URL
            raise GitHubError(f"its download failed ({type(error).__name__})") from None

    def _authorise(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self._token}"
        return request

    def _request(self, method: str, url: str, **options: Any) -> requests.Response:
        """Send a request, waiting out rate limits. Raise GitHubError unless it succeeds."""
        label = f"{method} {urlsplit(url).path}"
        for attempt in range(_RATE_LIMIT_TRIES):
            try:
                response = self._session.request(
                    method, url, auth=self._authorise, timeout=_CONNECT_AND_READ_SECONDS, **options
                )
            except requests.RequestException as error:
                raise GitHubError(f"{label} got no answer ({type(error).__name__})") from None
            wait = _rate_limit_wait(response, attempt)
            if wait is None or wait > _MAX_WAIT or attempt == _RATE_LIMIT_TRIES - 1:
                break
            console.say(f"GitHub's rate limit was reached; waiting {console.duration(wait)}")
            self._sleep(wait)
        if response.request.method != method:
            raise GitHubError(f"{label} was redirected to a GET", HTTPStatus.MOVED_PERMANENTLY)
        if not response.ok:
            reply = response.text[:500].replace(self._token, "***")
            raise GitHubError(
                f"{label} answered {response.status_code}: {reply}", response.status_code
            )
        return response


def require_variable(name: str) -> str:
    """Return an environment variable that Actions sets, or raise UsageError."""
    if value := os.environ.get(name, "").strip():
        return value
    raise UsageError(f"{name} is not set. This command is meant for a GitHub Actions job.")


def token_from_environment() -> str:
    """Return GITHUB_TOKEN, checked here so that no library quotes a bad one in an error."""
    found = require_variable("GITHUB_TOKEN")
    if not (found.isascii() and found.isprintable()):
        raise UsageError("GITHUB_TOKEN holds characters that no token has")
    return found


def _parse_json(response: requests.Response) -> Any:
    try:
        return response.json()
    except ValueError:
        raise GitHubError(f"{urlsplit(response.url).path} did not answer with JSON") from None


def _rate_limit_wait(response: requests.Response, attempt: int) -> float | None:
    """Return the seconds to wait before trying again, or None if no rate limit was hit.

    A 403 with no sign of a limit is a lack of permission, and final.
    """
    if response.status_code not in (HTTPStatus.FORBIDDEN, HTTPStatus.TOO_MANY_REQUESTS):
        return None
    headers = response.headers
    if headers.get("retry-after", "").isdecimal():
        return int(headers["retry-after"])
    if (
        headers.get("x-ratelimit-remaining") == "0"
        and headers.get("x-ratelimit-reset", "").isdecimal()
    ):
        return max(0, int(headers["x-ratelimit-reset"]) - time.time()) + 1
    if (
        response.status_code == HTTPStatus.TOO_MANY_REQUESTS
        or "rate limit" in response.text.lower()
    ):
        return 60.0 * (1 << attempt)
    return None
