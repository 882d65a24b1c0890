"""Retries unexpected failures, each in a new process with an empty graph cache."""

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
_COMPILER_PACKAGES = ("torch._dynamo.", "torch._inductor.", "torch._export.", "torch.jit.")


def unexpected_failures(
    results: dict[str, Result], known_failures: list[KnownFailure], policy: Policy
) -> dict[str, Result]:
    """Return the failed results that neither a known failure nor the policy excuses."""
    entries = known.KnownIndex(known_failures)
    return {
        test: result
        for test, result in results.items()
        if known.unexpected_causes(entries, policy, test, result)
    }


def is_worth_a_retry(result: Result, *, has_base: bool) -> bool:
    """Return whether a retry could change a failed test's verdict.

    A result that is never flaky may still depend on the tests before it. The base must then run
    it after those too.
    """
    return not is_never_flaky(causes_of(result)) or (has_base and bool(result.after))


def retry_alone(
    execution: Execution, targets: Targets, failed: list[str], budget: Retry, stop: Stop
) -> None:
    """Retry failed tests. A retry that is cut off by the budget leaves the failure as it was."""
    stop = stop.within(budget.max_seconds)
    chosen = failed[: budget.max_tests]
    for attempts in range(1, budget.times + 1):
        results = execution.entries.results()
        tests = [test for test in chosen if _is_worth_another_retry(results[test], attempts)]
        if tests and not stop.reason:
            console.say(
                f"retrying {console.count(len(tests), 'failed test')} in new processes "
                f"(retry {attempts} of at most {budget.times})"
            )
            units = targets.units
            for target, in_suite in targets.group_by_target(tests):
                # The tests of a unit need one process, so only lone tests get one each.
                alone = not target.keeps_groups and all(units[test] == test for test in in_suite)
                workers = min(target.workers, len(in_suite))
                retry_target = dataclasses.replace(target, workers=workers, one_test_each=alone)
                with_siblings = targets.with_siblings(in_suite)
                execution.progress = RetryProgress(in_suite, with_siblings, workers)
                execution.run(retry_target, with_siblings, stop)
    execution.progress = None


def retry_after_neighbours(
    execution: Execution, targets: Targets, budget: Retry, stop: Stop
) -> None:
    """Retry each test that has passed alone, after the tests that first ran before it.

    Such a test is flaky only if it passes then too. This takes as long as the first attempts did,
    so the budget's seconds do not bound it.
    """
    for _ in range(budget.times):
        results = execution.entries.results()
        tests = [test for test, result in results.items() if result.is_order_dependent]
        if stop.reason:
            return
        for sequence in neighbours.worker_sequences(tests, results):
            earlier = console.count(len(sequence) - 1, "test")
            console.say(f"{sequence[-1]} passes alone; retrying it after the {earlier} before it")
            for entry in neighbours.replay(sequence, targets, execution, stop):
                test = entry["nodeid"]
                if test in tests or _has_new_cause(result_of(entry), results[test]):
                    execution.add(entry)


def _has_new_cause(result: Result, earlier: Result) -> bool:
    return not set(causes_of(result)) <= set(causes_of(earlier))


def _is_worth_another_retry(result: Result, attempts: int) -> bool:
    """Return whether to retry a test that should have had `attempts` attempts by now."""
    if result.passed_on_retry or result.is_order_dependent or result.attempts != attempts:
        return False
    futile = is_never_flaky(causes_of(result))
    hung = any(failure.death == "timeout" for failure in result.failures)  # slow to repeat
    return attempts == 1 or not (futile or hung or _is_a_repeated_compiler_error(result))


def _is_a_repeated_compiler_error(result: Result) -> bool:
    """Return whether the compiler itself has raised the same error in each of several attempts."""
    errors = [error for failure in result.failures for error in failure.errors]
    are_from_compiler = all(e.subject or e.message.startswith(_COMPILER_PACKAGES) for e in errors)
    distinct_causes = {causes_of(Result("failed", failures=(each,))) for each in result.failures}
    return bool(errors) and are_from_compiler and len(result.failures) > len(distinct_causes) == 1
