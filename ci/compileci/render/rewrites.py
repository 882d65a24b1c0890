"""Tell the reviewer of the graph breaks and recompiles that are gone, and at what price."""

from __future__ import annotations

import shlex

from compileci.common.console import count
from compileci.render import diff
from compileci.results.diffs import Rewrite
from compileci.triage.model import Judgement

HEADING = "REWRITES"
ADVICE = (
    "That does not block, since it may be meant. Compiled and eager agree, so no other check "
    "shows it. This command writes a script for each difference:"
)


def count_differing(judgement: Judgement) -> int:
    return sum(each.eager == "differs" for each in judgement.rewrites)


def summarize(judgement: Judgement) -> str:
    """Return the section's counts, which hold none of the user's text."""
    number, differing = len(judgement.rewrites), count_differing(judgement)
    news = f"good news, {count(number, 'function compiles', 'functions compile')} better"
    if differing:
        return f"{news}, but {count(differing, 'does', 'do')} something else in eager"
    if unknown := sum(each.eager == "not_compared" for each in judgement.rewrites):
        return f"{news}; {count(unknown, 'was', 'were')} not compared in eager"
    return f"{news}, with the same results in eager"


def describe(rewrite: Rewrite) -> str:
    """Say what a subject has shed, and whether it is the same in eager."""
    pairs = {"graph breaks": rewrite.breaks, "recompiles": rewrite.recompiles}
    counts = (f"{name} {old} → {new}" for name, (old, new) in pairs.items() if old != new)
    return f"{', '.join(counts)}; eager {diff.describe_eager(rewrite)}"


def command(judgement: Judgement) -> str:
    """Return the command that shows the differences on the contributor's machine."""
    drifts = (drift for each in judgement.rewrites for drift in each.differences)
    files = list(dict.fromkeys(drift.test.partition("::")[0] for drift in drifts))
    against = ["--against", judgement.base_commit[:12]] if judgement.base_commit else []
    return shlex.join(["compileci", "diff", *against, "--", *files[:10]])
