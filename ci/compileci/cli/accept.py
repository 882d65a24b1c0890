"""`compileci accept`: turn a run's failures into known-failure entries."""

from __future__ import annotations

import argparse
import dataclasses
import functools
from collections import defaultdict
from pathlib import Path

from compileci.causes import known
from compileci.causes.accepting import AgainstBase, FileEdit, accept, accept_findings
from compileci.causes.cause import Cause
from compileci.cli import any_matrix, options, output
from compileci.common import console, files, yamlfile
from compileci.common.errors import Exit, UnreadableError
from compileci.matrix import load
from compileci.project.project import Project
from compileci.results import history, hunts
from compileci.results.cell_run import CellRun
from compileci.results.folding import Run, read_run
from compileci.results.history import History
from compileci.results.hunts import Hunt
from compileci.triage.classify_run import judge
from compileci.triage.model import Verdict


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Without --reason, new entries have an empty one, and no run starts until it is written."
    )
    add = parser.add_argument
    add(
        "head",
        nargs="?",
        type=Path,
        default=Path("reports"),
        metavar="HEAD",
        help="a run's reports or a hunt's folder; default: reports",
    )
    options.add_matrix(parser)
    options.add_package(parser)
    options.add_history(parser, "trunk's history; default: the one that HEAD was last used with")
    add("--suite", type=Path, metavar="PATH", help="edit the known failures of this suite instead")
    add(
        "--force",
        action="store_true",
        help="drop what passed, even if it covers cells that did not run",
    )
    add("--reason", type=_parse_reason, metavar="TEXT", help="for every entry that has none yet")
    add("--dry-run", action="store_true", help="print the new file, and leave the old one")


def execute(arguments: argparse.Namespace) -> Exit:
    matrix = any_matrix.load_or_guess(arguments)
    project = Project.from_matrix(matrix, arguments.suite)
    if (arguments.head / hunts.FILE_NAME).is_file():
        _accept_findings(Hunt.read(arguments.head / hunts.FILE_NAME), project, arguments)
        return Exit.OK
    run = read_run(arguments.head)
    if run.problems:
        raise UnreadableError(run.problems[0].message)
    trunk = History(arguments.history) if arguments.history else history.remembered(arguments.head)
    against_base = _compare_with_base(dataclasses.replace(run, earlier=[]), trunk)
    for path in project.known_paths:
        causes = {
            (cell, test): found
            for (cell, test), found in against_base.causes.items()
            if _known_path_of(test, project) == path
        }
        own = dataclasses.replace(against_base, causes=causes)
        _accept_failures(path, _results_for_file(run, project, path), matrix, own, arguments)
    return Exit.OK


def _compare_with_base(run: Run, trunk: History | None) -> AgainstBase:
    """Return the renames, and the new failures that only a comparison with the base shows.

    A run without a base is judged as trunk's, so that trunk's losses can be accepted too.
    """
    is_trunk = bool(trunk) and not any(h.base for cell in run.cells.values() for h in cell.headers)
    judgement = judge(run, trunk_runs=trunk.runs if trunk else None, trunk=is_trunk)
    causes: dict[tuple[str, str], list[Cause]] = defaultdict(list)
    for finding in judgement.findings:
        if finding.verdict == Verdict.NEW and (
            finding.is_of_a_subject or finding.overrides_an_entry
        ):
            causes[finding.cell, finding.nodeid] += finding.causes
    renames = {old: new for cell in judgement.cells for old, new in cell.renames.items()}
    return AgainstBase(causes, renames)


def _parse_reason(text: str) -> str:
    try:
        return known.checked_reason(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _accept_findings(hunt: Hunt, project: Project, arguments: argparse.Namespace) -> None:
    for path in project.known_paths:
        own = [f for f in hunt.unmerged_findings if _known_path_of(f.test, project) == path]
        content = _read_if_there(path)
        edit = accept_findings(path, content, own, arguments.reason or "")
        _apply_edit(path, content, edit, arguments)


def _known_path_of(test: str, project: Project) -> Path:
    """Return the file of known failures that belongs to a test's suite."""
    file = project.root / test.partition("::")[0]
    owners = (suite.known_path for suite in project.suites if suite.contains(file))
    return next(owners, project.known_path)


def _results_for_file(run: Run, project: Project, path: Path) -> list[CellRun]:
    """Return the results of the suites that keep their known failures in this file."""

    @functools.cache
    def belongs(file: str) -> bool:
        return _known_path_of(file, project) == path

    return [
        dataclasses.replace(
            cell, results={t: r for t, r in cell.results.items() if belongs(t.partition("::")[0])}
        )
        for cell in run.cells.values()
    ]


def _accept_failures(
    path: Path,
    runs: list[CellRun],
    matrix: load.Matrix,
    against_base: AgainstBase,
    arguments: argparse.Namespace,
) -> None:
    content = _read_if_there(path)
    reason = arguments.reason or ""
    edit = accept(
        path, content, runs, matrix, force=arguments.force, reason=reason, against_base=against_base
    )
    _apply_edit(path, content, edit, arguments)


def _read_if_there(path: Path) -> bytes:
    return yamlfile.read(path) if path.exists() else b""


def _apply_edit(path: Path, content: bytes, edit: FileEdit, arguments: argparse.Namespace) -> None:
    """Report what an edit changes, and write the file. A dry run prints it instead."""
    reason = arguments.reason
    for cause in edit.added:
        console.say(f"added: {cause}" if reason else f"added, and needs a reason: {cause}")
    for old, new in edit.updated:
        console.say(f"updated, as a function has another name: {old} → {new}")
    for entry in edit.dropped:
        console.say(f"dropped, as it now passes: {entry.cause[0]}")
    for entry in edit.kept:
        console.say(
            "passes here, but kept for cells or builds that did not run (--force drops it): "
            + entry.cause[0]
        )
    if arguments.dry_run:
        output.emit(edit.content.decode(errors="replace"))
    elif edit.content != content:
        files.replace(path, edit.content)
        console.say(f"wrote {path}; it applies from the next run on")
    else:
        console.say(f"{path} needs no change")
