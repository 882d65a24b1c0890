"""Chooses exact versions of torch and its companions that fit together."""

from __future__ import annotations

import dataclasses
import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from compileci.builds import default_index
from compileci.builds.index import KEPT_NIGHTLIES, NotListedError, TorchIndex, Wheel
from compileci.common import console
from compileci.common.errors import IndexUnreachableError, SetupError, UsageError
from compileci.matrix.schema import TorchSpec
from compileci.results.plan import Build


@dataclass(frozen=True)
class BuildRequest:
    """A description of a build, which resolving turns into exact versions."""

    #: A channel and version, or the path or URL of a wheel.
    torch: TorchSpec | str
    #: The packages that go with torch: each one's name, and its exact version or None for any.
    companions: tuple[tuple[str, str | None], ...]
    python: str
    variant: str
    #: The type of the device: cpu or cuda.
    device: str = "cpu"
    #: Whether another Python will do if the build has no wheel for this one.
    any_python: bool = False


#: The Pythons to try, in order, if a build has no wheel for the one that was asked for.
_PYTHONS = ("3.11", "3.12", "3.13", "3.14", "3.10")
_CUDA_LIBRARIES = re.compile(r"nvidia-.*|cuda-.*")


class _NotInIndexError(SetupError):
    """The index has answered, and lacks the build."""


class _NoTorchError(_NotInIndexError):
    """The index lacks torch itself, at least for this Python."""


class Resolver:
    """Resolves builds and remembers the answers, so that one run uses one nightly."""

    def __init__(self) -> None:
        self._answers: dict[BuildRequest, Build | SetupError] = {}

    def resolve(self, wanted: BuildRequest) -> Build | SetupError:
        """Return the build, or the error that says why it cannot be had."""
        if wanted not in self._answers:
            try:
                self._answers[wanted] = resolve(wanted)
            except SetupError as error:
                self._answers[wanted] = error
        return self._answers[wanted]


def resolve(wanted: BuildRequest) -> Build:
    """Return the build as the indexes have it now. Raise SetupError if it cannot be had."""
    spec = wanted.torch
    if isinstance(spec, str):
        return _resolve_wheel(spec, wanted)
    try:
        return _resolve_for_python(spec, wanted)
    except _NoTorchError:
        others = (python for python in _PYTHONS if python != wanted.python)
        python = next((each for each in others if _has_torch(spec, wanted, each)), None)
        if python is None:
            raise
    lack = f"torch {spec.version or spec.channel} has no wheel for Python {wanted.python}"
    if not wanted.any_python:
        raise SetupError(f'{lack}; write `python: "{python}"` in the matrix')
    console.say(f"{lack}, so the tests run on Python {python}")
    return _resolve_for_python(spec, dataclasses.replace(wanted, python=python))


def _resolve_for_python(spec: TorchSpec, wanted: BuildRequest) -> Build:
    """Resolve on PyTorch's index. A release that it cannot supply comes from the default index."""
    if spec.channel != "release":
        return _resolve_on_torch_index(spec, wanted)
    try:
        return _resolve_on_torch_index(spec, wanted)
    except (IndexUnreachableError, _NotInIndexError):
        return _resolve_on_default_index(spec, wanted)


def _has_torch(spec: TorchSpec, wanted: BuildRequest, python: str) -> bool:
    if spec.channel == "release":
        return default_index.has_wheel(_requirement(spec), python)
    wheels = TorchIndex(spec.channel, wanted.variant, python).wheels("torch")
    return any(_is_asked_for(wheel.version, spec) for wheel in wheels)


def _requirement(spec: TorchSpec) -> str:
    return f"torch=={spec.version}" if spec.version else "torch"


def _resolve_on_torch_index(spec: TorchSpec, wanted: BuildRequest) -> Build:
    """Return the newest matching torch on PyTorch's index that every companion has a wheel for."""
    index = TorchIndex(spec.channel, wanted.variant, wanted.python)
    candidates = _find_torch_wheels(index, spec, wanted)
    listed, unlisted = {}, {}
    for name, pin in wanted.companions:
        try:
            wheels = index.wheels(name)
        except NotListedError:
            index.wheels("torch")  # an outage that has just begun would refuse this too
            unlisted[name] = pin
        else:
            listed[name] = [w for w in wheels if not pin or _public(w.version) == Version(pin)]
    for torch in candidates:
        chosen = {"torch": torch}
        for name, wheels in listed.items():
            fitting = (
                wheel
                for wheel in _order_by_preference(wheels, torch)
                if not default_index.needs_a_newer_torch(name, wheel.version, torch.version)
                if index.accepts(wheel, torch.version)
            )
            if partner := next(fitting, None):
                chosen[name] = partner
        if len(chosen) == 1 + len(listed):
            versions = {name: str(wheel.version) for name, wheel in chosen.items()}
            return Build(
                packages=versions | _resolve_unlisted(unlisted, torch.version, wanted.python),
                python=wanted.python,
                source=spec.channel,
                urls={name: wheel.url for name, wheel in chosen.items()},
                index=None if wanted.variant == "cpu" else index.url,
            )
    raise _NotInIndexError(_describe_lack(index, spec, wanted, listed))


def _find_torch_wheels(index: TorchIndex, spec: TorchSpec, wanted: BuildRequest) -> list[Wheel]:
    """Return the wheels of torch that the label could mean, newest first.

    Raise if there are none.
    """
    try:
        wheels = index.wheels("torch")
    except NotListedError:
        if wanted.variant == "cpu":
            raise
        TorchIndex(spec.channel, "cpu", wanted.python).wheels("torch")  # raises in an outage
        message = f"PyTorch's {spec.channel} index has no variant '{wanted.variant}'"
        raise _NotInIndexError(message) from None
    if matching := [wheel for wheel in wheels if _is_asked_for(wheel.version, spec)]:
        return matching
    message = _describe_lack(index, spec, wanted, ())
    oldest = min((wheel.version.dev for wheel in wheels if wheel.version.dev), default=0)
    if spec.day and spec.day < oldest:
        message += (
            f": it keeps only the last {KEPT_NIGHTLIES} nightlies, and the oldest is {oldest}"
        )
    raise _NoTorchError(message)


def _describe_lack(
    index: TorchIndex, spec: TorchSpec, wanted: BuildRequest, partners: Iterable[str]
) -> str:
    """Return the message for an index that has no such torch, or none that fits `partners`."""
    which = spec.version or (f"of {spec.date}" if spec.date else "build")
    fitting = "".join(f" with a fitting {name}" for name in partners)
    return (
        f"{index.url} lists no torch {which}{fitting} for Python {wanted.python} on this platform"
    )


def _resolve_unlisted(
    unlisted: dict[str, str | None], torch: Version, python: str
) -> dict[str, str]:
    """Resolve on the default index the companions that PyTorch's does not carry at all."""
    if not unlisted:
        return {}
    names = ", ".join(unlisted)
    try:
        versions = default_index.resolve_companions(torch, unlisted.items(), python)
    except SetupError as error:
        raise SetupError(
            f"PyTorch's index does not list {names}, and the default index has no wheel of it "
            f"that fits torch {torch}. To build it from source, move it from `packages` to "
            "`project.requirements`, with `build_isolation: false`",
            error.log,
        ) from None
    console.say(f"PyTorch's index does not list {names}; taking it from the default index")
    return default_index.pick_versions(versions, unlisted)


def _public(version: Version) -> Version:
    return Version(version.public)


def _is_asked_for(version: Version, spec: TorchSpec) -> bool:
    if spec.version:
        return _public(version) == Version(spec.version)
    if spec.date:
        return version.dev == spec.day
    if spec.channel == "nightly":
        return version.is_devrelease  # a nightly page may list a release too
    return spec.channel == "test" or not version.is_prerelease


def _order_by_preference(wheels: list[Wheel], torch: Wheel) -> list[Wheel]:
    """Return a companion's wheels in the order in which to try them. They are given newest first.

    A nightly companion pins the torch of its own day or of an earlier one, or sets only a lower
    bound. So try the last one up to torch's day, then the later ones. A date then gives the same
    pair for as long as the index lists it.
    """
    if (day := torch.version.dev) is None:
        return [wheel for wheel in wheels if not wheel.version.is_devrelease]
    nightlies = sorted((w for w in wheels if w.version.dev), key=lambda w: w.version.dev or 0)
    earlier = [wheel for wheel in nightlies if (wheel.version.dev or 0) <= day]
    return earlier[-1:] + nightlies[len(earlier) :]


def _resolve_on_default_index(spec: TorchSpec, wanted: BuildRequest) -> Build:
    """Resolve a release on the default index, unless its build would run on another device.

    That index has one build of a release for each platform, whatever the variant.
    """
    try:
        versions = default_index.resolve_with_torch(
            _requirement(spec), wanted.companions, wanted.python
        )
    except SetupError as error:
        if default_index.has_wheel(_requirement(spec), wanted.python):
            raise
        raise _NoTorchError(str(error), error.log) from None
    has_cuda = any(map(_CUDA_LIBRARIES.fullmatch, versions))
    offered = (
        f"the default index's {'CUDA' if has_cuda else 'CPU'} build of torch {versions['torch']}"
    )
    is_cuda = re.fullmatch(r"cu\d+", wanted.variant)
    if not (wanted.variant == "cpu" or (is_cuda and (has_cuda or wanted.device == "cpu"))):
        raise SetupError(
            f"the variant {wanted.variant} cannot be had from PyTorch's index, and {offered} "
            "would run on another device"
        )
    if has_cuda or is_cuda:
        console.say_once(f"taking {offered}, since that index has no {wanted.variant} variant")
    packages = default_index.pick_versions(
        versions, ["torch", *(name for name, _ in wanted.companions)]
    )
    return Build(packages=packages, python=wanted.python, source="default")


def _resolve_wheel(location: str, wanted: BuildRequest) -> Build:
    """Return the build of the wheel at a path or URL, with companions from the default index."""
    content = None
    if "://" not in location:
        path = Path(location).absolute()
        if not path.is_file():
            raise UsageError(f"--torch: there is no file {location}")
        location, content = path.as_uri(), _hash_file(path)
    try:
        name, version, _, _ = parse_wheel_filename(
            unquote(urlsplit(location).path).rpartition("/")[2]
        )
    except InvalidWheelFilename as error:
        raise UsageError(f"--torch: {error}") from None
    if name != "torch":
        raise UsageError(f"--torch: that is a wheel of {name}, not of torch")
    versions = default_index.resolve_with_torch(
        f"torch @ {location}", wanted.companions, wanted.python, version
    )
    companions = default_index.pick_versions(versions, (name for name, _ in wanted.companions))
    return Build(
        packages={"torch": str(version), **companions},
        python=wanted.python,
        source="wheel",
        urls={"torch": location},
        content=content,
    )


def _hash_file(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
