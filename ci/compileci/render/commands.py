"""The commands that a reader can paste to follow up on a failure."""

from __future__ import annotations

import shlex

from compileci.protocol.groups import group_of, unit_of
from compileci.results.header import Header, Rerun
from compileci.triage.model import Finding

SHOWS_GRAPHS = "Show its graphs and graph breaks"


def rerun(header: Header | None, finding: Finding) -> str:
    """Runs the one test again on the exact build, on any machine."""
    if header is None:
        return shlex.join(["pytest", _test_argument(header, finding.nodeid)])
    return _run(header, finding, _portable_options(header))


def with_captions(header: Header | None, finding: Finding) -> list[tuple[str, str]]:
    """`rerun`, and ahead of it the command for one case alone, if `rerun` has its siblings too."""
    test, again = finding.nodeid, rerun(header, finding)
    if header and finding.is_of_a_subject:
        return [(SHOWS_GRAPHS, again)]
    unit = _unit(header, test)
    if header is None or unit == test:
        return [("Run it again", again)]
    if unit != group_of(test):
        return [("Run it again with the rest of its file, whose tests have a fixed order", again)]
    return [
        ("Run it again", _run_tests(header, finding, _portable_options(header), test)),
        ("If it passes alone, run all cases of its test: they share what was compiled", again),
    ]


def rerun_here(header: Header | None, finding: Finding) -> str | None:
    """The same in the user's own environment, if the run had one that `rerun` does not name."""
    if header is None or "--python" not in header.options:
        return None
    build = _rerun_parts(header).build
    if "--python" in build and build[1] != "python":
        return None
    return _run(header, finding, header.options)


def graphs(header: Header, cell: str, test: str) -> str:
    """Shows a test's graphs and graph breaks on the exact build."""
    return _graphs(header, cell, test, _portable_options(header))


def bisect(header: Header | None, finding: Finding) -> str | None:
    """Finds the build that brought an `upstream` failure, if torch's version has changed."""
    if not (header and header.build and finding.last_good):
        return None
    good, bad = (version.partition("+")[0] for version in (finding.last_good, header.build.torch))
    test = _test_argument(header, finding.nodeid)
    words = [test, "--cell", finding.cell, "--good", good, "--bad", bad]
    places = _rerun_parts(header).places
    return shlex.join(["compileci", "bisect", *words, *places]) if good != bad else None


def _run(header: Header, finding: Finding, options: list[str]) -> str:
    test = finding.nodeid
    if finding.is_of_a_subject:  # its test passes, and only shows the graph breaks
        return _graphs(header, finding.cell, test, options)
    return _run_tests(header, finding, options, _unit(header, test))


def _run_tests(header: Header, finding: Finding, options: list[str], tests: str) -> str:
    for_pytest = [*_rerun_parts(header).pytest_args, _as_an_argument(tests)]
    return shlex.join(["compileci", "run", finding.cell, *options, "--", *for_pytest])


def _graphs(header: Header, cell: str, test: str, options: list[str]) -> str:
    words = [_test_argument(header, test), "--cell", cell, *options]
    return shlex.join(["compileci", "graphs", *words])


def _portable_options(header: Header) -> list[str]:
    """Return the options of compileci that choose the same build and suite on any machine."""
    parts = _rerun_parts(header)
    return [*parts.build, *parts.places]


def _rerun_parts(header: Header) -> Rerun:
    return header.rerun or Rerun()


def _unit(header: Header | None, test: str) -> str:
    """A test that shares a compiled function with others, or rests on them, needs them again."""
    whole = header.families if header else []
    return unit_of(test, whole, keeps_groups=group_of(test) in whole)


def _test_argument(header: Header | None, test: str) -> str:
    return _as_an_argument(_unit(header, test))


def _as_an_argument(tests: str) -> str:
    return f"./{tests}" if tests.startswith("-") else tests
