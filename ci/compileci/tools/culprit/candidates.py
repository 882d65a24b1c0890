"""Lists the builds of torch that lie between two versions or dates."""

from __future__ import annotations

from collections.abc import Iterator

from packaging.version import Version

from compileci.builds.default_index import releases_between
from compileci.builds.index import KEPT_NIGHTLIES, TorchIndex
from compileci.common import console
from compileci.common.errors import IndexUnreachableError, SetupError, UsageError
from compileci.matrix.schema import TorchSpec


def list_candidates(good: TorchSpec, bad: TorchSpec, python: str, variant: str) -> list[str]:
    """Return the public versions from the good end to the bad one, which may be the older."""
    ends = [good, bad]
    listed: list[Version] = []
    if any(end.channel == "nightly" for end in ends):
        listed += (v for v in _list_versions("nightly", python, variant) if v.is_devrelease)
    first, last = _resolve_end(good, bad, listed), _resolve_end(bad, good, listed)
    if first == last:
        raise UsageError(f"--good and --bad are the same build, {first}")
    low, high = sorted([first, last])
    if any(end.channel != "nightly" for end in ends):
        try:
            listed += (v for v in _list_versions("release", python, variant) if not v.is_prerelease)
        except IndexUnreachableError:
            listed += releases_between(low, high, python)
    versions = sorted({low, high, *(v for v in listed if low < v < high)}, reverse=first > last)
    return list(map(str, versions))


def _list_versions(channel: str, python: str, variant: str) -> Iterator[Version]:
    return (
        Version(wheel.version.public)
        for wheel in TorchIndex(channel, variant, python).wheels("torch")
    )


def _resolve_end(end: TorchSpec, other: TorchSpec, nightlies: list[Version]) -> Version:
    """Return the version that one end of the range stands for. `other` is the other end."""
    if end.version:
        return Version(end.version)
    if end.channel != "nightly":
        raise UsageError("give the version of a release, such as 2.16.0")
    if not nightlies:
        raise SetupError("the index lists no nightly for this Python and platform")
    day, other_day = end.day, other.day
    if day is None:
        return max(nightlies)
    # A missing day is replaced by one further out, so that the range still holds the change.
    outwards = 1 if other_day and other_day < day else -1

    def distance(nightly: Version) -> tuple[bool, int]:
        offset = (nightly.dev or 0) - day
        is_inside_range = offset * outwards < 0
        return is_inside_range, abs(offset)

    nearest = min(nightlies, key=distance)
    if nearest.dev != day:
        is_too_old = all(day < (version.dev or 0) for version in nightlies)
        why = f", because the index keeps only the last {KEPT_NIGHTLIES}" if is_too_old else ""
        console.say(f"there is no nightly of {end.date}{why}; taking {nearest}")
    return nearest
