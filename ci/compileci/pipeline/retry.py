"""Retry unexpected failures, each in a new process with an empty graph cache."""

from __future__ import annotations

import dataclasses

from compileci.causes import known
from compileci.causes.cause import causes_of, is_never_flaky
from compileci.causes.known import KnownFailure
from compileci.common import console
from compileci.matrix.schema import Retry
from compileci.pipeline import neighbours
from compileci.pipeline.targets import Targets
from compileci.results.header import Policy
from compileci.results.outcomes import Result, result_of
from compileci.running.execute import Execution
from compileci.running.progress import RetryProgress
from compileci.running.stop import Stop

#: The packages of the compiler's own exceptions.
_COMPILERS = ("torch._dynamo.", "torch._inductor.", "torch._export.", "torch.jit.")


def unexpected(
    results: dict[str, Result], entries: list[KnownFailure], policy: Policy
) -> dict[str, Result]:
    """The tests that failed in a way that neither an entry nor their suite excuses."""
    return {t: r for t, r in results.items() if known.unexpected(entries, policy, t, r)}


def is_worth_a_retry(result: Result, *, has_base: bool) -> bool:
    """Return whether a retry could change a failed test's verdict.

    A result that is never flaky may still depend on the tests before it. The base must then run
    it after those too.
    """
    return not is_never_flaky(causes_of(result)) or (has_base and bool(result.after))


def retry(
    execution: Execution, targets: Targets, failed: list[str], budget: Retry, stop: Stop
) -> None:
    """Retry failed tests. A retry that is cut off by the budget leaves the failure as it was."""
    stop = stop.within(budget.max_seconds)
    chosen = failed[: budget.max_tests]
    for attempts in range(1, budget.times + 1):
        results = execution.entries.results()
        tests = [test for test in chosen if _is_worth_another(results[test], attempts)]
        if tests and not stop.reason:
            console.say(
                f"retrying {console.count(len(tests), 'failed test')} in new processes "
                f"(retry {attempts} of at most {budget.times})"
            )
            units = targets.units
            for target, own in targets.of(tests):
                # The tests of a unit need one process, so those share the new ones.
                alone = not target.keeps_groups and all(units[test] == test for test in own)
                workers = min(target.workers, len(own))
                again = dataclasses.replace(target, workers=workers, one_test_each=alone)
                with_siblings = targets.with_siblings(own)
                execution.progress = RetryProgress(own, with_siblings, workers)
                execution.run(again, with_siblings, stop)
    execution.progress = None


def after_their_neighbours(
    execution: Execution, targets: Targets, budget: Retry, stop: Stop
) -> None:
    """A test that has passed alone is flaky only if it also passes after what ran before it.

    That takes as long as it did at first, so the budget's seconds do not bound it.
    """
    for _ in range(budget.times):
        results = execution.entries.results()
        tests = [test for test, result in results.items() if result.is_order_dependent]
        for sequence in neighbours.sequences(tests, results) if not stop.reason else ():
            earlier = console.count(len(sequence) - 1, "test")
            console.say(f"{sequence[-1]} passes alone; retrying it after the {earlier} before it")
            for entry in neighbours.replay(sequence, targets, execution, stop):
                test = entry["nodeid"]
                if test in tests or {*causes_of(result_of(entry))} - {*causes_of(results[test])}:
                    execution.add(entry)


def _is_worth_another(result: Result, attempts: int) -> bool:
    if result.passed_on_retry or result.is_order_dependent or result.attempts != attempts:
        return False
    futile = is_never_flaky(causes_of(result))
    hung = any(failure.death == "timeout" for failure in result.failures)  # which is dear
    return attempts == 1 or not (futile or hung or _is_a_repeated_compiler_error(result))


def _is_a_repeated_compiler_error(result: Result) -> bool:
    """Compiling the same code in a new process, with an empty graph cache, has failed alike."""
    errors = [error for failure in result.failures for error in failure.errors]
    are_the_compilers = all(e.subject or e.message.startswith(_COMPILERS) for e in errors)
    by_attempt = {causes_of(Result("failed", failures=(each,))) for each in result.failures}
    return bool(errors) and are_the_compilers and len(result.failures) > len(by_attempt) == 1
