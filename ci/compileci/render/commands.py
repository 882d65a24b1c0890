"""Write the commands that a reader can paste to follow up on a failure."""

from __future__ import annotations

import os
import shlex

from compileci.protocol.groups import group_of, unit_in_a_report
from compileci.results.header import Header, Rerun
from compileci.triage.model import Finding

SHOWS_GRAPHS = "Show its graphs and graph breaks"
_MAX_NAMED = 3


def rerun(header: Header | None, finding: Finding) -> str:
    """Return the command that runs one test again on the exact build, on any machine."""
    if header is None:
        return shlex.join(["pytest", _test_argument(header, finding.nodeid)])
    return _rerun_command(header, finding, _portable_options(header))


def captioned_reruns(header: Header | None, finding: Finding) -> list[tuple[str, str]]:
    """Return the commands that run a test again, each after its caption.

    If `rerun` runs the test's siblings too, the command for the one case alone comes first.
    """
    test, again = finding.nodeid, rerun(header, finding)
    if header and finding.is_of_a_subject:
        return [(SHOWS_GRAPHS, again)]
    unit = _unit_to_run(header, test)
    if header is None or unit == test:
        return [("Run it again", again)]
    if unit != group_of(test) and test not in header.groups:
        return [("Run it again with the rest of its file, whose tests have a fixed order", again)]
    return [
        ("Run it again", _run_command(header, finding.cell, _portable_options(header), test)),
        ("If it passes alone, run all cases of its test: they share what was compiled", again),
    ]


def rerun_here(header: Header | None, finding: Finding) -> str | None:
    """Return `rerun` for the user's own environment, if the run had one that it does not name."""
    if header is None or "--python" not in header.options:
        return None
    build = _rerun_parts(header).build
    if "--python" in build and build[1] != "python":
        return None
    return _rerun_command(header, finding, header.options)


def check_a_fix(header: Header, cell: str, tests: list[str], base: str) -> str:
    """Return the command that judges tests against a base. Many tests are given by their files."""
    units = list(dict.fromkeys(_unit_to_run(header, test) for test in tests))
    if len(units) > _MAX_NAMED:
        units = list(dict.fromkeys(unit.partition("::")[0] for unit in units))
    return _run_command(header, cell, [*_portable_options(header), "--against", base], *units)


def graphs(header: Header, cell: str, test: str) -> str:
    """Return the command that shows a test's graphs and graph breaks on the exact build."""
    return _graphs_command(header, cell, test, _portable_options(header))


def bisect(header: Header | None, finding: Finding) -> str | None:
    """Return the command that finds the build behind an `upstream` failure.

    Return None unless torch's version has changed.
    """
    if not (header and header.build and finding.last_good):
        return None
    good, bad = (version.partition("+")[0] for version in (finding.last_good, header.build.torch))
    test = _test_argument(header, finding.nodeid)
    words = [test, "--cell", finding.cell, "--good", good, "--bad", bad]
    places = _rerun_parts(header).places
    return shlex.join(["compileci", "bisect", *words, *places]) if good != bad else None


def _rerun_command(header: Header, finding: Finding, options: list[str]) -> str:
    test = finding.nodeid
    if finding.is_of_a_subject:  # its test passes, and only shows the graph breaks
        return _graphs_command(header, finding.cell, test, options)
    return _run_command(header, finding.cell, options, _unit_to_run(header, test))


def _run_command(header: Header, cell: str, options: list[str], *tests: str) -> str:
    for_pytest = [*_rerun_parts(header).pytest_args, *map(_escape_leading_dash, tests)]
    return shlex.join(["compileci", "run", cell, *options, "--", *for_pytest])


def _graphs_command(header: Header, cell: str, test: str, options: list[str]) -> str:
    words = [_test_argument(header, test), "--cell", cell, *options]
    return shlex.join(["compileci", "graphs", *words])


def _portable_options(header: Header) -> list[str]:
    """Return the options of compileci that choose the same build and suite on any machine."""
    parts = _rerun_parts(header)
    return [*parts.build, *parts.places]


def _rerun_parts(header: Header) -> Rerun:
    return header.rerun or Rerun()


def _unit_to_run(header: Header | None, test: str) -> str:
    """Return a test's id, or that of the group or file that it cannot run without.

    Where pytest has no id for a group, the class or the file around it has to do.
    """
    if header is None:
        return test
    unit = unit_in_a_report(test, header.families, header.groups)
    cases = [each.split("::")[:-1] for each, group in header.groups.items() if group == unit]
    return "::".join(os.path.commonprefix(cases)) if cases else unit  # noqa: RUF071


def _test_argument(header: Header | None, test: str) -> str:
    return _escape_leading_dash(_unit_to_run(header, test))


def _escape_leading_dash(tests: str) -> str:
    return f"./{tests}" if tests.startswith("-") else tests
