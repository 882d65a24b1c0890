"""What to do next, at the end of a run in a terminal."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from compileci.common.console import count
from compileci.render.coverage import Coverage
from compileci.triage.model import Judgement, Verdict


def next_steps(judgement: Judgement, coverage: Coverage, folder: str) -> Iterator[str]:
    """`folder` holds the reports."""
    reports = shlex.quote(folder)
    blocking = [finding for finding in judgement.findings if judgement.blocks(finding.verdict)]
    if any(obstacle.blocks for obstacle in judgement.obstacles):
        yield "Mend the problems under INCOMPLETE, and run again."
    if eager := {finding.nodeid for finding in blocking if finding.eager}:
        yield (
            f"{count(len(eager), 'test')} would fail without compiling too. If your other CI owns "
            "such failures, give the suite `eager_failures: report`, on the base too."
        )
    if any(finding.verdict == Verdict.UNCLASSIFIED for finding in blocking):
        yield "To see which failures a change has brought, run again with `--against REF`."
    if blocking:
        yield (
            "Fix each failure that blocks, or list those that are to stay as known: "
            f"compileci accept {reports} --reason '...'"
        )
    if not judgement.whole:
        yield f"Graph breaks and coverage are judged with all shards: compileci report {reports}"
    elif blocking or coverage.gaps:
        yield f"To see all failures, and why each function was left out: compileci report {reports}"
