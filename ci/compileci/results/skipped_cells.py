"""Let a scheduled cell's last run stand for it while nothing has changed."""

from __future__ import annotations

from dataclasses import replace

from compileci.results.cell_run import CellRun
from compileci.results.folding import Run
from compileci.results.header import Problem, public_versions
from compileci.results.history import History
from compileci.results.plan import Build, Plan

_NOT_FOUND = (
    "it was skipped, and the run that it repeats is not in the history; "
    "pass the --history that the plan was made with, or plan again"
)


def can_stand_for(run: CellRun, commit: str | None, build: Build) -> bool:
    """Return whether a run is of this commit and published build, and has a verdict."""
    if not (run.complete and run.header and run.build and run.header.commit == commit):
        return False
    if run.has_left_out_calls:  # tonight it is their turn
        return False
    # A wheel of one's own can be built anew under the same version.
    is_published = run.build.source == build.source and build.source not in ("wheel", "existing")
    return (
        is_published
        and public_versions(run.build.packages) == public_versions(build.packages)
        and run.build.python.split(".")[:2] == build.python.split(".")[:2]
    )


def with_repeats(run: Run, plan: Plan | None, history: History | None) -> Run:
    """Add the skipped cells' results from history. A cell that ran anyway keeps its own."""
    cells = dict(run.cells)
    for planned in plan.cells if plan else ():
        own = cells[planned.name]
        if planned.repeats is None or own.reports:  # reports of earlier plans are not among these
            continue
        recorded = history.runs(planned.name) if history else ()
        found = next((each.load() for each in recorded if each.started == planned.repeats), None)
        if found and plan and can_stand_for(found, plan.commit, planned.build):
            cells[planned.name] = replace(found, is_repeated=True)
        else:
            cells[planned.name] = CellRun(planned.name, problems=[Problem(message=_NOT_FOUND)])
    return replace(run, cells=cells)
