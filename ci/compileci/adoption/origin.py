"""Where this copy of compileci came from, so that workflows can install the same."""

from __future__ import annotations

import json
import tempfile
import zipfile
import zlib
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import compileci
from compileci.builds.uv import uv
from compileci.common.errors import UsageError

#: Where a repository keeps a wheel that is on no server.
VENDORED = ".github/compileci"
_PACKAGE = Path(compileci.__file__).parent
#: This repository's own suites, matrix and workflows: in a wheel, or else in the checkout.
SHIPPED = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parents[1]


@dataclass(frozen=True)
class Origin:
    """compileci is on no package index, so its bare name must never be given to pip."""

    #: What pip installs, from the repository's root.
    requirement: str
    #: The wheel to keep at that path, if it is one.
    wheel: bytes | None = None


def origin(given: str | None) -> Origin:
    """From what --from gave, or else from what the installer has recorded."""
    if given:
        return _of_url(given) if "://" in given else _of_path(Path(given))
    try:
        record = json.loads(metadata.distribution("compileci").read_text("direct_url.json") or "{}")
    except metadata.PackageNotFoundError:
        return _of_path(SHIPPED)
    if not record:
        raise UsageError("the installer did not record where compileci came from; pass --from")
    if vcs := record.get("vcs_info"):
        return _of_url(f"{vcs['vcs']}+{record['url']}@{vcs['commit_id']}")
    return _of_url(record["url"])


def is_a_whole_wheel(path: Path) -> bool:
    """Whether a file is a wheel of compileci that can be unpacked."""
    try:
        with zipfile.ZipFile(path) as wheel:
            return "compileci/__init__.py" in wheel.namelist() and wheel.testzip() is None
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError):
        return False


def _of_url(url: str) -> Origin:
    parts = urlsplit(url)
    if parts.scheme == "file":
        return _of_path(Path(url2pathname(parts.path)))
    if not parts.scheme.endswith("ssh"):  # a token must not be committed; ssh needs its `git@`
        url = (
            parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl() if parts.netloc else url
        )
    return Origin(f"compileci @ {url}")


def _of_path(path: Path) -> Origin:
    """A runner cannot reach this machine's files, so the repository gets the wheel itself."""
    if path.is_file() and path.suffix == ".whl":
        if not is_a_whole_wheel(path):
            raise UsageError(f"{path} is damaged, or is no wheel of compileci; pass another --from")
        return Origin(f"{VENDORED}/{path.name}", path.read_bytes())
    if not path.exists():
        raise UsageError(f"compileci came from {path}, which is not there; pass --from WHEEL|URL")
    with tempfile.TemporaryDirectory() as folder:
        failure = f"no wheel could be built from {path}"
        uv("build", "--wheel", f"--out-dir={folder}", path.absolute(), failure=failure)
        return _of_path(next(Path(folder).glob("*.whl")))
