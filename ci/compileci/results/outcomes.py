"""Work out a test's result from the stages of its pytest-json-report entries.

An entry's own `outcome` is not enough: it starts as "passed", and stays so if the test is cut off.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from pydantic import TypeAdapter

from compileci.protocol.counts import (
    Metadata,
    SubjectCounts,
)
from compileci.protocol.differences import CallKind, MismatchRecord
from compileci.protocol.events import Entry
from compileci.results import plain_text
from compileci.results.compile_counts import CallInTest, Graphs, parse_calls, parse_graphs

#: A test that is `left_out` has passed eagerly, and so says nothing about compiling.
Status = Literal["passed", "failed", "skipped", "not_run", "left_out"]

#: The stages of an entry. pytest-xdist reports a dead worker under `???`.
_STAGES = ("setup", "call", "teardown", "???")
_MAX_TEXT = 30_000
#: The end of a traceback that is kept in memory.
_TRACEBACK_TAIL = 4000
_MISMATCH = TypeAdapter(MismatchRecord)
_KIND = TypeAdapter(CallKind)
_TALLY = TypeAdapter(dict[str, dict[str, tuple[int, int]]])


class Error(NamedTuple):
    """An exception's text, and where it was raised."""

    message: str
    path: str = ""
    function: str = ""
    #: The differences, if the error is a `Mismatch` of the harness.
    mismatch: MismatchRecord | None = None
    #: The subject whose compiled call raised it, if that is known.
    subject: str = ""
    #: Whether the test raises it without any compiling too.
    eager: bool = False
    #: A digest of the arguments of that subject's call.
    signature: str = ""
    #: The kind and the arguments of that subject's call.
    kind: CallKind | None = None
    arguments: tuple[str, ...] = ()
    #: The test's failing statement, if no compiled call raised the error.
    statement: str = ""
    #: The source of the `assert` that raised it, if the message is pytest's printout of values.
    assertion: str = ""
    #: Each item that differs in a test's own comparison, in the words of `assert_close`.
    comparisons: tuple[tuple[str, str], ...] = ()
    #: The functions of the file in which it arose, if that is known.
    functions: frozenset[str] = frozenset()
    #: The places that it has passed through, the outermost first.
    frames: tuple[str, ...] = ()
    #: The places in the test and its helpers that have made the subject's call.
    callers: tuple[str, ...] = ()
    #: See `DifferingCall.runner`.
    runner: str = ""


@dataclass(frozen=True, slots=True)
class FailedAttempt:
    """One failed attempt, before it is reduced to causes."""

    errors: tuple[Error, ...]
    #: `timeout`, a signal's name or `exit status N` if the process ended; `text` has its stack.
    death: str = ""
    text: str = ""
    #: The test's own file.
    file: str = ""
    #: If the process ended: the name and the place of each subject that the test was to call.
    #: The last is the one that it compiled last. Its name is empty if there is none.
    subjects: tuple[tuple[str, str], ...] = ()


@dataclass(slots=True)
class Result:
    """The merged attempts of a test.

    The test has failed if any attempt has. `seconds` is the time of the first attempt.
    """

    status: Status
    seconds: float = 0.0
    failures: tuple[FailedAttempt, ...] = ()
    attempts: int = 1
    passed_on_retry: bool = False
    graphs: Graphs | None = None
    #: Whether the test failed before anything was compiled, and so fails under plain pytest too.
    fails_eagerly: bool = False
    #: The test's ledger: what became of its calls, by subject.
    reach: dict[str, SubjectCounts] | None = None
    #: Whether the test passed at first, and failed only when run again beside a failing sibling.
    passed_first: bool = False
    #: How often each call was made and how often it failed, by subject. Only failed tests have it.
    tally: dict[str, dict[str, tuple[int, int]]] | None = None
    #: The test that ran before its first attempt, in the same process.
    after: str = ""
    #: Whether the test failed after others and passed alone, and has not passed after them since.
    is_order_dependent: bool = False
    #: How often the test was run again after the tests that came before it.
    replays: int = 0
    #: Where the backend's work was carried over from: a commit, or else the last run.
    carried_from: str = ""
    #: By subject, digests of its first call, eager's result and its code. They show a rename.
    first_calls: dict[str, tuple[str, ...]] | None = None
    #: Whether the test's own profiler displaced the eager pass's, so that `reach` may lack calls.
    is_unwatched: bool = False
    skips_a_subtest: bool = False
    #: The calls that ran compiled, also through the test's own `torch.compile`.
    compiled_calls: tuple[CallInTest, ...] = ()
    #: The errors of `compile_check` that the test has expected or caught.
    expected_errors: tuple[Error, ...] = ()


NOT_RUN = Result("not_run", attempts=0)


def result_of(entry: Entry) -> Result:
    """Read one attempt. A malformed entry raises one of `reading.MALFORMED`."""
    seconds = 0.0
    for name in _STAGES:
        if (stage := entry.get(name)) is not None:
            seconds += stage.get("duration", 0)
    if is_a_plain_pass(entry):
        result = Result("passed", seconds)
    else:
        result = _parse_other_outcome(entry, entry["outcome"], seconds)
    if "metadata" in entry:
        _add_metadata(result, entry["metadata"])
    return result


def is_a_plain_pass(entry: Entry) -> bool:
    """Return whether an attempt got as far as its call, and passed every stage."""
    for name in _STAGES:
        if (stage := entry.get(name)) is not None and stage["outcome"] != "passed":
            return False
    is_left_out = "compileci_left_out" in entry.get("metadata", ())
    return entry["outcome"] == "passed" and bool(entry.get("call")) and not is_left_out


def _add_metadata(result: Result, metadata: Metadata) -> None:
    if stats := metadata.get("compileci"):
        result.graphs = parse_graphs(stats)
        result.compiled_calls = parse_calls(stats.get("compiled_calls", {}))
    result.compiled_calls += parse_calls(metadata.get("compileci_own_graphs", {}))
    if calls := metadata.get("compileci_calls"):
        result.reach = {name: SubjectCounts.from_stored(counts) for name, counts in calls.items()}
    if tally := metadata.get("compileci_tally"):
        result.tally = _TALLY.validate_python(tally)
    if first := metadata.get("compileci_first_calls"):
        result.first_calls = {name: tuple(map(str, each[:3])) for name, each in first.items()}
    result.expected_errors = tuple(map(error_of, metadata.get("compileci_expected", ())))
    result.is_unwatched = metadata.get("compileci_unwatched") is True
    result.skips_a_subtest = metadata.get("compileci_skips_a_subtest") is True
    result.after = sys.intern(metadata.get("compileci_after", ""))
    result.carried_from = str(metadata.get("compileci_carried", ""))
    result.replays = int(metadata.get("compileci_replay") is True)
    result.fails_eagerly = bool(result.failures and metadata.get("compileci_eager"))


def merge_attempts(entries: Sequence[Entry]) -> Result:
    """Merge a test's attempts, oldest first. A later one may add a failure, but removes none."""
    if len(entries) == 1:
        return result_of(entries[0])
    attempts = list(map(result_of, entries))
    failures = tuple(failure for attempt in attempts for failure in attempt.failures)
    first = attempts[0]
    passes = [attempt for attempt in attempts if attempt.status == "passed"]
    is_order_dependent = bool(
        first.failures and first.after and passes and not any(each.replays for each in passes)
    )
    has_passed = "passed" in (first.status, attempts[-1].status) and not is_order_dependent
    # An attempt that has failed may not have come to its later calls, or to their graph breaks.
    fullest = next(iter(passes or [each for each in attempts if each.reach]), first)
    return Result(
        "failed" if failures else first.status,
        first.seconds,
        failures,
        attempts=len(attempts),
        passed_on_retry=bool(failures) and has_passed,
        graphs=fullest.graphs,
        fails_eagerly=bool(failures) and all(a.fails_eagerly for a in attempts if a.failures),
        reach=fullest.reach,
        first_calls=fullest.first_calls,
        is_unwatched=fullest.is_unwatched,
        skips_a_subtest=fullest.skips_a_subtest,
        compiled_calls=fullest.compiled_calls,
        expected_errors=fullest.expected_errors,
        passed_first=bool(failures) and first.status == "passed",
        tally=next((attempt.tally for attempt in attempts if attempt.tally), None),
        after=first.after,
        carried_from=first.carried_from,
        is_order_dependent=is_order_dependent,
        replays=sum(attempt.replays for attempt in attempts),
    )


def ran_before(test: str, results: Mapping[str, Result]) -> list[str]:
    """Return, in order, the tests that a test's process ran before its first attempt."""
    found: dict[str, None] = {}
    while (test := results[test].after) in results and test not in found:
        found[test] = None
    return list(reversed(found))


def _parse_other_outcome(entry: Entry, outcome: str, seconds: float) -> Result:
    """Return the result of an attempt that did not simply pass."""
    stages = {name: entry[name] for name in _STAGES if entry.get(name) is not None}
    outcomes = {stage["outcome"] for stage in stages.values()}
    failed = {n: s for n, s in stages.items() if s["outcome"] not in ("passed", "skipped")}
    file = entry["nodeid"].partition("::")[0]
    if failed:
        retried = outcome == "rerun"
        return Result("failed", seconds, (_parse_failure(failed, file),), attempts=1 + retried)
    if outcome in ("failed", "error"):  # a subtest failed, and its message was overwritten
        return Result("failed", seconds, (FailedAttempt((), file=file),))
    if "skipped" in outcomes:
        return Result("skipped", seconds)
    if "call" not in stages:
        return Result("not_run", attempts=0)  # not the shared one: its metadata is still to come
    if outcome == "rerun":  # pytest-rerunfailures: the earlier failure's text is lost
        return Result("failed", seconds, (FailedAttempt((), file=file),), 2, passed_on_retry=True)
    is_left_out = "compileci_left_out" in entry.get("metadata", ())
    return Result("left_out" if is_left_out else "passed", seconds)


def _parse_failure(stages: dict[str, Entry], file: str) -> FailedAttempt:
    """Return the errors, or the death, of an attempt's failed stages."""
    errors: list[Error] = []
    death = text = ""
    subjects: list[tuple[str, str]] = []
    for name, stage in stages.items():
        longrepr = str(stage.get("longrepr") or "")[-_MAX_TEXT:]
        text = text or longrepr
        if name == "???" or "death" in stage:
            death = str(stage.get("death", "unknown"))
            subjects = [(str(each), str(place)) for each, place in stage.get("subjects", ())]
        elif "crash" in stage:
            statement, frames = plain_text.statement_in(longrepr), _plain_frames(stage)
            crash = {"statement": statement, "frames": frames} | stage["crash"]
            errors.extend(map(error_of, [crash, *stage.get("also", ())]))
        else:
            errors.append(error_of({"message": _without_source(longrepr)}))
    if len(text) > _TRACEBACK_TAIL and not death:
        text = f"[...]{text[-_TRACEBACK_TAIL:]}"
    return FailedAttempt(tuple(errors), death, text, file, tuple(subjects))


def _plain_frames(stage: Entry) -> list[str]:
    """Return the places of a traceback as pytest-json-report records them by itself."""
    entries = [*stage.get("traceback", ()), stage["crash"]]
    return [f"{each['path']}:{each['lineno']}" for each in entries if each.get("lineno")]


def error_of(crash: Entry) -> Error:
    """Read a stage's `crash`."""
    message = str(crash["message"])
    if "mismatch" in crash:
        mismatch: MismatchRecord | None = _MISMATCH.validate_python(crash["mismatch"])
    else:
        mismatch = plain_text.mismatch_in(message)
    return Error(
        message[:_MAX_TEXT],
        path=str(crash.get("path") or ""),
        function=str(crash.get("function") or ""),
        mismatch=mismatch,
        subject=str(crash.get("subject", "")),
        eager=crash.get("eager") is True,
        signature=str(crash.get("signature", "")),
        runner=str(crash.get("runner", "")),
        kind=_KIND.validate_python(crash["kind"]) if "kind" in crash else None,
        arguments=tuple(map(str, crash.get("arguments", ()))),
        statement=str(crash.get("statement", "")),
        assertion=str(crash.get("assertion", "")),
        comparisons=tuple((str(item), str(text)) for item, text in crash.get("comparisons", ())),
        functions=frozenset(map(str, crash.get("functions", ()))),
        frames=tuple(map(str, crash.get("frames", ()))),
        callers=tuple(map(str, crash.get("callers", ()))),
    )


def _without_source(longrepr: str) -> str:
    """Return the message in pytest's printout. A missing fixture or strict xpass has no crash."""
    lines = [line for line in longrepr.splitlines() if not line.startswith("[gw")]
    return "\n".join([line[1:].strip() for line in lines if line.startswith("E ")] or lines).strip()
