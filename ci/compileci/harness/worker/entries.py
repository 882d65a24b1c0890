"""Turn pytest's reports of one test into its pytest-json-report entry."""

from __future__ import annotations

import traceback
from dataclasses import dataclass, field
from typing import Any

import pytest
from pytest_jsonreport import serialize

from compileci.harness import stash_keys
from compileci.harness.calls import origins
from compileci.harness.spec import Mismatch
from compileci.protocol import masking
from compileci.protocol.counts import Metadata
from compileci.protocol.events import Entry

#: Longer output is cut in the middle, so that one noisy test cannot make a report unreadable.
MAX_TEXT = 20_000


@dataclass(frozen=True)
class StageErrors:
    """The errors of a failed stage, with what pytest's report of it leaves out."""

    error: BaseException | None = None
    #: The innermost function that pytest shows in the error's traceback.
    function: str | None = None
    #: The stage's further errors. A known fault must not hide them.
    others: list[BaseException] = field(default_factory=list)


def crash_of(error: BaseException) -> dict[str, Any]:
    """Return an error in the shape of a stage's `crash`, with the function that raised it."""
    kind = type(error)
    module = "" if kind.__module__ == "builtins" else f"{kind.__module__}."
    frames = traceback.StackSummary.extract(
        traceback.walk_tb(error.__traceback__), lookup_lines=False
    )
    crash: dict[str, Any] = {"message": clip(f"{module}{kind.__qualname__}: {error}")}
    if frames:
        crash.update(path=frames[-1].filename, lineno=frames[-1].lineno, function=frames[-1].name)
    return crash | _details_of(error)


def _details_of(error: BaseException | None) -> dict[str, object]:
    """Return the keys that we add to a `crash`: the error's origin, and a mismatch's record.

    A message may be clipped. The record is not, and the cause is made from it.
    """
    if isinstance(error, Mismatch) and error.record:
        return {"mismatch": error.record.condensed(), **origins.origin_of(error)}
    return dict(origins.origin_of(error))


def errors_behind(error: BaseException) -> list[BaseException]:
    """Return the errors behind a group or a `raise ... from`. torch's wrappers quote theirs."""
    if type(error).__module__.startswith("torch."):
        return []
    if type(error).__name__.endswith("ExceptionGroup"):
        return list(getattr(error, "exceptions", ()))
    if error.__cause__:
        return [error.__cause__]
    # An error in a `finally` takes the place of the one that was on its way.
    return [error.__context__] if isinstance(error.__context__, Mismatch) else []


def clip(text: str) -> str:
    """Mask a text, bound its length, and escape lone surrogates, which abort pytest-xdist."""
    text = masking.mask(text)  # before a secret is cut in two
    if len(text) > MAX_TEXT:
        text = f"{text[: MAX_TEXT // 2]}\n[cut]\n{text[-MAX_TEXT // 2 :]}"
    return text.encode("utf-8", "backslashreplace").decode()


def new_entry(item: pytest.Item) -> Entry:
    """Return a test's entry with no stages yet."""
    entry: Entry = serialize.make_testitem(item.nodeid, None, item.location)
    if (mode := item.stash.get(stash_keys.MODE, None)) and mode != "backend":
        entry["metadata"] = Metadata(compileci_mode=mode)
    return entry


def add_stage(entry: Entry, report: pytest.TestReport, errors: StageErrors) -> None:
    """Add pytest's report of the set-up, the call, a subtest or the teardown."""
    stage = serialize.make_teststage(report, None, None, None, False)
    if report.failed:
        texts = {"stdout": report.capstdout, "stderr": report.capstderr, **stage}
        stage = {k: clip(v) if isinstance(v, str) else v for k, v in texts.items() if v != ""}
        if crash := stage.get("crash"):
            crash.update(message=clip(crash["message"]), function=errors.function)
            crash.update(_details_of(errors.error))
        if errors.others:
            stage["also"] = list(map(crash_of, errors.others))
    earlier = entry.get(report.when)
    if earlier and earlier["outcome"] == "failed":
        # Subtests report under their parent's stage, and a later pass must not erase a failure.
        if "crash" in stage and report.failed:
            earlier.setdefault("also", []).append(stage["crash"])
        return
    entry[report.when] = stage
    if hasattr(report, "context") and not report.failed:
        if report.skipped:
            entry.setdefault("metadata", {})["compileci_skips_a_subtest"] = True
        return  # a subtest that passed or was skipped says nothing about the whole test
    if report.failed:
        entry["outcome"] = "failed" if report.when == "call" else "error"
    elif hasattr(report, "wasxfail"):
        entry["outcome"] = "xfailed" if report.skipped else "xpassed"
    elif report.skipped and entry["outcome"] == "passed":
        entry["outcome"] = "skipped"


def gather_metadata(item: pytest.Item, *, failed: bool) -> Metadata:
    """Return what the other plugins have left on a test, as the `metadata` of its entry."""
    found = item.stash.get(stash_keys.METADATA, Metadata()).copy()
    if checker := item.stash.get(stash_keys.CHECKER, None):
        if checker.stats:
            found["compileci"] = checker.stats
        if checker.first_calls:
            found["compileci_first_calls"] = checker.first_calls
        if key := checker.keys and checker.keys.key():
            found["compileci_key"] = key
        if failed and checker.fails_eagerly:
            found["compileci_eager"] = True
        if failed and checker.tally.counts:
            found["compileci_tally"] = checker.tally.counts
        if checker.faults:
            found["compileci_expected"] = list(map(crash_of, checker.faults))
    if calls := item.stash.get(stash_keys.CALLS, None):
        found["compileci_calls"] = calls
    if answer := item.stash.get(stash_keys.ANSWER, None):
        found["compileci_answer"] = answer
    return found


def add_abort(entry: Entry, error: BaseException) -> None:
    """Fail a test whose error escaped pytest's own reporting."""
    text = clip("".join(traceback.format_exception(error)))
    stage = {"duration": 0.0, "outcome": "failed", "crash": crash_of(error), "longrepr": text}
    entry.update({"outcome": "failed", "teardown" if "call" in entry else "call": stage})
