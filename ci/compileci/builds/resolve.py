"""Choose exact versions of torch and its companions that fit together."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import Version

from compileci.builds.index import Index, Wheel
from compileci.builds.uv import uv, uv_or_offline, without_passwords
from compileci.common.errors import IndexUnreachableError, SetupError, UsageError
from compileci.matrix.schema import TorchSpec
from compileci.results.plan import Build


@dataclass(frozen=True)
class Wanted:
    """What to resolve."""

    #: A channel and version, or the path or URL of a wheel.
    torch: TorchSpec | str
    #: Names, each with an exact version or None.
    companions: tuple[tuple[str, str | None], ...]
    python: str
    variant: str


class Resolver:
    """Asking it again gives the same answer, so that one run uses one nightly."""

    def __init__(self) -> None:
        self._answers: dict[Wanted, Build | SetupError] = {}

    def resolve(self, wanted: Wanted) -> Build | SetupError:
        """The build, or why it cannot be had."""
        if wanted not in self._answers:
            try:
                self._answers[wanted] = resolve(wanted)
            except SetupError as error:
                self._answers[wanted] = error
        return self._answers[wanted]


def resolve(wanted: Wanted) -> Build:
    """The build, as the indexes have it now."""
    spec = wanted.torch
    if isinstance(spec, str):
        return _from_wheel(spec, wanted)
    try:
        index = Index(spec.channel, wanted.variant, wanted.python)
        if build := _from_index(index, spec, wanted):
            return build
    except IndexUnreachableError:
        if spec.channel != "release":
            raise
    if spec.channel != "release":
        which = spec.version or (f"of {spec.date}" if spec.date else "build")
        partners = "".join(f" with a fitting {name}" for name, _ in wanted.companions)
        raise SetupError(
            f"{without_passwords(index.url)} lists no torch {which}{partners} "
            f"for Python {wanted.python} on this platform"
        )
    requirement = f"torch=={spec.version}" if spec.version else "torch"
    packages = _from_default_index(requirement, wanted)
    return Build(packages=packages, python=wanted.python, source="default")


def _from_index(index: Index, spec: TorchSpec, wanted: Wanted) -> Build | None:
    candidates = [wheel for wheel in index.wheels("torch") if _is_asked_for(wheel.version, spec)]
    listed = {
        name: [w for w in index.wheels(name) if not pin or _public(w.version) == Version(pin)]
        for name, pin in (wanted.companions if candidates else ())
    }
    for torch in candidates:
        chosen = {"torch": torch}
        for name, wheels in listed.items():
            fitting = (w for w in _preferred(wheels, torch) if index.accepts(w, torch.version))
            if partner := next(fitting, None):
                chosen[name] = partner
        if len(chosen) == 1 + len(listed):
            return Build(
                packages={name: str(wheel.version) for name, wheel in chosen.items()},
                python=wanted.python,
                source=spec.channel,
                urls={name: wheel.url for name, wheel in chosen.items()},
                index=None if wanted.variant == "cpu" else index.url,
            )
    return None


def _public(version: Version) -> Version:
    return Version(version.public)


def _is_asked_for(version: Version, spec: TorchSpec) -> bool:
    if spec.version:
        return _public(version) == Version(spec.version)
    if spec.date:
        return version.dev == int(f"{spec.date:%Y%m%d}")
    if spec.channel == "nightly":
        return version.is_devrelease  # a nightly page may list a release too
    return spec.channel == "test" or not version.is_prerelease


def _preferred(wheels: list[Wheel], torch: Wheel) -> list[Wheel]:
    """The order in which to try companions, which come newest first.

    A nightly companion pins the torch of its own day or of an earlier one, or sets only a lower
    bound. So try the last one up to torch's day, then the later ones. A date then gives the
    same pair for as long as the index lists it.
    """
    if (day := torch.version.dev) is None:
        return [wheel for wheel in wheels if not wheel.version.is_devrelease]
    nightlies = sorted((w for w in wheels if w.version.dev), key=lambda w: w.version.dev or 0)
    earlier = [wheel for wheel in nightlies if (wheel.version.dev or 0) <= day]
    return earlier[-1:] + nightlies[len(earlier) :]


def _from_default_index(torch: str, wanted: Wanted) -> dict[str, str]:
    lines = [torch, *(f"{name}=={pin}" if pin else name for name, pin in wanted.companions)]
    output = uv_or_offline(
        *("pip", "compile", "-", "--no-header", "--no-annotate", "--only-binary=:all:"),
        f"--python-version={wanted.python}",
        stdin="\n".join(lines),
        failure=f"no build was found for {', '.join(map(without_passwords, lines))}",
    )
    pins = dict(line.split("==", 1) for line in output.splitlines() if "==" in line)
    names = ["torch", *(name for name, _ in wanted.companions)]
    return {
        name: pins[canonicalize_name(name)] for name in names if canonicalize_name(name) in pins
    }


def releases_between(low: Version, high: Version, python: str) -> Iterator[Version]:
    """Those of the default index, newest first. uv knows where that is, but cannot list it."""
    while high > low:
        output = uv(
            *("pip", "compile", "-", "--no-deps", "--no-header", "--no-annotate"),
            *("--only-binary=:all:", f"--python-version={python}"),
            stdin=f"torch<{high.base_version}",
            failure=f"the default index lists no torch before {high}",
        )
        high = _public(Version(output.strip().partition("==")[2]))
        yield high


def _from_wheel(location: str, wanted: Wanted) -> Build:
    content = None
    if "://" not in location:
        path = Path(location).absolute()
        if not path.is_file():
            raise UsageError(f"--torch: there is no file {location}")
        location, content = path.as_uri(), _hash(path)
    try:
        name, version, _, _ = parse_wheel_filename(
            unquote(urlsplit(location).path).rpartition("/")[2]
        )
    except InvalidWheelFilename as error:
        raise UsageError(f"--torch: {error}") from None
    if name != "torch":
        raise UsageError(f"--torch: that is a wheel of {name}, not of torch")
    companions = _from_default_index(f"torch @ {location}", wanted)
    return Build(
        packages={"torch": str(version), **companions},
        python=wanted.python,
        source="wheel",
        urls={"torch": location},
        content=content,
    )


def _hash(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
