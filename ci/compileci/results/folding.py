"""Put the reports of one commit together, and check them against what was planned."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from compileci.common import files
from compileci.common.console import count
from compileci.common.errors import UnreadableError
from compileci.results import ledger, listing, reading
from compileci.results.cell_run import CellRun
from compileci.results.header import (
    Header,
    Problem,
)
from compileci.results.outcomes import NOT_RUN
from compileci.results.plan import Plan
from compileci.results.reading import Report

#: A CI job's own log, which matters only if no report lies below it.
JOB_LOG = "job.log"
#: The folder, within a cell's, of the runs that a narrower run has replaced.
EARLIER = ".earlier"


@dataclass
class Run:
    """The reports of one commit."""

    cells: dict[str, CellRun] = field(default_factory=dict)
    #: The problems that belong to no cell.
    problems: list[Problem] = field(default_factory=list)
    #: Logs without a report beside them, which may say why there is none.
    stray_logs: list[Problem] = field(default_factory=list)
    #: There was no report at all, as opposed to none that could be read.
    absent: bool = False
    #: The runs in `EARLIER`, newest first. What blocks in them counts until it has run again.
    earlier: list[CellRun] = field(default_factory=list)


def read_run(folder: Path, plan: Plan | None = None) -> Run:
    """Fold every report below a folder, or a single file."""
    if os.path.isfile(folder):  # noqa: PTH113 - which raises no PermissionError
        return read_files(folder.parent, [folder], plan)
    paths, unread = listing.list_files(folder)
    reports = [path for path in paths if path.suffix == ".json"]
    run = read_files(folder, reports, plan)
    if unread:
        problems = [Problem(message=message) for message in unread]
        run.problems, run.absent = problems + ([] if run.absent else run.problems), False
    for aside in sorted(
        each for cell in {p.parent for p in reports} for each in cell.glob(f"{EARLIER}/*")
    ):
        if found := sorted(aside.glob("*.json")):
            earlier = read_files(folder, found)
            run.earlier += earlier.cells.values()
            run.problems += earlier.problems
    run.earlier.sort(key=lambda cell: cell.started or 0, reverse=True)
    explained = {path.with_suffix(".log") for path in reports}
    explained |= {parent / JOB_LOG for path in reports for parent in path.parents}
    run.stray_logs = [
        Problem(message=f"{path.relative_to(folder)} has no report", log=files.read_tail(path))
        for path in paths
        if path.suffix == ".log"
        and path not in explained
        and path.is_file()
        and not path.is_symlink()
    ]
    return run


def read_files(
    root: Path, paths: Iterable[Path], plan: Plan | None = None, only_shard: int | None = None
) -> Run:
    """Fold the given reports. With `only_shard`, the other shards are not expected."""
    problems = []

    def read_each() -> Iterator[Report]:
        for path in paths:
            name = path.relative_to(root).as_posix()
            try:
                document = reading.load(path)
                # The plan may have been downloaded beside the reports.
                if not (plan and document.keys() >= {"cells", "event"} and "tests" not in document):
                    yield reading.parse(name, document)
            except UnreadableError as error:
                problems.append(Problem(message=f"{name} cannot be read: {error}"))

    run = fold(read_each(), plan, only_shard)
    run.problems[:0] = problems
    if not run.cells and not run.problems:
        run.absent = True
        where = f"there is no report in {root}" if root.exists() else f"{root} does not exist"
        run.problems.append(Problem(message=where))
    return run


def fold(reports: Iterable[Report], plan: Plan | None = None, only_shard: int | None = None) -> Run:
    """Group reports by cell. A plain report's cell is the folder that it lies in."""
    by_cell: dict[str, list[Report]] = defaultdict(list)
    splits: dict[str, list[list[str]]] = {}
    for report in reports:
        if (header := report.header) and header.plan:  # shards repeat the split; keep one copy
            split = splits.setdefault(header.plan, header.planned)
            if split == header.planned:
                report.header = header.model_copy(update={"planned": split})
        folder = report.name.rpartition("/")[0] or "."
        by_cell[report.header.cell if report.header else folder].append(report)
    planned = {cell.name: cell.shards for cell in plan.cells} if plan else {}
    run = Run()
    for name in dict.fromkeys([*planned, *sorted(by_cell)]):
        cell = run.cells[name] = CellRun(name)
        current = _keep_reports_of_plan(cell, by_cell[name], plan)
        if any(report.header for report in current):
            _merge_shards(cell, current, only_shard)
        elif current:
            _merge_plain(cell, current)
        else:
            shards = planned.get(name, 0)
            cell.missing_shards = [f"{index}/{shards}" for index in range(1, shards + 1)]
        executed = any(r.status not in ("skipped", "not_run") for r in cell.results.values())
        cell.whole = only_shard is None or not any(header.shards > 1 for header in cell.headers)
        cell.has_all_results = cell.whole and cell.complete
        too_little = ledger.why_too_little_compared(cell) if executed else "it executed no test"
        if too_little and cell.has_all_results:
            cell.problems.append(Problem(message=too_little))
        cell.problems += [Problem(message=message) for message in ledger.find_holes(cell)]
    _flag_stale_reports(run)
    return run


def _keep_reports_of_plan(cell: CellRun, reports: list[Report], plan: Plan | None) -> list[Report]:
    """Return the reports of this plan, and note each other report as a problem."""
    if plan is None:
        return reports
    plan_id, current = plan.id, []
    for report in reports:
        if report.header and report.header.run_plan == plan_id:
            current.append(report)
        else:
            cell.problems.append(
                Problem(message=f"{report.name} is not from this run's plan; delete it")
            )
    return current


def _merge_plain(cell: CellRun, reports: list[Report]) -> None:
    """Move the results of plain reports into the cell, keeping the worse of duplicates."""
    cell.reports = reports
    for report in reports:
        both = cell.results.keys() & report.results.keys()
        overlap = {
            test: reading.worse_result(cell.results[test], report.results[test]) for test in both
        }
        cell.results |= report.results | overlap
        cell.problems += [problem for problem in report.problems if problem not in cell.problems]
        report.results = {}


def _newest_attempts(cell: CellRun, reports: list[Report]) -> list[tuple[Header, Report]]:
    """Return the newest attempt at each shard of the newest plan, newest first."""
    ours = [(report.header, report) for report in reports if report.header]
    ours.sort(key=lambda pair: (pair[0].run_attempt, pair[0].started), reverse=True)
    messages = [f"{r.name} was not written by compileci" for r in reports if not r.header]
    newest: dict[tuple[int, int], tuple[Header, Report]] = {}
    for header, report in ours:
        first, kept = newest.setdefault((header.shard, header.shards), (header, report))
        if kept is not report and first.started == header.started:
            messages.append(f"{report.name} and {kept.name} are the same shard twice")
    latest = next((header for header, _ in newest.values() if header.plan), ours[0][0])
    current = []
    for header, report in newest.values():
        agrees = (header.plan, header.planned) == (latest.plan, latest.planned)
        if header.shards == latest.shards and (agrees or header.plan is None):
            current.append((header, report))
        else:
            messages.append(
                f"{report.name} is from an earlier plan (another commit, build, selection or "
                "split), so it was left out; delete it or run that shard again"
            )
    cell.problems += [Problem(message=message) for message in messages]
    return current


def _merge_shards(cell: CellRun, reports: list[Report], only_shard: int | None) -> None:
    """Move the shards' results into the cell, and note what does not fit the plan."""
    current = sorted(_newest_attempts(cell, reports), key=lambda pair: pair[0].shard)
    cell.reports = [report for _, report in current]
    lead = cell.header or current[0][0]
    expected = [only_shard] if only_shard else range(1, lead.shards + 1)
    for index in expected if lead.planned else ():
        cell.results.update(dict.fromkeys(lead.planned[index - 1], NOT_RUN))
    for header, report in current:
        shard = f"shard {header.shard}/{header.shards}"
        problems = list(report.problems)
        if header.state == "running":
            problems.append(Problem(message=f"{shard} was killed, or is still running"))
        elif not problems and (header.state != "finished" or header.plan is None):
            problems.append(Problem(message=f"{shard} did not finish"))
        if extra := report.results.keys() - header.own_tests:
            problems.append(Problem(message=f"{shard} ran {count(len(extra), 'test')} not its own"))
            for test in extra:
                report.results[test] = reading.worse_result(report.results[test], NOT_RUN)
        if header.plan and header.build and lead.build and header.build.key != lead.build.key:
            problems.append(Problem(message=f"{shard} ran on another build: {header.build}"))
        cell.results.update(report.results)
        cell.problems += [problem for problem in problems if problem not in cell.problems]
        report.results = {}
    arrived = {header.shard for header, _ in current}
    cell.missing_shards = [f"{index}/{lead.shards}" for index in expected if index not in arrived]


def _flag_stale_reports(run: Run) -> None:
    """Add a problem to each cell that ran other code than the newest report did."""
    headers = [header for cell in run.cells.values() for header in cell.headers]
    newest = max(headers, key=lambda header: header.started, default=None)
    if newest is None:
        return
    for header in headers:
        if header.commit != newest.commit:
            why = f"commit {header.commit}, not {newest.commit}"
        elif header.changes != newest.changes:
            why = f"the files had other edits than when {newest.cell} ran; run it again"
        else:
            continue
        problem, cell = Problem(message=f"its report is stale: {why}"), run.cells[header.cell]
        if problem not in cell.problems:
            cell.problems.append(problem)
