"""Find what one build of torch gets right in a project's tests, and another does not.

Either build may be the older, so the same code finds regressions and fixes.
"""

from __future__ import annotations

import dataclasses
import re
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
#: A result that is off by so many times as much as before has a new fault.
_FAR_WORSE = 100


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
        where = group_of(self.tests[0]) if is_of_a_test else self.cause.subject
        return self.kind, where, identity.without_numbers(self.cause.text)

    def is_shown_by(self, other: Loss) -> bool:
        """Return whether a loss of another run confirms this one. Its wording may vary."""
        is_alike = (self.kind, self.cause.subject) == (other.kind, other.cause.subject)
        return self.key == other.key or (is_alike and not set(self.tests).isdisjoint(other.tests))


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
    for test, cause, before in _list_failures(good, bad):
        if loss := _make_loss(test, cause, bad.results[test], before):
            yield loss


def _list_failures(good: CellRun, bad: CellRun) -> Iterator[tuple[str, Cause, Result]]:
    """Yield each test and cause that fail in `bad`, with the test's result in `good`.

    If a test's id varies with the build, the worst result of its group stands for it.
    """
    worst: dict[str, Result] = {}
    for test, result in good.results.items():
        worst[group_of(test)] = worse_result(worst.get(group_of(test), result), result)
    for test, result in bad.results.items():
        before = good.results.get(test) or worst.get(group_of(test), NOT_RUN)
        for cause in every_cause_of(result) if result.failures else ():
            yield test, cause, before


def _make_loss(test: str, cause: Cause, result: Result, before: Result) -> Loss | None:
    """Return the part of a test's failure that the other build is known to get right."""
    if cause not in compiled_causes_of(result):
        return Loss("eager", cause, [test]) if _passes_eagerly(before) else None
    if before.status == "left_out" and cause.death:  # its survey has died
        return Loss("eager", cause, [test])
    new = _keep_what_was_right(cause, before)
    return Loss("wrong" if new.mismatch else "error", new, [test]) if new else None


def list_uncompared(old: CellRun, new: CellRun) -> Iterator[str]:
    """Say where the new build is not known to be as good as the old, though no regression shows.

    Every failure of the new build is a regression, or is the old build's too, or is named here.
    """
    for test, cause, before in _list_failures(old, new):
        result = new.results[test]
        if not (_make_loss(test, cause, result, before) or _fails_alike(cause, result, before)):
            where = f"{cause.subject} in {group_of(test)}" if cause.subject else group_of(test)
            yield f"{where} fails on the new build, and was not checked on the old: {cause.text}"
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
        elif after.status == "passed" or _fails_only_as_before(after, before):
            for words in _list_lost_calls(before, after):
                yield f"{words} is not compared in {group} on the new build"


def _list_lost_calls(before: Result, after: Result) -> Iterator[str]:
    """Yield each subject, or dtype of one, that only the earlier result of a test compares."""
    now = subjects.ledger_of(after)
    dtypes, dtypes_now = (
        {*each.graphs.dtypes} if each.graphs else set() for each in (before, after)
    )
    for name, counts in subjects.ledger_of(before).items():
        left = now.get(name, SubjectCounts())
        if counts.compared and not (left.left_to_eager or left.failed):
            lost = sorted(dtype for subject, dtype in dtypes - dtypes_now if subject == name)
            yield from [f"{name} for {each}" for each in lost] if left.compared else [name]


def _fails_only_as_before(result: Result, before: Result) -> bool:
    causes = every_cause_of(result)
    return result.status == "failed" and all(_fails_alike(c, result, before) for c in causes)


def _fails_alike(cause: Cause, result: Result, before: Result) -> bool:
    """Return whether the other result fails in the same pass and subject, and no more loudly."""
    compiled = compiled_causes_of(before)
    if cause not in compiled_causes_of(result):
        eager = (each for each in every_cause_of(before) if each not in compiled or each.death)
        return any(_type_of(each) == _type_of(cause) for each in eager)
    alike = (each for each in compiled if each.subject == cause.subject)
    return any(each.mismatch or not cause.mismatch for each in alike)


def _type_of(cause: Cause) -> str:
    """Return the type of a cause's error, which is all that two builds can be held to."""
    return re.split(r"\W", cause.text, maxsplit=1)[0]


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
    moves from call to call, and a long record leaves later calls out, so there the kind of call
    must do.
    """
    mine, theirs = fault.difference, earlier.difference
    record = earlier.cause.error and earlier.cause.error.mismatch
    kept = record.calls[FIRST_CALLS - 1 : FIRST_CALLS] if record else ()
    by_kind = _is_rounding(fault) or any(fault.number > last.number for last in kept)
    is_same_call = fault.kind == earlier.kind and (by_kind or fault.arguments == earlier.arguments)
    if fault.kind and earlier.kind and not is_same_call:
        return False
    if not (mine and theirs):
        return _is_worse_than_a_layout(earlier)
    if (mine.check, mine.path) != (theirs.check, theirs.path):
        return False
    gaps = [each.size.distance for each in (mine, theirs) if each.size]
    is_far_worse = len(gaps) == 2 and gaps[0] > _FAR_WORSE * gaps[1]
    return _is_rounding(fault) or not (_is_rounding(earlier) or is_far_worse)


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
