"""Reads PyTorch's wheel index: which wheels it lists for this machine, and what they require."""

from __future__ import annotations

import io
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import unquote, urlsplit

import requests
from packaging import tags
from packaging.metadata import parse_email
from packaging.requirements import Requirement
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version
from pypi_simple import NoSuchProjectError, PyPISimple, UnsupportedContentTypeError
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from compileci.common.errors import IndexUnreachableError, SetupError

DEFAULT_ROOT = "https://download.pytorch.org/whl"
_CHANNEL_FOLDERS = {"release": "", "test": "/test", "nightly": "/nightly"}
_TIMEOUT = (5, 60)
#: How many versions of each package the nightly index lists.
KEPT_NIGHTLIES = 60


class NotListedError(IndexUnreachableError):
    """The index has no page for a package.

    The server answers 403 for that, as a proxy in the way would too, so this may be an outage.
    """


@dataclass(frozen=True)
class Wheel:
    """One file of the index."""

    version: Version
    url: str
    metadata_url: str | None


def _tags_here(python: str) -> set[tags.Tag]:
    version = tuple(map(int, python.split(".")[:2]))
    return {*tags.cpython_tags(version), *tags.compatible_tags(version)}


def fits_this_machine(url: str, python: str) -> bool:
    """Return whether the wheel at a URL can be installed here."""
    name = unquote(urlsplit(url).path).rpartition("/")[2]
    return not parse_wheel_filename(name)[3].isdisjoint(_tags_here(python))


class TorchIndex:
    """One channel and variant of the index, as one Python on this machine sees it."""

    def __init__(self, channel: str, variant: str, python: str) -> None:
        root = os.environ.get("COMPILECI_TORCH_INDEX") or DEFAULT_ROOT
        if root.strip().lower() == "off":
            raise IndexUnreachableError("PyTorch's index is turned off (COMPILECI_TORCH_INDEX=off)")
        self.url = f"{root.strip().rstrip('/')}{_CHANNEL_FOLDERS[channel]}/{variant}"
        self._variant = variant
        self._tags = _tags_here(python)
        self._requires: dict[Wheel, list[Requirement]] = {}
        self._session = requests.Session()
        self._session.headers["User-Agent"] = "compileci"  # the CDN refuses Python's default
        retry = Retry(
            total=3, connect=1, backoff_factor=0.3, status_forcelist=(429, 500, 502, 503, 504)
        )
        for scheme in ("http://", "https://"):
            self._session.mount(scheme, HTTPAdapter(max_retries=retry))

    def wheels(self, project: str) -> list[Wheel]:
        """Return one usable wheel for each version of a project, newest first.

        The page's own order is of no use, since it is sorted as text.
        """
        with self._translating_errors():
            page = PyPISimple(self.url, session=self._session).get_project_page(
                project,
                timeout=_TIMEOUT,
            )
        by_version: dict[str, Wheel] = {}
        for package in page.packages:
            try:
                _, version, _, wheel_tags = parse_wheel_filename(package.filename)
            except InvalidWheelFilename:
                continue
            # A page also lists wheels of other variants. macOS wheels name no variant.
            is_ours = (version.local or "cpu") == self._variant
            if not is_ours or package.is_yanked or not wheel_tags & self._tags:
                continue
            if version.local or version.public not in by_version:
                metadata = package.metadata_url if package.has_metadata else None
                digest = (
                    f"#sha256={package.digests['sha256']}" if "sha256" in package.digests else ""
                )
                by_version[version.public] = Wheel(version, package.url + digest, metadata)
        return sorted(by_version.values(), key=lambda wheel: wheel.version, reverse=True)

    def accepts(self, companion: Wheel, torch: Version) -> bool:
        """Return whether a companion's own metadata allows this version of torch."""
        if companion not in self._requires:
            declared = parse_email(self._fetch_metadata(companion))[0].get("requires_dist", [])
            self._requires[companion] = [Requirement(line) for line in declared]
        return all(
            need.specifier.contains(torch, prereleases=True)
            for need in self._requires[companion]
            if need.name == "torch" and (not need.marker or need.marker.evaluate())
        )

    def _fetch_metadata(self, wheel: Wheel) -> bytes:
        """Download a wheel's metadata. If the index has no file of it, take it from the wheel."""
        with self._translating_errors():
            response = self._session.get(wheel.metadata_url or wheel.url, timeout=_TIMEOUT)
        try:
            response.raise_for_status()
            if wheel.metadata_url:
                return response.content
            with zipfile.ZipFile(io.BytesIO(response.content)) as archive:
                name = next(n for n in archive.namelist() if n.endswith(".dist-info/METADATA"))
                return archive.read(name)
        except (requests.HTTPError, zipfile.BadZipFile, StopIteration) as error:
            message = f"{wheel.url} is listed but cannot be read"
            raise SetupError(message, str(error)) from None

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        """Turn a failed request into IndexUnreachableError, or NotListedError for a 403 or 404."""
        try:
            yield
        except (
            requests.RequestException,
            NoSuchProjectError,
            UnsupportedContentTypeError,
        ) as error:
            message = f"PyTorch's index cannot be reached at {self.url}"
            status = error.response.status_code if isinstance(error, requests.HTTPError) else None
            is_absent = status == 403 or isinstance(error, NoSuchProjectError)
            error_class = NotListedError if is_absent else IndexUnreachableError
            raise error_class(message, str(error)) from None
