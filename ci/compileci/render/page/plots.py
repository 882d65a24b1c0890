"""Gather the page's plots: each cell's failing tests over builds, with this run among them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from packaging.version import Version

from compileci.results.cell_run import RunFacts
from compileci.results.folding import Run
from compileci.triage.model import Judgement
from compileci.triage.trend import Count, trends

_MAX_BUILDS = 20


def plots(judgement: Judgement, run: Run, earlier: Iterable[RunFacts]) -> Iterator[dict[str, Any]]:
    """Yield a plot for each cell that has results on more than one build.

    Points are in order of version, which is not that of time if an old release was tried later.
    """
    past: dict[str, dict[Version, Count]] = defaultdict(dict)
    for trend in trends(earlier, _MAX_BUILDS):
        for name, counts in trend.rows.items():
            for build, count in zip(trend.builds, counts, strict=True):
                if count:
                    past[name][_public_version(build.torch)] = count
    for summary in judgement.cells:
        cell = run.cells[summary.name]
        points = dict(past[cell.name])
        this_version = _public_version(cell.build.torch) if cell.build else None
        if this_version:
            points[this_version] = Count(summary.failed, cell.complete and not cell.is_narrowed)
        if len(points) > 1:
            drawn = [
                _point(version, points[version], past[cell.name].get(version), this_version)
                for version in sorted(points)
            ]
            yield {"name": cell.name, "points": drawn}


def _point(
    version: Version, count: Count, earlier: Count | None, this_version: Version | None
) -> dict[str, Any]:
    return {
        "build": str(version),
        "failing": count.failing,
        "complete": count.complete,
        "isThisRun": version == this_version,
        "earlier": earlier.failing if earlier else None,
    }


def _public_version(version: str) -> Version:
    return Version(Version(version).public)
