"""Generate the files of `init` that are the user's to edit, keyed by their paths."""

from __future__ import annotations

import json
from pathlib import Path
from string import Template
from typing import Any

import yaml

from compileci.adoption.install_source import SHIPPED, VENDORED, InstallSource
from compileci.adoption.layout import STARTER_FOLDER
from compileci.adoption.survey import Survey
from compileci.common.errors import SetupError
from compileci.protocol.config import axes_of
from compileci.protocol.kinds import KINDS

_SUITES = ("test/kernels", "test/operators")
_TEMPLATES = Path(__file__).parent / "templates"

_CARRYING = """\
# A pull request traces every test, and runs the backend only on graphs that trunk has not passed.
affected: true"""
_TIME_LIMIT = """\
# Every test runs, and changed code is always compiled. Other calls are compiled until a shard has
# spent these minutes, so that the nights cover all of them in turn.
minutes: {pull_request: 5, push: 10, schedule: 60}"""


def _fill_template(name: str, **values: str) -> bytes:
    return Template((_TEMPLATES / f"{name}.txt").read_text("utf-8")).substitute(values).encode()


def matrix_files(survey: Survey, *, with_starter: bool) -> dict[str, bytes]:
    """Return a matrix that compiles what the library's tests call, and perhaps example tests."""
    shared, compiling, suites = (
        _shared_settings(survey),
        _compiling(survey),
        _existing_suites(survey),
    )
    files = {}
    if with_starter:
        if survey.tests == ["."]:
            suites["existing"]["args"] = f"--ignore={STARTER_FOLDER}"
        suites["written"] = {"path": STARTER_FOLDER, **(shared if survey.tests else compiling)}
        starter_test = _fill_template("test_starter.py", package=survey.package)
        files[f"{STARTER_FOLDER}/test_starter.py"] = starter_test
        if survey.has_addopts:
            files[f"{STARTER_FOLDER}/pytest.ini"] = _fill_template("pytest.ini")
    torch = survey.torch
    assert torch
    setup = {"python": torch.python, "packages": survey.companions, "project": survey.project}
    files["matrix.yaml"] = _fill_template(
        "matrix.yaml",
        nightly="" if torch.allows_nightly else "# Newer than the project allows:\n  # ",
        stable=torch.version,
        saving_time=_TIME_LIMIT if survey.needs_a_time_limit else _CARRYING,
        setup=_dump_yaml({key: value for key, value in setup.items() if value}),
        suites=_dump_yaml({"suites": suites}),
    )
    return files


def matrix_for_a_trial(survey: Survey) -> bytes:
    """Return a matrix that is never written. It has every config that a name alone can give."""
    matrix = {
        # The options choose the build. Every range of versions that a kind needs holds this one.
        "torch": {"active": "0"},
        "packages": survey.companions,
        "project": survey.project,
        "configs": list_named_configs(),
        "events": {"pull_request": ["compile-inductor-dynamic"]},
        "suites": _existing_suites(survey),
    }
    return _dump_yaml({key: value for key, value in matrix.items() if value}).encode()


def list_named_configs() -> list[dict[str, Any]]:
    """Return blocks of a matrix with every config that a name alone can give."""
    return [
        {"kind": kind}
        | {a.name: list(a.choices or (False, True)) for a in axes_of(kind) if not a.needs_a_name}
        for kind in KINDS
    ]


def _shared_settings(survey: Survey) -> dict[str, Any]:
    shared: dict[str, Any] = {"requirements": survey.requirements} if survey.requirements else {}
    if survey.project is None and survey.source != ".":
        shared["env"] = {"PYTHONPATH": survey.source}
    return shared


def _compiling(survey: Survey) -> dict[str, Any]:
    return {**_shared_settings(survey), "compile": [f"{survey.package}.*"]}


def _existing_suites(survey: Survey) -> dict[str, dict[str, Any]]:
    return {
        name: {"path": path, **_compiling(survey), "eager_failures": "report"}
        for name, path in _name_suites(survey.tests).items()
    }


def _name_suites(paths: list[str]) -> dict[str, str]:
    """Map suite names to the paths: `existing`, `existing2` and so on."""
    return {"existing" if n == 1 else f"existing{n}": path for n, path in enumerate(paths, start=1)}


class _ListsOnOneLine(yaml.SafeDumper):
    """Writes each list on one line, so that adding a requirement changes only that line."""

    def represent_sequence(self, tag: str, sequence: Any, flow_style: Any = None) -> Any:  # noqa: ARG002
        return super().represent_sequence(tag, sequence, flow_style=True)


def _dump_yaml(data: dict[str, Any]) -> str:
    # Through JSON, so that a list in two places is written twice and not as an alias.
    plain = json.loads(json.dumps(data))
    return yaml.dump(
        plain, Dumper=_ListsOnOneLine, sort_keys=False, allow_unicode=True, width=1000
    ).rstrip()


def torchvision_files() -> dict[str, bytes]:
    """Return compileci's own matrix and suites, which test torchvision."""
    matrix = adapt_shipped_file(
        "matrix.yaml",
        ("# yaml-language-server: $schema=matrix.schema.json\n", ""),
        (" See docs/reference/matrix.md.", ""),
        ("\nhunt: ", "\n# It is off until you remove the # below.\n# hunt: "),
    )
    paths = sorted(path for suite in _SUITES for path in (SHIPPED / suite).rglob("*"))
    return {"matrix.yaml": matrix} | {
        path.relative_to(SHIPPED).as_posix(): path.read_bytes()
        for path in paths
        if path.suffix in (".py", ".ini", ".yaml")
    }


def files_for_running(source: InstallSource, noxfile: str) -> dict[str, bytes]:
    """Return the noxfile and, if `source` is a wheel, the file that keeps git from ignoring it."""
    home = "parent" if noxfile == "noxfile.py" else f"parents[{noxfile.count('/')}]"
    ignore = {f"{VENDORED}/.gitignore": _fill_template("gitignore")} if source.wheel else {}
    return {noxfile: _fill_template("noxfile.py", home=home)} | ignore


def adapt_shipped_file(name: str, *replacements: tuple[str, str]) -> bytes:
    """Return one of compileci's own files, with the replacements made.

    A replacement that finds nothing is an error, since the file would ship broken.
    """
    text = (SHIPPED / name).read_text("utf-8")
    for old, new in replacements:
        if old not in text:
            raise SetupError(f"compileci's own {name} lacks {old!r}, so init cannot adapt it")
        text = text.replace(old, new)
    return text.encode()
