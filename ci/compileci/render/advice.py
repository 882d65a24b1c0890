"""Say what each verdict means, and what to do about one that blocks."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from compileci.common.console import count
from compileci.render.coverage import Coverage
from compileci.triage.model import Judgement, Verdict

MEANINGS = {
    Verdict.NEW: "the base does not have them",
    Verdict.UNCLASSIFIED: "without a result of the base, they may be new or old",
    Verdict.NOT_RUN: "planned, but without a result",
    Verdict.UPSTREAM: "they began with a new torch",
    Verdict.BROKEN_TRUNK: "the base fails the same way",
    Verdict.FLAKY: "the same code both fails and passes",
    Verdict.KNOWN: "listed with a reason",
    Verdict.EAGER_FAILURE: "new or old, they are left to the CI that runs plain pytest",
    Verdict.UNSTABLE: "in cells that do not block",
    Verdict.FIXED: "they failed before",
    Verdict.REMOVED: "the base has them",
    Verdict.NEWLY_SKIPPED: "the base runs them",
}
#: In all advice, backticks mark commands: in the comment, the terminal and the page alike.
_ACCEPT = "list them as known failures with `compileci accept --reason TEXT`"
_WHAT_TO_DO = {
    Verdict.NEW: f"Fix them or, if they are intended or are faults of torch, {_ACCEPT}.",
    Verdict.UNCLASSIFIED: (
        "To see if your change caused them, run again with `--against REF`. "
        f"Fix them, or {_ACCEPT}."
    ),
    Verdict.NOT_RUN: "Fix what stopped the run, as listed under INCOMPLETE, and run it again.",
    Verdict.UPSTREAM: (
        "Find the build with `compileci bisect` and report them with `compileci repro`. "
        f"Until torch is fixed, {_ACCEPT}."
    ),
    Verdict.BROKEN_TRUNK: f"Trunk stays red until you fix them, or {_ACCEPT}.",
}
_BASE_HAS_FAILED = (
    "The base could not be used, and the evidence says why. Fix that and run again, "
    f"or fix these failures, or {_ACCEPT}."
)
_ON_TRUNK = f"Fix them, or {_ACCEPT}."
INSTALL = (
    "To get the commands, `pip install` what `COMPILECI` is set to in `.github/workflows/`. "
    "This one checks a fix against the same base:"
)
BREAKS = "`compileci graphs FUNCTION` shows a function's graph breaks, and what usually mends each."
NOT_SEEN = "Their tests pass now. `compileci accept` drops an entry that no cell needs any more."
INCOMPLETE = "A run with missing results cannot pass. Fix each problem that blocks, and run again."


def what_to_do(judgement: Judgement, verdict: Verdict) -> str:
    """Return one line of advice, or "" for a verdict that does not keep the run from passing."""
    if not (judgement.blocks(verdict) or verdict == Verdict.NOT_RUN):
        return ""
    if verdict == Verdict.UNCLASSIFIED and judgement.trunk:
        return _ON_TRUNK
    if verdict == Verdict.UNCLASSIFIED and _has_tried_the_base(judgement):
        return _BASE_HAS_FAILED
    return _WHAT_TO_DO[verdict]


def _has_tried_the_base(judgement: Judgement) -> bool:
    """Return whether the base was tried in every cell that has an unclassified failure."""
    unclassified_cells = {f.cell for f in judgement.findings if f.verdict == Verdict.UNCLASSIFIED}
    cells = (cell for cell in judgement.cells if cell.name in unclassified_cells)
    return all(any(header.base for header in cell.headers) for cell in cells)


def _matrix_and_suite_options(judgement: Judgement) -> list[str]:
    """Return the --matrix and --suite options that the run was given."""
    headers = (header for cell in judgement.cells for header in cell.headers)
    return next((header.rerun.places for header in headers if header.rerun), [])


def next_steps(judgement: Judgement, coverage: Coverage, folder: str) -> Iterator[str]:
    """Yield the advice that ends a run in a terminal. `folder` holds the run's reports."""
    reports = shlex.quote(folder)
    blocking = [finding for finding in judgement.findings if judgement.blocks(finding.verdict)]
    if any(obstacle.blocks for obstacle in judgement.obstacles):
        yield "Fix the problems under INCOMPLETE, and run again."
    if eager := {finding.nodeid for finding in blocking if finding.eager}:
        yield (
            f"{count(len(eager), 'test')} would fail in plain pytest. If your other CI owns "
            "such failures, give the suite `eager_failures: report`, on the base too."
        )
    is_unclassified = any(finding.verdict == Verdict.UNCLASSIFIED for finding in blocking)
    if is_unclassified and not (judgement.trunk or _has_tried_the_base(judgement)):
        yield "To see which failures a change has caused, run again with `--against REF`."
    if blocking:
        accept = shlex.join(["compileci", "accept", folder, *_matrix_and_suite_options(judgement)])
        yield (
            "Fix each failure that blocks, or list those that are to stay as known: "
            f"{accept} --reason '...'"
        )
    if not judgement.whole:
        yield f"Graph breaks, counts and coverage need all shards: compileci report {reports}"
    elif blocking or coverage.gaps:
        yield f"To see all failures, and why each function was left out: compileci report {reports}"
