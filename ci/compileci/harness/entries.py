"""Turn pytest's reports of one test into its pytest-json-report entry."""

from __future__ import annotations

import traceback
from typing import Any

import pytest
from pytest_jsonreport import serialize

#: Longer output is cut in the middle, so that one noisy test cannot make a report unreadable.
MAX_TEXT = 20_000


def crash_of(error: BaseException) -> dict[str, Any]:
    """An error in the shape of a stage's `crash`, with the function that raised it."""
    kind = type(error)
    module = "" if kind.__module__ == "builtins" else f"{kind.__module__}."
    frames = traceback.StackSummary.extract(
        traceback.walk_tb(error.__traceback__), lookup_lines=False
    )
    crash: dict[str, Any] = {"message": clip(f"{module}{kind.__qualname__}: {error}")}
    if frames:
        crash.update(path=frames[-1].filename, lineno=frames[-1].lineno, function=frames[-1].name)
    return crash


def hidden_by(error: BaseException) -> list[BaseException]:
    """The errors behind a group or a `raise ... from`. torch's own wrappers quote theirs."""
    if type(error).__module__.startswith("torch."):
        return []
    if type(error).__name__.endswith("ExceptionGroup"):
        return list(getattr(error, "exceptions", ()))
    return [error.__cause__] if error.__cause__ else []


def clip(text: str) -> str:
    """Bound a text and escape lone surrogates, which abort pytest-xdist."""
    if len(text) > MAX_TEXT:
        text = f"{text[: MAX_TEXT // 2]}\n[cut]\n{text[-MAX_TEXT // 2 :]}"
    return text.encode("utf-8", "backslashreplace").decode()


def new_entry(item: pytest.Item) -> dict[str, Any]:
    """An entry with no stages yet."""
    entry: dict[str, Any] = serialize.make_testitem(item.nodeid, None, item.location)
    return entry


def add_stage(entry: dict[str, Any], report: pytest.TestReport, seen: dict[str, Any]) -> None:
    """Add a report. `seen` has the `function` that raised and the errors that came `also`."""
    stage = serialize.make_teststage(report, None, None, None, False)
    if report.failed:
        texts = {"stdout": report.capstdout, "stderr": report.capstderr, **stage}
        stage = {k: clip(v) if isinstance(v, str) else v for k, v in texts.items() if v != ""}
        if crash := stage.get("crash"):
            crash.update(message=clip(crash["message"]), function=seen.get("function"))
        if seen.get("also"):
            stage["also"] = seen["also"]
    earlier = entry.get(report.when)
    if earlier and earlier["outcome"] == "failed":
        # Subtests report under their parent's stage, and a later pass must not erase a failure.
        if "crash" in stage and report.failed:
            earlier.setdefault("also", []).append(stage["crash"])
        return
    entry[report.when] = stage
    if hasattr(report, "context") and not report.failed:
        return  # a subtest that passed or was skipped says nothing about the whole test
    if report.failed:
        entry["outcome"] = "failed" if report.when == "call" else "error"
    elif hasattr(report, "wasxfail"):
        entry["outcome"] = "xfailed" if report.skipped else "xpassed"
    elif report.skipped and entry["outcome"] == "passed":
        entry["outcome"] = "skipped"


def add_abort(entry: dict[str, Any], error: BaseException) -> None:
    """Fail a test whose error escaped pytest's own reporting."""
    text = clip("".join(traceback.format_exception(error)))
    stage = {"duration": 0.0, "outcome": "failed", "crash": crash_of(error), "longrepr": text}
    entry.update({"outcome": "failed", "teardown" if "call" in entry else "call": stage})
