"""Choose the least that a project's tests need, out of all that the project declares."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from packaging.requirements import Requirement

from compileci.adoption.declarations import RequirementSet, parse_requirements
from compileci.project import imports

#: The names of the sets that are meant for the tests, the likeliest first.
_FOR_TESTS = (("test", "tests", "testing", "hatch-test"), ("tox", "min", "minimal"))
#: The names of the sets that have the tests' requirements among linters and much else.
_FOR_DEVELOPMENT = ("dev", "develop", "development", "default")


@dataclass(frozen=True)
class Choice:
    """The requirements of the tests."""

    sets: list[RequirementSet]
    #: The modules that the tests import, and that nothing declared is known to bring.
    undeclared: set[str]


def choose(declared: list[RequirementSet], imported: set[str]) -> Choice:
    """Choose one set that is meant for the tests, and single lines of others for what it lacks.

    `imported` are the modules that the tests need, beside the library's own requirements.
    """

    def size(each: RequirementSet) -> tuple[int, int]:
        return len(not_provided(imported, each.lines)), len(each.lines)

    for_tests = next(filter(None, (_named(declared, names) for names in _FOR_TESTS)), [])
    for_development = _named(declared, _FOR_DEVELOPMENT)
    chosen = sorted(for_tests, key=size)[:1]
    if chosen and not chosen[0].lines:  # setup.py computes it, so there is no telling what it lacks
        return Choice(chosen, set())
    has = [line for each in chosen for line in each.lines]
    lacking = not_provided(imported, has)
    # A plugin is needed without being imported.
    plugins = [
        wanted
        for each in for_tests or for_development
        for wanted in parse_requirements(each.lines)
        if wanted.name.startswith("pytest")
    ]
    everything = parse_requirements(
        line for each in [*for_tests, *for_development, *declared] for line in each.lines
    )
    providers = [wanted for wanted in everything if any(_provides(wanted, m) for m in lacking)]
    added = _first_of_each([*plugins, *providers], without=parse_requirements(has))
    undeclared = not_provided(lacking, added)
    if undeclared and for_development and not chosen:  # it may have them under other names
        return Choice([min(for_development, key=size)], set())
    return Choice([*chosen, RequirementSet("", "listed", added)], undeclared)


def not_provided(modules: set[str], lines: list[str]) -> set[str]:
    """Return the modules that none of these requirements is known to bring."""
    parsed = parse_requirements(lines)
    return {module for module in modules if not any(_provides(each, module) for each in parsed)}


def _provides(wanted: Requirement, module: str) -> bool:
    return imports.may_provide(wanted.name, module)


def _named(declared: list[RequirementSet], names: Iterable[str]) -> list[RequirementSet]:
    return [each for each in declared if each.name.lower() in names]


def _first_of_each(wanted: list[Requirement], without: list[Requirement]) -> list[str]:
    """Return the first line for each package and marker, in case two sets pin it differently."""
    taken = {each.name.lower() for each in without}
    first: dict[tuple[str, str], str] = {}
    for each in wanted:
        if each.name.lower() not in taken:
            first.setdefault((each.name.lower(), str(each.marker)), str(each))
    return list(first.values())
