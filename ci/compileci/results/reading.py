"""Read one report file, ours or a plain one of pytest-json-report, into small records."""

from __future__ import annotations

import json
import math
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from compileci.common.console import count
from compileci.common.errors import UnreadableError
from compileci.results import journal, migrations, writing
from compileci.results.header import FORMAT, Header, Problem
from compileci.results.outcomes import NOT_RUN, Result, merge_attempts, result_of

MAX_BYTES = 64 << 20
#: A real report has about 50 bytes for each object or list.
_MAY_BE_DENSE_BYTES, _BYTES_FOR_EACH_OBJECT = 8 << 20, 12
#: What malformed data raises on its way through this module.
MALFORMED = (KeyError, IndexError, TypeError, AttributeError, ValueError, ArithmeticError)

_EXIT_CODES = {2: "was interrupted", 3: "had an internal error", 4: "was called wrongly"}

#: The end of the problem of a file whose tests are unknown.
NOT_COLLECTED = " could not be collected"


@dataclass
class Report:
    """The content of one file. A plain report has no header."""

    name: str
    header: Header | None
    seconds: float
    #: The folder in which pytest ran.
    root: str = ""
    results: dict[str, Result] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    #: Files and folders that were skipped as a whole, and those that could not be collected.
    skipped_files: list[str] = field(default_factory=list)
    broken_files: list[str] = field(default_factory=list)
    base_results: dict[str, Result] = field(default_factory=dict)


def load(path: Path) -> dict[str, Any]:
    """Return a report's JSON. If its writer was killed, add the results in its journal."""
    document = decode(_read_bytes(path))
    try:
        if (
            document.get("compileci", {}).get("state") == "running"
            and journal.journal_path(path).exists()
        ):
            _check_size(journal.journal_path(path))
            entries = writing.Entries.from_report(document)
            for event in journal.Journal(journal.journal_path(path)).read():
                entries.add(event)
            header = parse_header(document["compileci"])
            document = writing.build_report(header, entries, document["root"], document["duration"])
    except (*MALFORMED, OSError, RecursionError) as error:
        raise _malformed_error(error) from None
    return document


def decode(content: bytes) -> dict[str, Any]:
    """Parse a JSON object, unless it would take far more memory than a report of its size."""
    is_large = len(content) > _MAY_BE_DENSE_BYTES
    if is_large and _BYTES_FOR_EACH_OBJECT * sum(map(content.count, b"{[")) > len(content):
        raise UnreadableError("it has far more objects and lists than a report of its size")
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise UnreadableError(f"it is cut short, or not JSON ({error})") from None
    if not isinstance(document, dict):
        raise UnreadableError("it is JSON, but not a pytest-json-report file")
    return document


def parse(name: str, document: dict[str, Any]) -> Report:
    """Reduce a report's JSON to records."""
    if not {"exitcode", "summary"} <= document.keys():
        raise UnreadableError("it is JSON, but not a pytest-json-report file")
    if "tests" not in document:
        raise UnreadableError("it lists no tests; run pytest without --json-report-summary")
    try:
        return _parse(name, document)
    except (*MALFORMED, RecursionError) as error:
        raise _malformed_error(error) from None


def _parse(name: str, document: dict[str, Any]) -> Report:
    header = parse_header(document["compileci"]) if "compileci" in document else None
    retried = header.attempts if header else {}
    if header:  # the results below hold the attempts, in far less memory
        header = header.model_copy(update={"attempts": {}})
    seconds = float(document.get("duration", 0))
    report = Report(name, header, seconds if math.isfinite(seconds) else 0.0)
    report.root = str(document.get("root", ""))
    results = report.results
    for entry in document["tests"]:
        test = sys.intern(entry["nodeid"])
        result = (
            merge_attempts([entry, *retried[test][1:]]) if test in retried else result_of(entry)
        )
        results[test] = worse_result(results[test], result) if test in results else result
    for collector in document.get("collectors", ()):
        _read_collector(report, collector)
    if header is None:
        _check_plain(report, document)
        return report
    if header.base:
        report.base_results = {entry["nodeid"]: result_of(entry) for entry in header.base.tests}
    report.problems.extend(header.problems)
    return report


def worse_result(one: Result, other: Result) -> Result:
    """Return whichever of a test's two results cannot make a run look better than it was."""
    rank = ["passed", "left_out", "skipped", "not_run", "failed"]
    return max(one, other, key=lambda r: (rank.index(r.status), not r.passed_on_retry))


def parse_header(data: dict[str, Any]) -> Header:
    """Validate the value of a report's key `compileci`, after migrating it."""
    if data["format"] > FORMAT:
        raise UnreadableError(f"it has format {data['format']}; upgrade compileci to read it")
    header = Header.model_validate(migrations.migrate_header(data))
    if header.shard > header.shards or len(header.planned) not in (0, header.shards):
        raise UnreadableError("its shard numbers do not fit its plan")
    return header


def _read_collector(report: Report, collector: dict[str, Any]) -> None:
    where = str(collector["nodeid"])
    if collector["outcome"] == "skipped":
        report.skipped_files.append(where)
    elif collector["outcome"] != "passed":
        report.broken_files.append(where)
        log = str(collector.get("longrepr", ""))[-16_000:]
        report.problems.append(Problem(message=f"{where or 'the suite'}{NOT_COLLECTED}", log=log))


def _check_plain(report: Report, document: dict[str, Any]) -> None:
    """Note the losses in a plain report, whose only signs are pytest's exit code and counts."""
    exitcode, summary, tests = document["exitcode"], document["summary"], document["tests"]
    missing = summary.get("collected", 0) - summary.get("deselected", 0) - len(tests)
    messages = []
    if exitcode not in (0, 1, 5) and not report.broken_files:
        messages.append(f"pytest {_EXIT_CODES.get(exitcode, 'failed')} (exit code {exitcode})")
    if missing > 0:
        messages.append(f"no result for {count(missing, 'collected test')}")
        for collector in document.get("collectors", ()):
            for item in collector.get("result", ()):
                if item["type"].endswith("Function") and not item.get("deselected"):
                    report.results.setdefault(sys.intern(item["nodeid"]), NOT_RUN)
    if exitcode == 1 and not report.broken_files:
        if any(entry["outcome"] == "subtests passed" for entry in tests):
            messages.append("a subtest may have failed unrecorded; set verbosity_subtests = 0")
        elif not any(r.failures and not r.passed_on_retry for r in report.results.values()):
            messages.append("pytest failed (exit code 1), but no test did")
    report.problems.extend(Problem(message=f"{report.name}: {text}") for text in messages)


def _check_size(path: Path) -> None:
    if path.stat().st_size > MAX_BYTES:
        raise UnreadableError(f"it is over the limit of {MAX_BYTES >> 20} MiB; use more shards")


def _read_bytes(path: Path) -> bytes:
    try:
        if not path.is_file():
            raise UnreadableError("it is not a regular file")
        _check_size(path)
        return path.read_bytes()
    except OSError as error:
        raise UnreadableError(error.strerror) from None


def _malformed_error(error: Exception) -> UnreadableError:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return UnreadableError(
            f"it is malformed at {'.'.join(map(str, first['loc']))}: {first['msg']}"
        )
    return UnreadableError(f"it is malformed ({type(error).__name__}: {error})")
