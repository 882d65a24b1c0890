"""Work out which entries a run adds to known_failures.yaml, and which it updates or drops."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.version import Version

from compileci.causes import accepted, editing, known
from compileci.causes.cause import Cause, causes_of
from compileci.causes.faults import Fault, faults_of
from compileci.causes.known import KnownFailure
from compileci.causes.scrub import scrub
from compileci.common import yamlfile
from compileci.common.errors import UsageError
from compileci.common.yamlfile import Document
from compileci.matrix.load import Matrix, assumed_version
from compileci.protocol.names import Rename, make_renamer
from compileci.results import hunts
from compileci.results.cell_run import CellRun
from compileci.results.hunts import HuntFinding
from compileci.results.migrations import migrate_causes
from compileci.results.outcomes import NOT_RUN, Result

_PLACEHOLDER = "still to be written"


@dataclass(frozen=True)
class AgainstBase:
    """The facts about a run that only the base, or trunk's history, shows."""

    #: By cell and test: new graph breaks, recompiles and losses, and what overrides an old entry.
    causes: Mapping[tuple[str, str], Iterable[Cause]] = field(default_factory=dict)
    #: The new name of each subject that has been renamed.
    renames: Mapping[str, str] = field(default_factory=dict)


#: Results by cell and test.
_ByCell = dict[str, dict[str, Result]]


@dataclass
class FileEdit:
    """The new content of the file, and what changed."""

    content: bytes
    added: list[str] = field(default_factory=list)
    dropped: list[KnownFailure] = field(default_factory=list)
    #: Entries that passed here, and are kept for the cells or builds that did not run.
    kept: list[KnownFailure] = field(default_factory=list)
    #: The causes that a renamed function has outdated, each with its successor.
    updated: list[tuple[str, str]] = field(default_factory=list)


def accept(
    path: Path,
    content: bytes,
    runs: list[CellRun],
    matrix: Matrix,
    *,
    force: bool,
    reason: str,
    against_base: AgainstBase,
) -> FileEdit:
    """Add an entry for each unexpected cause, update outdated ones, and drop those that now pass.

    An entry is dropped only if all its tests passed in every cell that it applies to, each on its
    label's own build. With `force`, the cells and builds that ran are enough.
    """
    entries = _parse_entries(path, content, reason)
    edit = FileEdit(content)
    has_new_reasons = entries != _parse_entries(path, content, "")
    new_causes, rename = {}, make_renamer(against_base.renames)
    renamed = _find_renamed_causes(entries, runs, rename)
    for index, entry in enumerate(entries):
        if successors := list(renamed[id(entry)]):
            new_causes[index] = _updated_causes(entry, successors, runs)
            entries[index] = entry.model_copy(update={"cause": migrate_causes(new_causes[index])})
            edit.updated += successors
    retested = {run.name for run in runs if _is_on_its_own_build(run, matrix)}
    others = [
        (cell.name, assumed_version(matrix.file.torch[cell.torch]))
        for cell in matrix.cells
        if cell.name not in retested
    ]
    obsolete, named = [], _list_named_results(entries, runs)
    for index, entry in enumerate(entries):
        if not _has_passed_everywhere(entry, runs, named[id(entry)], path.parent.resolve()):
            continue
        if force or not any(entry.applies(cell, torch) for cell, torch in others):
            edit.dropped.append(entry)
            obsolete.append(index)
        else:
            edit.kept.append(entry)
    additions = _new_entries(entries, runs, matrix, reason, against_base)
    edit.added = [str(addition["cause"]) for addition in additions]
    if additions or obsolete or new_causes or has_new_reasons:
        edit.content = editing.edit_entries(content, obsolete, additions, reason, new_causes)
        expected = [entry for index, entry in enumerate(entries) if index not in obsolete]
        expected += [
            KnownFailure.model_validate(new | {"reason": reason or _PLACEHOLDER})
            for new in additions
        ]
        _check_round_trip(path, edit.content, expected)
    return edit


def accept_findings(
    path: Path, content: bytes, findings: list[HuntFinding], reason: str
) -> FileEdit:
    """Add an entry for each of a hunt's findings that has none. No entry is dropped."""
    entries = _parse_entries(path, content, reason)
    additions: list[dict[str, Any]] = []
    for finding in findings:
        test = hunts.pseudo_test_id(finding.function)
        alike = (
            e for e in entries if e.names_test(test) and e.applies(finding.cell, finding.torch)
        )
        if not any(finding.cause in entry.cause for entry in alike):
            additions.append({"tests": test, "cause": finding.cause})
    edit = FileEdit(content, added=[str(addition["cause"]) for addition in additions])
    if additions:
        edit.content = editing.edit_entries(
            content, [], [a | {"reason": reason} for a in additions], reason, {}
        )
        written = ({**each, "reason": reason or _PLACEHOLDER} for each in additions)
        _check_round_trip(
            path, edit.content, [*entries, *map(KnownFailure.model_validate, written)]
        )
    return edit


def _find_renamed_causes(
    entries: list[KnownFailure], runs: list[CellRun], rename: Rename
) -> dict[int, dict[tuple[str, str], None]]:
    """Return, by an entry's `id`, each cause that now names another function, with its new text."""
    found: dict[int, dict[tuple[str, str], None]] = defaultdict(dict)
    for run in runs:
        applying = _applying_to(run, entries)
        for test, result in run.results.items():
            for new in known.unexpected_causes(applying, run.policy, test, result):
                for entry in applying.naming(test):
                    if old := entry.find_outdated_cause(test, new, rename):
                        found[id(entry)][old, new.text] = None
    return found


def _list_named_results(entries: list[KnownFailure], runs: list[CellRun]) -> dict[int, _ByCell]:
    """Return, by an entry's `id`, the results that it is about."""
    found: dict[int, _ByCell] = defaultdict(lambda: defaultdict(dict))
    for run in runs:
        applying = _applying_to(run, entries)
        for test, result in run.results.items():
            for entry in applying.naming(test):
                found[id(entry)][run.name][test] = result
    return found


def _applying_to(run: CellRun, entries: list[KnownFailure]) -> known.KnownIndex:
    return known.KnownIndex(e for e in entries if e.applies(run.name, _torch_version(run)))


def _updated_causes(
    entry: KnownFailure, successors: list[tuple[str, str]], runs: list[CellRun]
) -> list[str]:
    """Return an entry's new causes. An old one stays as long as a test still shows it."""
    results = (run.results[test] for run in runs for test in filter(entry.names_test, run.results))
    seen = {cause.text for result in results for cause in causes_of(result)}
    causes = []
    for old in entry.cause:
        newer = [new for outdated, new in successors if outdated == old]
        causes += [old, *newer] if scrub(old) in seen or not newer else newer
    return list(dict.fromkeys(causes))


def _check_round_trip(path: Path, content: bytes, expected: list[KnownFailure]) -> None:
    """Raise UsageError unless the new file reads as the entries that stay, then the new ones."""
    refusal = f"{path} was not written, because the edit would not read back as intended"
    try:
        found = _parse_entries(path, content, "")
    except UsageError as error:
        is_too_long = len(content) > yamlfile.MAX_BYTES
        remedy = "; leave subjects out of `compile`, or make the cell `unstable`" * is_too_long
        raise UsageError(f"{refusal}: {error}{remedy}") from None
    if found != expected:
        raise UsageError(f"{refusal}; give each entry a dash and a `reason` of its own")


def _parse_entries(path: Path, content: bytes, reason: str) -> list[KnownFailure]:
    """Return the entries, including those of an earlier `accept` that still lack a reason."""
    document = Document.parse(str(path), content)
    data = document.data
    if isinstance(data, dict) and isinstance(listed := data.get("failures"), list):
        filled = [
            e | {"reason": e.get("reason") or reason or _PLACEHOLDER} if isinstance(e, dict) else e
            for e in listed
        ]
        document = Document(document.name, document.root, data | {"failures": filled})
    return document.validate(known.KnownFailures).failures


def _torch_version(run: CellRun) -> str | None:
    return run.build.torch if run.build else None


def _is_on_its_own_build(run: CellRun, matrix: Matrix) -> bool:
    """Return whether a cell ran on its label's build, and not one of `--torch` or `--python`."""
    cell = next((cell for cell in matrix.cells if cell.name == run.name), None)
    if cell is None or run.header is None or run.build is None:
        return True  # a plain report says nothing of its build
    spec, version = matrix.file.torch[cell.torch], Version(run.build.torch)
    if spec.version:
        return Version(version.public) == Version(spec.version)
    if spec.date:
        return version.dev == spec.day
    is_newest = run.header.chosen_torch in (None, cell.torch) and run.build.source != "existing"
    return is_newest and version.is_devrelease == (spec.channel == "nightly")


def _has_passed_everywhere(
    entry: KnownFailure, runs: list[CellRun], results: _ByCell, folder: Path
) -> bool:
    """Return whether every test that an entry names ran and passed, wherever it applies."""
    applying = [run for run in runs if entry.applies(run.name, _torch_version(run))]
    for run in applying:
        named = results[run.name]
        if not (named and all(result.status == "passed" for result in named.values())):
            return False
        has_patterns = any("*" in test for test in entry.tests)
        has_all = named.keys() >= set(entry.all_tests) and not has_patterns
        has_all = has_all or _ran_every_named_test(entry, run, folder)
        if not (has_all and run.complete):
            return False
    return bool(applying) and not entry.is_about_passing_tests


def _ran_every_named_test(entry: KnownFailure, run: CellRun, folder: Path) -> bool:
    """Return whether a run has every test that an entry could name. `folder` holds the file."""
    for header in run.headers:
        is_narrowed = header.pytest_args or header.other_suite not in (None, str(folder))
        if is_narrowed or any(map(entry.names_test, header.deselected)):
            return False
    skipped = [path for report in run.reports for path in report.skipped_files]
    starts = [pattern.partition("*")[0] for pattern in entry.all_tests]
    return not any(a.startswith(b) or b.startswith(a) for a in skipped for b in starts)


def _new_entries(
    entries: list[KnownFailure],
    runs: list[CellRun],
    matrix: Matrix,
    reason: str,
    against_base: AgainstBase,
) -> list[dict[str, Any]]:
    """Return an entry, as plain data, for each cause that no entry excuses."""
    found: dict[str, list[tuple[str, CellRun, list[Fault]]]] = defaultdict(list)
    for run in runs:
        applying, recorded = _applying_to(run, entries), run.policy.known_failures
        since_the_run = known.KnownIndex(
            known.added_entries(list(applying), known.parse_recorded(recorded))
        )
        # A test whose whole file is skipped has no result.
        named = {test: NOT_RUN for cell, test in against_base.causes if cell == run.name}
        for test, result in (named | run.results).items():
            causes = known.unexpected_causes(applying, run.policy, test, result)
            causes = [cause for cause in causes if cause.mismatch or not result.passed_on_retry]
            causes += known.unexcused_causes(
                since_the_run, test, against_base.causes.get((run.name, test), ())
            )
            for cause in causes:
                found[cause.text].append((test, run, faults_of(result, [cause])))
    return [
        {
            **_test_keys({test for test, _, _ in places}),
            **_scope_keys({run.name: run for _, run, _ in places}, matrix),
            "cause": cause,
            **_accepted_key((test, faults) for test, _, faults in places),
            "reason": reason,
        }
        for cause, places in sorted(found.items())
    ]


def _accepted_key(seen: Iterable[tuple[str, list[Fault]]]) -> dict[str, Any]:
    """Return a new entry's `accepted`: by test, the kinds of call that fail and how badly."""
    faults: dict[str, list[Fault]] = defaultdict(list)
    for test, own in seen:
        faults[test] += own
    items = {
        test: [each.model_dump(exclude_defaults=True) for each in accepted.describe(own)]
        for test, own in sorted(faults.items())
    }
    # Of a crash or a graph break, there is nothing to say beyond its cause.
    return {"accepted": items} if all(items.values()) and any(map(any, items.values())) else {}


def _test_keys(tests: set[str]) -> dict[str, list[str]]:
    """Return a new entry's `tests` and `exact_tests`.

    Under `tests`, the id `test_op[*]` would be a pattern that fits `test_op[+]`.
    """
    starred = {test for test in tests if "*" in test}
    keys = {"tests": sorted(tests - starred), "exact_tests": sorted(starred)}
    return {key: ids for key, ids in keys.items() if ids}


def _scope_keys(runs: dict[str, CellRun], matrix: Matrix) -> dict[str, Any]:
    """Return a new entry's `cells` and `torch`.

    A fault of the newest release is taken to be the nightly's too.
    """
    seen = sorted(Version(version) for version in map(_torch_version, runs.values()) if version)
    if not seen:
        return {"cells": sorted(runs)}
    oldest, newest = seen[0].base_version, seen[-1].base_version
    labels = matrix.file.torch
    nightlies = [label for label, spec in labels.items() if spec.channel == "nightly"]
    releases = [Version(s.version) for s in labels.values() if s.version and s.channel == "release"]
    latest = [version for version in seen if not version.is_devrelease][-1:]
    if not (nightlies and latest and all(latest[0] >= release for release in releases)):
        versions = f"=={oldest}" if oldest == newest else f">={oldest},<={newest}"
        return {"cells": sorted(runs), "torch": versions}
    ran = [cell for cell in matrix.cells if cell.name in runs]
    twins = (matrix.on_other_torch(cell, label) for cell in ran for label in nightlies)
    return {"cells": sorted({*runs, *(t.name for t in twins if t)}), "torch": f">={oldest}"}
