"""Find the subjects that have shed a graph break or a recompile, and compare those in eager."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping

from compileci.common import console
from compileci.common.errors import SetupError, UsageError
from compileci.pipeline.diffing.differ import Differ
from compileci.pipeline.diffing.saving import FEW_TESTS
from compileci.pipeline.targets import Targets
from compileci.results import subjects
from compileci.results.diffs import EagerDiff, Rewrite, gravest_by_function
from compileci.results.outcomes import Result
from compileci.running.service import ServiceError
from compileci.triage import break_sites

_NO_TIME = "the shard has ended before that"
_NO_CALL = "none of its saved calls runs changed code"


def find_rewrites(before: Mapping[str, Result], after: Mapping[str, Result]) -> Iterator[Rewrite]:
    """Yield the subjects that compile better than on the base, in the tests that both ran."""
    shared = [test for test, result in after.items() if result.graphs and test in before]
    then, now = (
        subjects.compiled_subjects({t: each[t] for t in shared}) for each in (before, after)
    )
    for name in sorted(then.keys() & now.keys()):
        old, new = (len(break_sites.group_by_site(each[name].breaks)) for each in (then, now))
        steady = {(each.way, each.call) for each in now[name].repeated}
        earlier, later = (
            len({(r.way, r.call) for r in each[name].repeated if r.recompiles} & steady)
            for each in (then, now)
        )
        if new < old or later < earlier:
            yield Rewrite(
                function=name,
                breaks=(old, new),
                recompiles=(earlier, later),
                not_compared={_NO_TIME: 0},
            )


def compare_in_eager(
    rewrites: list[Rewrite], differ: Differ, targets: Targets, results: Mapping[str, Result]
) -> list[Rewrite]:
    """Return the rewrites with their eager comparisons. Whatever goes wrong, nothing is raised."""
    differ.only = names = {each.function for each in rewrites}
    console.say(
        f"comparing {console.count(len(names), 'rewritten function')} with the base in eager"
    )
    calling = (test for test, each in results.items() if names & subjects.ledger_of(each).keys())
    tests, reason = targets.with_siblings(calling), _NO_CALL
    try:
        for name, target in targets.by_suite.items():
            if own := targets.in_suite(name, tests):
                workers = target.workers if len(own) > FEW_TESTS else 0
                narrowed = dataclasses.replace(targets.narrowed(target, own), workers=workers)
                differ.run_suite(name, narrowed, set(own))
    except (SetupError, UsageError, ServiceError, OSError) as error:
        reason = f"the comparison has failed: {error}"
    found = gravest_by_function(differ.subjects)

    def with_comparison(rewrite: Rewrite) -> Rewrite:
        if not (diff := found.get(rewrite.function)):
            return rewrite.model_copy(update={"not_compared": {reason: 0}})
        return rewrite.model_copy(
            update={key: getattr(diff, key) for key in EagerDiff.model_fields}
        )

    return list(map(with_comparison, rewrites))
