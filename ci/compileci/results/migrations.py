"""Bring what earlier releases have stored up to today's form, as it is read.

Nothing else in compileci asks which release has written a file.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from importlib import resources
from typing import Any

from compileci.common import pytest_args
from compileci.results.header import Measurement, Policy, Rerun

#: How a cause ends if its error arose in the harness, or while dynamo was reading the harness.
IN_THE_HARNESS, TRACING_THE_HARNESS = " (in the harness)", " (tracing the harness)"

_CANCELLATION = re.compile(r"cancelled by SIG[A-Z]+")
_CAUSE_AND_PLACE = re.compile(r"(.*)( \((?:in|tracing) [^()]*\))", re.DOTALL)


def migrate_header(stored: dict[str, Any]) -> dict[str, Any]:
    """Return a report's header in today's form, with `unmeasured` for what it cannot have.

    Release ce02839 wrote revision 1, without that key, and release d4b371a wrote revision 5.
    """
    header = {"revision": 1, **stored, "unmeasured": set()}
    if header["revision"] < 5:
        header |= {"problems": _with_kinds(header), "attempts": _retries_of_failures(header)}
        header["unmeasured"] |= {Measurement.CALLS, Measurement.SUBJECTS}
    if header["revision"] < 6:
        header["policy"] = migrate_policy(header.get("policy", {}))
        if (base := header.get("base")) and base.get("policy"):
            header["base"] = base | {"policy": migrate_policy(base["policy"])}
        header["unmeasured"] |= {Measurement.LEDGER}
    header.setdefault("modules", dict.fromkeys(header.get("unimportable", ()), False))
    if not header.get("rerun"):
        header["rerun"] = _guess_rerun(header)
    return header


def migrate_policy(stored: dict[str, Any]) -> dict[str, Any]:
    """Gather the few settings that an old policy has under `settings`.

    Unlike a complete set of settings, they lack the key `version`.
    """
    if "settings" in stored:
        return stored
    keys = ("cells", "graph_breaks", "recompiles", "compile_work")
    settings = {key: stored.get(key, Policy.model_fields[key].default) for key in keys} | {
        "events.pull_request": stored.get("pull_request_cells", []),
        "configs.this cell": stored.get("config", ""),
        "suite.compile": stored.get("compiles", []),
        "suite.tolerances": stored.get("tolerances", []),
    }
    for key in ("eager_failures", "max_compiles"):
        settings |= {f"suites.{name}.{key}": value for name, value in stored.get(key, {}).items()}
    return stored | {"settings": settings}


def _with_kinds(header: dict[str, Any]) -> list[dict[str, Any]]:
    """Return a header's problems, with cancellations marked as such."""
    return [
        {**problem, "kind": "cancelled"} if _CANCELLATION.fullmatch(problem["message"]) else problem
        for problem in header.get("problems", ())
    ]


def _retries_of_failures(header: dict[str, Any]) -> dict[str, Any]:
    """Return the attempts of the tests whose first attempt failed.

    In revision 1, a case that had passed, and ran again only beside a failing one, stayed passed.
    """
    return {
        test: entries
        for test, entries in header.get("attempts", {}).items()
        if entries and entries[0]["outcome"] in ("failed", "error")
    }


def _guess_rerun(header: dict[str, Any]) -> Rerun:
    """Work out a rerun command from what was typed. The tests' ids show which words are folders."""

    def names_tests(word: str) -> bool:
        folder = f"{word.removeprefix('./').rstrip('/')}/"
        tests = (test for shard in header.get("planned", ()) for test in shard)
        return pytest_args.looks_like_a_test(word) or any(t.startswith(folder) for t in tests)

    options = pytest_args.parse(header.get("options", []), more_options={"--suite": True})
    arguments = pytest_args.parse(header.get("pytest_args", []), names_tests)
    return Rerun(
        build=pytest_args.to_words(each for each in options if each.option != "--suite"),
        places=pytest_args.to_words(each for each in options if each.option == "--suite"),
        pytest_args=pytest_args.for_one_test(arguments),
    )


def migrate_causes(texts: Iterable[str]) -> list[str]:
    """Return stored causes, followed by today's wording of each that names an old harness.

    The stored text stays, because a library may have a file and a function of the same names.
    """
    stored = list(texts)
    reworded = dict.fromkeys(map(_reword_cause, stored))
    return [*stored, *(text for text in reworded if text not in stored)]


def _reword_cause(text: str) -> str:
    found = _CAUSE_AND_PLACE.fullmatch(text)
    return found[1] + old_harness_places().get(found[2], found[2]) if found else text


@functools.cache
def old_harness_places() -> dict[str, str]:
    """Return today's ending of a cause for each ending that named a part of an old harness."""
    listing = resources.files("compileci.results").joinpath("released_harness.txt")
    lines = [line for line in listing.read_text("utf-8").splitlines() if not line.startswith("#")]
    functions = {file: names for file, *names in map(str.split, lines)}
    # Of the harness, dynamo reads only the runners' wrappers. A plain report names no function.
    places = {f" (tracing {name})": TRACING_THE_HARNESS for name in functions["runners.py"]}
    for file, names in functions.items():
        places[f" (in {file})"] = IN_THE_HARNESS
        places |= {f" (in {file}:{name})": IN_THE_HARNESS for name in names}
    return places
