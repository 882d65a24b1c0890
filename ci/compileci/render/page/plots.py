"""The page's plots: each cell's failing tests over builds, with this run among them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from packaging.version import Version

from compileci.results.folding import CellRun, Run
from compileci.triage.model import Judgement
from compileci.triage.trend import Count, trends

_BUILDS = 20


def plots(judgement: Judgement, run: Run, earlier: Iterable[CellRun]) -> Iterator[dict[str, Any]]:
    """In order of version, which is not that of time when an old release was tried later."""
    past: dict[str, dict[Version, Count]] = defaultdict(dict)
    for trend in trends(earlier, _BUILDS):
        for name, counts in trend.rows.items():
            for build, count in zip(trend.builds, counts, strict=True):
                if count:
                    past[name][_public(build.torch)] = count
    for summary in judgement.cells:
        cell = run.cells[summary.name]
        points = dict(past[cell.name])
        own = _public(cell.build.torch) if cell.build else None
        if own:
            points[own] = Count(summary.failed, cell.complete and not cell.is_narrowed)
        if len(points) > 1:
            yield {
                "name": cell.name,
                "points": [
                    {
                        "build": str(version),
                        "failing": count.failing,
                        "complete": count.complete,
                        "isThisRun": version == own,
                        "earlier": before.failing
                        if (before := past[cell.name].get(version))
                        else None,
                    }
                    for version, count in sorted(points.items(), key=lambda point: point[0])
                ],
            }


def _public(version: str) -> Version:
    return Version(Version(version).public)
