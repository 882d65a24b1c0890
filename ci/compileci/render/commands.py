"""The commands that a reader can paste to follow up on a failure."""

from __future__ import annotations

import shlex

from compileci.common import pytest_args
from compileci.protocol.groups import group_of, unit_of
from compileci.results.header import Header, Rerun
from compileci.triage.model import Finding


def rerun(header: Header | None, finding: Finding) -> str:
    """Runs the one test again on the exact build, on any machine."""
    if header is None:
        return shlex.join(["pytest", _test_argument(header, finding)])
    parts = _parts(header, finding)
    return _run(header, finding, [*parts.build, *parts.places])


def rerun_here(header: Header | None, finding: Finding) -> str | None:
    """The same in the user's own environment, if the run had one that `rerun` does not name."""
    if header is None or header.rerun is None or "--python" not in header.options:
        return None
    if "--python" in header.rerun.build and header.rerun.build[1] != "python":
        return None
    return _run(header, finding, header.options)


def bisect(header: Header | None, finding: Finding) -> str | None:
    """Finds the build that brought an `upstream` failure, if torch's version has changed."""
    if not (header and header.build and finding.last_good):
        return None
    good, bad = (version.partition("+")[0] for version in (finding.last_good, header.build.torch))
    words = [_test_argument(header, finding), "--cell", finding.cell, "--good", good, "--bad", bad]
    places = _parts(header, finding).places
    return shlex.join(["compileci", "bisect", *words, *places]) if good != bad else None


def _run(header: Header, finding: Finding, options: list[str]) -> str:
    if finding.is_of_a_subject:  # its test passes, and only shows the graph breaks
        test = _test_argument(header, finding)
        return shlex.join(["compileci", "graphs", test, "--cell", finding.cell, *options])
    for_pytest = [*_parts(header, finding).pytest_args, _test_argument(header, finding)]
    return shlex.join(["compileci", "run", finding.cell, *options, "--", *for_pytest])


def _parts(header: Header, finding: Finding) -> Rerun:
    """A report of revision 1 has only what was typed. Its folders are known by the test's id."""
    if header.rerun:
        return header.rerun

    def names_tests(word: str) -> bool:
        is_above = finding.nodeid.startswith(f"{word.removeprefix('./').rstrip('/')}/")
        return is_above or pytest_args.looks_like_a_test(word)

    options = pytest_args.parse(header.options, more_options={"--suite": True})
    return Rerun(
        build=pytest_args.joined(each for each in options if each.option != "--suite"),
        places=pytest_args.joined(each for each in options if each.option == "--suite"),
        pytest_args=pytest_args.for_one_test(pytest_args.parse(header.pytest_args, names_tests)),
    )


def _test_argument(header: Header | None, finding: Finding) -> str:
    """A test that shares a compiled function with others, or rests on them, needs them again."""
    whole = header.families if header else []
    test = unit_of(finding.nodeid, whole, keeps_groups=group_of(finding.nodeid) in whole)
    return f"./{test}" if test.startswith("-") else test
