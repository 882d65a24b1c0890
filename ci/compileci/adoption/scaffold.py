"""The content of each file that `init` offers, by its path in the repository."""

from __future__ import annotations

import json
from pathlib import Path
from string import Template
from typing import Any

import yaml

from compileci.adoption.layout import STARTER
from compileci.adoption.origin import SHIPPED, VENDORED, Origin
from compileci.adoption.places import WORKFLOWS, Places
from compileci.adoption.survey import Survey
from compileci.common.errors import SetupError, UsageError
from compileci.github.bot import WORKFLOW
from compileci.matrix import load

_SUITES = ("test/kernels", "test/operators")
_TEMPLATES = Path(__file__).parent / "templates"

_BIN = "$RUNNER_TEMP/compileci/bin"
_INSTALL = """\
      - name: Install compileci
        env:
          COMPILECI: {requirement}
        run: |
          python -m venv "$RUNNER_TEMP/compileci"
          "$RUNNER_TEMP/compileci/bin/pip" install --quiet --no-compile "$COMPILECI"
"""


def _filled(name: str, **values: str) -> bytes:
    return Template((_TEMPLATES / f"{name}.txt").read_text("utf-8")).substitute(values).encode()


def starter(found: Survey) -> dict[str, bytes]:
    """A matrix that compiles what the library's own tests call, and a place for new tests."""
    shared: dict[str, Any] = {"requirements": found.requirements} if found.requirements else {}
    if found.project is None and found.source != ".":
        shared["env"] = {"PYTHONPATH": found.source}
    watching = {**shared, "compile": [f"{found.package}.*"]}
    suites = {
        name: {"path": path, **watching, "eager_failures": "report"}
        for name, path in _named(found.tests).items()
    }
    if found.tests == ["."]:
        suites["existing"]["args"] = f"--ignore={STARTER}"
    suites["written"] = {"path": STARTER, **(shared if found.tests else watching)}
    setup = {"python": found.python, "packages": found.companions, "project": found.project}
    stable = load.load(SHIPPED / "matrix.yaml").file.torch["stable"].version
    files = {f"{STARTER}/test_starter.py": _filled("test_starter.py", package=found.package)}
    if found.has_addopts:
        files[f"{STARTER}/pytest.ini"] = _filled("pytest.ini")
    files["matrix.yaml"] = _filled(
        "matrix.yaml",
        stable=str(stable),
        setup=_yaml({key: value for key, value in setup.items() if value}),
        suites=_yaml({"suites": suites}),
    )
    return files


def _named(paths: list[str]) -> dict[str, str]:
    """A suite's name for each path."""
    return {"existing" if n == 1 else f"existing{n}": path for n, path in enumerate(paths, start=1)}


class _ListsOnOneLine(yaml.SafeDumper):
    """So that adding a requirement is a change of one line."""

    def represent_sequence(self, tag: str, sequence: Any, flow_style: Any = None) -> Any:  # noqa: ARG002
        return super().represent_sequence(tag, sequence, flow_style=True)


def _yaml(data: dict[str, Any]) -> str:
    # Through JSON, so that a list in two places is written twice and not as an alias.
    plain = json.loads(json.dumps(data))
    return yaml.dump(
        plain, Dumper=_ListsOnOneLine, sort_keys=False, allow_unicode=True, width=1000
    ).rstrip()


def torchvision() -> dict[str, bytes]:
    """This repository's own matrix and suites."""
    matrix = _adapted(
        "matrix.yaml",
        ("# yaml-language-server: $schema=matrix.schema.json\n", ""),
        (" See docs/matrix.md.", ""),
        ("\nhunt: ", "\n# It is off until you remove the # below.\n# hunt: "),
    )
    paths = sorted(path for suite in _SUITES for path in (SHIPPED / suite).rglob("*"))
    return {"matrix.yaml": matrix} | {
        path.relative_to(SHIPPED).as_posix(): path.read_bytes()
        for path in paths
        if path.suffix in (".py", ".ini", ".yaml")
    }


def automation(
    source: Origin, places: Places, branch: str, python: str, *, submodules: bool
) -> dict[str, bytes]:
    """The noxfile, and this repository's own workflows with compileci installed from `source`."""
    noxfile = places.noxfile
    for text in (source.requirement, branch):
        if "${{" in text:
            raise UsageError(f"GitHub would take part of '{text}' for an expression")
    home = "parent" if noxfile == "noxfile.py" else f"parents[{noxfile.count('/')}]"
    files = {noxfile: _filled("noxfile.py", home=home)}
    if source.wheel:
        files[f"{VENDORED}/.gitignore"] = _filled("gitignore")
        files[source.requirement] = source.wheel
    install = _INSTALL.format(requirement=json.dumps(source.requirement))
    python_step = ('python-version: "3.11"\n', f'python-version: "{python}"\n{install}')
    commands = [
        ("run: scripts/compileci", "run: |\n          scripts/compileci"),
        ("scripts/compileci", f'"{_BIN}/compileci"'),
    ]
    for_compile = [
        python_step,
        ('"$GITHUB_WORKSPACE/scripts/nox"', f'"{_BIN}/nox" -f "$GITHUB_WORKSPACE/{noxfile}"'),
        *commands,
        (" See docs/github.md.", ""),
        ("branches: [main]", f"branches: [{json.dumps(branch)}]"),
    ]
    if submodules:
        depth = "fetch-depth: ${{ env.COMPILECI_FETCH_DEPTH }}\n"
        for_compile.append((depth, f"{depth}          submodules: recursive\n"))
    for_report = [python_step, *commands]
    if (name := Path(places.compile_workflow).name) != WORKFLOW:
        for_report.append(('/compileci" comment', f'/compileci" comment --workflow={name}'))
    files[places.compile_workflow] = _adapted(f"{WORKFLOWS}/{WORKFLOW}", *for_compile)
    files[places.report_workflow] = _adapted(f"{WORKFLOWS}/report.yml", *for_report)
    return files


def _adapted(name: str, *replacements: tuple[str, str]) -> bytes:
    """One of this repository's own files. A replacement that did nothing would ship it broken."""
    text = (SHIPPED / name).read_text("utf-8")
    for old, new in replacements:
        if old not in text:
            raise SetupError(f"compileci's own {name} lacks {old!r}, so init cannot adapt it")
        text = text.replace(old, new)
    return text.encode()
