"""Find what one build of torch gets right in a project's tests, and another does not.

Either build may be the older, so the same code finds regressions and fixes.
"""

from __future__ import annotations

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from compileci.causes import identity, messages
from compileci.causes import mismatch as mismatches
from compileci.causes.cause import (
    Cause,
    cause_of_error,
    cause_of_growth,
    compiled_causes_of,
    every_cause_of,
    locate_cause,
)
from compileci.causes.faults import Fault, faults_in
from compileci.protocol.counts import SubjectCounts
from compileci.protocol.differences import FIRST_CALLS
from compileci.protocol.groups import group_of, is_under
from compileci.results import subjects
from compileci.results.cell_run import CellRun
from compileci.results.fleets import Kind
from compileci.results.header import Problem
from compileci.results.outcomes import NOT_RUN, Error, Result
from compileci.results.reading import NOT_COLLECTED, worse_result
from compileci.triage import growth
from compileci.triage.subjects import SubjectComparison

#: What pytest says if a `conftest.py` or a plugin raises.
_NOT_LOADED = ("while loading conftest", "Error importing plugin")


@dataclass
class Loss:
    """One cause in one subject, with the tests that show it."""

    kind: Kind
    cause: Cause
    tests: list[str] = field(default_factory=list)

    @property
    def key(self) -> tuple[str, str, str]:
        """Return what the loss has in every run that shows it."""
        if self.kind == "break" and self.cause.place:  # dynamo may give up twice at one line
            return self.kind, self.cause.subject, self.cause.place
        is_of_a_test = self.kind == "eager" and not identity.error_fingerprint(self.cause)
        where = self.tests[0].partition("[")[0] if is_of_a_test else self.cause.subject
        return self.kind, where, identity.without_numbers(self.cause.text)


def find_losses(good: CellRun, bad: CellRun) -> list[Loss]:
    """Return what `good` gets right and `bad` does not."""
    found: dict[object, Loss] = {}
    for loss in (
        *_find_failures(good, bad),
        *_find_load_errors(good, bad),
        *_find_costs(good, bad),
    ):
        loss.cause = locate_cause(loss.cause, bad)
        first = found.setdefault(loss.key, loss)
        first.tests = list(dict.fromkeys([*first.tests, *loss.tests]))
    return list(found.values())


def _find_failures(good: CellRun, bad: CellRun) -> Iterator[Loss]:
    for test, result in bad.results.items():
        if not result.failures:
            continue
        before, compiled = _find_counterpart(test, good), compiled_causes_of(result)
        for cause in every_cause_of(result):
            if cause not in compiled:
                if _passes_eagerly(before):
                    yield Loss("eager", cause, [test])
            elif before.status == "left_out" and cause.death:  # its survey has died
                yield Loss("eager", cause, [test])
            elif new := _keep_what_was_right(cause, before):
                yield Loss("wrong" if new.mismatch else "error", new, [test])


def _find_counterpart(test: str, run: CellRun) -> Result:
    """Return a test's result in another run. If its id varies with the build, its group's worst."""
    if test in run.results:
        return run.results[test]
    group = [result for other, result in run.results.items() if group_of(other) == group_of(test)]
    return functools.reduce(worse_result, group) if group else NOT_RUN


def list_uncompared(old: CellRun, new: CellRun) -> Iterator[str]:
    """Say what the old build was held to and the new was not, though it is no regression."""
    skipped = [path for report in new.reports for path in report.skipped_files]
    groups = set(map(group_of, new.results))
    for test, before in old.results.items():
        after, group = new.results.get(test), group_of(test)
        if before.status in ("skipped", "not_run"):
            continue
        if after is None:
            if is_under(test, skipped) or (new.complete and group not in groups):
                yield f"{test.partition('::')[0]} has tests that the new build does not run"
        elif after.status == "skipped":
            yield f"{group} is skipped, or expected to fail, on the new build"
        elif after.status == "passed":
            now = subjects.ledger_of(after)
            for name, counts in subjects.ledger_of(before).items():
                left = now.get(name, SubjectCounts())
                if counts.compared and not (left.compared or left.left_to_eager):
                    yield f"{name} is not compared in {group} on the new build"
        else:
            raising = {c.subject for c in compiled_causes_of(before) if not c.mismatch}
            for name in raising & {c.subject for c in compiled_causes_of(after) if c.mismatch}:
                yield f"{name or group} raised on the old build, and is wrong on the new"


def _passes_eagerly(result: Result) -> bool:
    causes = list(every_cause_of(result))
    is_compiled = len(causes) == len(compiled_causes_of(result))
    has_run = result.status in ("passed", "left_out", "failed")
    return has_run and is_compiled and not any(cause.death for cause in causes)


def _keep_what_was_right(cause: Cause, before: Result) -> Cause | None:
    """Return the part of a cause that was right in the other result, or None."""
    if before.status != "failed":
        return cause if before.status == "passed" else None
    earlier = [fault for each in every_cause_of(before) for fault in faults_in(each)]
    counts = subjects.ledger_of(before).get(cause.subject)
    is_checked = bool(before.graphs and cause.subject in dict(before.graphs.subjects))
    if not cause.subject:  # of the test itself, which a fault of any subject may explain
        return None if any(_is_worse_than_a_layout(each) for each in earlier) else cause
    if not (is_checked or (counts and counts.compared)) or (counts and counts.lost):
        return None
    alike = [each for each in earlier if each.cause.subject == cause.subject]
    new = [f for f in faults_in(cause) if not any(_was_wrong(f, each) for each in alike)]
    if not (new and cause.error and (record := cause.error.mismatch)):
        return cause if new else None
    kept = {id(fault.difference) for fault in new}
    calls = (
        dataclasses.replace(call, differences=tuple(d for d in call.differences if id(d) in kept))
        for call in record.calls
    )
    record = dataclasses.replace(record, calls=tuple(call for call in calls if call.differences))
    return cause_of_error(cause.error._replace(mismatch=record))


def _was_wrong(fault: Fault, earlier: Fault) -> bool:
    """Return whether an earlier fault of the subject means that this call was not right either.

    An error is no new one for its wording. Values that were nearly right may become wrong. Rounding
    moves from call to call, and a long record leaves calls out, so there the kind of call must do.
    """
    mine, theirs = fault.difference, earlier.difference
    record = earlier.cause.error and earlier.cause.error.mismatch
    by_kind = _is_rounding(fault) or (record and len(record.calls) >= FIRST_CALLS)
    is_same_call = fault.kind == earlier.kind and (by_kind or fault.arguments == earlier.arguments)
    if fault.kind and earlier.kind and not is_same_call:
        return False
    if not (mine and theirs):
        return _is_worse_than_a_layout(earlier)
    return mine.check == theirs.check and (_is_rounding(fault) or not _is_rounding(earlier))


def _is_rounding(fault: Fault) -> bool:
    size = fault.difference.size if fault.difference else None
    return size is not None and mismatches.is_rounding(size)


def _is_worse_than_a_layout(fault: Fault) -> bool:
    return not (fault.difference and fault.difference.check.endswith("layout"))


def list_load_errors(run: CellRun) -> Iterator[tuple[str, Problem]]:
    """Yield each file or folder whose Python has raised while pytest loaded it."""
    for problem in run.problems:
        if problem.message.endswith(NOT_COLLECTED):
            path = problem.message.removesuffix(NOT_COLLECTED)
            yield path.replace("the suite", ""), problem
        elif any(words in problem.log for words in _NOT_LOADED):
            yield "", problem


def _find_load_errors(good: CellRun, bad: CellRun) -> Iterator[Loss]:
    """Yield the errors that keep tests from being collected, as after torch has dropped a name."""
    for path, problem in list_load_errors(bad):
        lost = (t for t in good.results if is_under(t, [path]) and t not in bad.results)
        if tests := [test for test in lost if _passes_eagerly(good.results[test])]:
            said = [line[1:].strip() for line in problem.log.splitlines() if line[:2] == "E "]
            error = Error("\n".join(said) or messages.last_error(problem.log), eager=True)
            yield Loss("eager", cause_of_error(error), tests)


def _find_costs(good: CellRun, bad: CellRun) -> Iterator[Loss]:
    """Yield the new graph breaks and recompiles, in the tests that both builds have compiled."""
    both = [t for t in bad.results if _is_compiled(good, t) and _is_compiled(bad, t)]
    before = {test: good.results[test] for test in both}
    after = dataclasses.replace(bad, results={test: bad.results[test] for test in both})
    torch = {"torch": good.build.torch if good.build else ""}
    compiled = subjects.compiled_subjects(before).items()
    comparison = SubjectComparison(after, {n: c.model_copy(update=torch) for n, c in compiled})
    found: dict[Kind, list[tuple[Cause, list[str]]]] = defaultdict(list)
    reach = subjects.counts_of(after.results)
    given_up = (each for each in comparison.losses() if reach[each.cause.subject].left_to_eager)
    found["break"] += [each[:2] for each in (*given_up, *comparison.new_breaks())]
    found["recompile"] += [each[:2] for each in comparison.new_recompiles()]
    repeated = {cause.subject for cause, _ in found["recompile"]}
    for grown in growth.find_growth(after.results, lambda t: before[t].compiled_calls, bool):
        if grown.subject not in repeated:
            found["recompile"] += [(cause_of_growth(c), [t]) for t, c in grown.calls.items()]
    # A new graph may be what has mended a wrong result. A failure is a loss of its own.
    failing = {t: {*_list_failing(before[t]), *_list_failing(after.results[t])} for t in both}
    for kind, each in found.items():
        for cause, tests in each:
            if right := [test for test in tests if failing[test].isdisjoint(("", cause.subject))]:
                yield Loss(kind, cause, right)


def _is_compiled(run: CellRun, test: str) -> bool:
    return run.results.get(test, NOT_RUN).status in ("passed", "failed")


def _list_failing(result: Result) -> Iterator[str]:
    """Yield the subjects that fail in more than their layout, and "" for the test itself.

    Also yield those of which a failure has kept a call from being compiled.
    """
    yield from (name for name, counts in (result.reach or {}).items() if counts.lost)
    for cause in every_cause_of(result):
        if any(map(_is_worse_than_a_layout, faults_in(cause))):
            yield cause.subject
