"""Find where this copy of compileci came from, so that the workflows can install the same."""

from __future__ import annotations

import io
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
_OF_THE_INSTALLER = ("RECORD", "INSTALLER", "REQUESTED", "direct_url.json", "uv_cache.json")
_PACKAGE = Path(compileci.__file__).parent
#: Where compileci's own suites, matrix and workflows are: in its wheel, or else in its checkout.
SHIPPED = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parents[1]


@dataclass(frozen=True)
class InstallSource:
    """Where the workflows install compileci from.

    compileci is on no package index, so its bare name must never be given to pip.
    """

    #: What pip installs, from the repository's root.
    requirement: str
    #: The content of the wheel to commit, if `requirement` is the path of one.
    wheel: bytes | None = None


def find_install_source(given: str | None) -> InstallSource:
    """Return the source that --from names, or else the one that the installer has recorded."""
    if given:
        return _source_from_url(given) if "://" in given else _source_from_path(Path(given))
    try:
        record = json.loads(metadata.distribution("compileci").read_text("direct_url.json") or "{}")
    except metadata.PackageNotFoundError:
        return _source_from_path(SHIPPED)
    if not record:
        raise UsageError("the installer did not record where compileci came from; pass --from")
    if urlsplit(record["url"]).scheme.endswith("ssh"):  # a job has no key, which even GitHub needs
        return _pack_installed_copy()
    if vcs := record.get("vcs_info"):
        return _source_from_url(f"{vcs['vcs']}+{record['url']}@{vcs['commit_id']}")
    return _source_from_url(record["url"])


def _pack_installed_copy() -> InstallSource:
    """Return a wheel to commit, made of the files that are installed."""
    installed, packed = metadata.distribution("compileci"), io.BytesIO()
    stem = f"compileci-{installed.version}"
    paths = [
        path
        for path in sorted(installed.files or ())
        if path.parts[0] in ("compileci", f"{stem}.dist-info")
        if path.suffix != ".pyc" and path.name not in _OF_THE_INSTALLER
    ]
    contents = {str(path): path.read_binary() for path in paths}
    record = f"{stem}.dist-info/RECORD"
    contents[record] = "".join(f"{name},,\n" for name in [*contents, record]).encode()
    with zipfile.ZipFile(packed, "w") as wheel:
        for name, content in contents.items():
            wheel.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return InstallSource(f"{VENDORED}/{stem}-py3-none-any.whl", packed.getvalue())


def is_intact_wheel(path: Path) -> bool:
    """Return whether a file is a wheel of compileci that can be unpacked."""
    try:
        with zipfile.ZipFile(path) as wheel:
            return "compileci/__init__.py" in wheel.namelist() and wheel.testzip() is None
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError):
        return False


def _source_from_url(url: str) -> InstallSource:
    parts = urlsplit(url)
    if parts.scheme == "file":
        return _source_from_path(Path(url2pathname(parts.path)))
    if not parts.scheme.endswith("ssh"):  # a token must not be committed; ssh needs its `git@`
        url = (
            parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl() if parts.netloc else url
        )
    return InstallSource(f"compileci @ {url}")


def _source_from_path(path: Path) -> InstallSource:
    """Return a wheel to commit, since a runner cannot reach this machine's files.

    If the path is a source tree, the wheel is built from it.
    """
    if path.is_file() and path.suffix == ".whl":
        if not is_intact_wheel(path):
            raise UsageError(f"{path} is damaged, or is no wheel of compileci; pass another --from")
        return InstallSource(f"{VENDORED}/{path.name}", path.read_bytes())
    if not path.exists():
        raise UsageError(f"compileci came from {path}, which is not there; pass --from WHEEL|URL")
    with tempfile.TemporaryDirectory() as folder:
        failure = f"no wheel could be built from {path}"
        uv("build", "--wheel", f"--out-dir={folder}", path.absolute(), failure=failure)
        return _source_from_path(next(Path(folder).glob("*.whl")))
