"""What a project declares in pyproject.toml, setup.cfg, setup.py and its files of requirements."""

from __future__ import annotations

import ast
import configparser
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from nox.project import load_toml
from packaging.requirements import Requirement
from poetry.core.factory import Factory

from compileci.common.errors import UsageError

#: Where projects keep a file of requirements. `{}` is the name of the set, such as `test`.
_FILES = (
    *("requirements-{}.txt", "requirements_{}.txt", "requirements.{}.txt"),
    *("{}-requirements.txt", "{}_requirements.txt", "{}/requirements.txt"),
    *("requirements/{}.txt", "requirements/_{}.txt", "requirements/requirements-{}.txt"),
)
#: Names of sets that are meant for the tests, and of those that hold them among other things.
FOR_TESTS = ("test", "tests", "testing")
FOR_DEVELOPING = ("dev", "develop", "development")


@dataclass(frozen=True)
class RequirementSet:
    """An extra, a dependency group, a file, or a list that only its own tool can install."""

    name: str
    how: Literal["extras", "groups", "file", "listed"]
    #: As far as they can be read without running anything.
    lines: list[str]
    path: str = ""


@dataclass
class Declarations:
    """Of several files, the first that says something counts."""

    name: str = ""
    #: A version range.
    python: str = ""
    dependencies: list[str] = field(default_factory=list)
    build_requirements: list[str] = field(default_factory=list)
    sets: list[RequirementSet] = field(default_factory=list)
    #: Folders that hold packages.
    sources: list[str] = field(default_factory=list)
    is_installable: bool = False
    #: Whether setuptools builds it, and is left to find the packages by itself.
    relies_on_discovery: bool = False


def read(root: Path) -> Declarations:
    """Nothing of the repository's is run."""
    found = Declarations()
    for name, reader in [
        ("pyproject.toml", _pyproject),
        ("setup.cfg", _setup_cfg),
        ("setup.py", _setup_py),
    ]:
        if (root / name).is_file():
            with reading(root / name):
                reader(root / name, found)
    for name in (*FOR_TESTS, *FOR_DEVELOPING):
        paths = (pattern.format(name) for pattern in _FILES)
        found.sets += [in_file(root, p, name) for p in paths if (root / p).is_file()]
    return found


def in_file(root: Path, path: str, name: str = "") -> RequirementSet:
    """A file of requirements."""
    text = (root / path).read_text("utf-8-sig", errors="replace")
    return RequirementSet(name, "file", _lines(text), path)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name the file if it is not what its name promises."""
    try:
        yield
    except (ValueError, SyntaxError, TypeError, AttributeError, configparser.Error) as error:
        raise UsageError(f"{path} cannot be read: {error}") from None


def ini(path: Path) -> configparser.ConfigParser:
    """A file such as setup.cfg or tox.ini."""
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    parser.read_string(path.read_text("utf-8-sig", errors="replace"))
    return parser


def at(table: Any, *keys: str) -> Any:
    """A value in nested tables, or an empty table."""
    for key in keys:
        table = table.get(key, {}) if isinstance(table, dict) else {}
    return table


def _lines(text: str) -> list[str]:
    lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in text.splitlines())
    return [line for line in lines if line]


def _pyproject(path: Path, found: Declarations) -> None:
    toml = load_toml(path)
    project, tool = at(toml, "project"), at(toml, "tool")
    found.name, found.python = project.get("name", ""), project.get("requires-python", "")
    found.dependencies = list(project.get("dependencies", ()))
    found.build_requirements = list(at(toml, "build-system", "requires"))
    is_application = at(tool, "poetry", "package-mode") is False
    found.is_installable = bool({"project", "build-system"} & toml.keys()) and not is_application
    backend = at(toml, "build-system", "build-backend") or "setuptools"
    has_settings = "setuptools" in tool or any(
        path.with_name(n).exists() for n in ("setup.py", "setup.cfg")
    )
    found.relies_on_discovery = backend.startswith("setuptools") and not has_settings
    for name, lines in at(project, "optional-dependencies").items():
        found.sets.append(RequirementSet(name, "extras", lines))
    for name in at(tool, "setuptools", "dynamic", "optional-dependencies"):
        found.sets.append(RequirementSet(name, "extras", []))
    groups = at(toml, "dependency-groups")
    found.sets += [RequirementSet(name, "groups", _group(groups, name)) for name in groups]
    lists = [
        ("dev", at(tool, "uv", "dev-dependencies")),
        ("dev", at(tool, "rye", "dev-dependencies")),
        ("test", at(tool, "hatch", "envs", "test", "dependencies")),
        ("test", at(tool, "hatch", "envs", "hatch-test", "extra-dependencies")),
        *at(tool, "pdm", "dev-dependencies").items(),
    ]
    found.sets += [RequirementSet(name, "listed", lines) for name, lines in lists if lines]
    found.sources += at(tool, "setuptools", "packages", "find", "where")
    found.sources += filter(None, [at(tool, "setuptools", "package-dir", "")])
    _poetry(at(tool, "poetry"), path.parent, found)


def _group(groups: dict[str, Any], name: str, above: tuple[str, ...] = ()) -> list[str]:
    lines: list[str] = []
    for item in groups.get(name, ()) if name not in above else ():
        is_line = isinstance(item, str)
        lines += [item] if is_line else _group(groups, item.get("include-group"), (*above, name))
    return lines


def _poetry(poetry: dict[str, Any], root: Path, found: Declarations) -> None:
    main = dict(at(poetry, "dependencies"))
    found.name = found.name or poetry.get("name", "")
    if (python := main.pop("python", None)) and "|" not in python and not found.python:
        [line] = _from_poetry({"python": python}, root)
        found.python = str(Requirement(line).specifier)
    required = {name: wanted for name, wanted in main.items() if not at(wanted, "optional")}
    found.dependencies = found.dependencies or _from_poetry(required, root)
    for name, members in at(poetry, "extras").items():
        lines = _from_poetry({member: main.get(member, "*") for member in members}, root)
        found.sets.append(RequirementSet(name, "extras", lines))
    groups = [(name, at(group, "dependencies")) for name, group in at(poetry, "group").items()]
    for name, table in [*groups, ("dev", at(poetry, "dev-dependencies"))]:
        if table:
            found.sets.append(RequirementSet(name, "listed", _from_poetry(table, root)))
    found.sources += [each["from"] for each in poetry.get("packages", ()) if "from" in each]


def _from_poetry(table: dict[str, Any], root: Path) -> list[str]:
    """As standard requirements. Alternatives give any version."""
    lines = []
    for name, given in table.items():
        for wanted in given if isinstance(given, list) else [given]:
            if path := at(wanted, "path"):
                lines.append(f"{name} @ ./{path}")
                continue
            try:
                line = Factory.create_dependency(name, wanted, root_dir=root).to_pep_508()
                lines.append(str(Requirement(line)))
            except ValueError:
                lines.append(name)
    return lines


def _setup_cfg(path: Path, found: Declarations) -> None:
    config = ini(path)

    def listed(section: str, key: str) -> list[str]:
        return _lines(config.get(section, key, fallback=""))

    found.name = found.name or config.get("metadata", "name", fallback="")
    found.python = found.python or config.get("options", "python_requires", fallback="")
    found.dependencies = found.dependencies or listed("options", "install_requires")
    extras = "options.extras_require"
    for name in config.options(extras) if config.has_section(extras) else ():
        found.sets.append(RequirementSet(name, "extras", listed(extras, name)))
    if lines := listed("options", "tests_require"):
        found.sets.append(RequirementSet("test", "listed", lines))
    found.sources += [
        line[1:].strip() for line in listed("options", "package_dir") if line[0] == "="
    ]


def _setup_py(path: Path, found: Declarations) -> None:
    tree = ast.parse(path.read_bytes())
    given = _arguments_of_setup(tree)

    def listed(value: Any) -> list[str]:
        return [line for line in value if line] if isinstance(value, list) else []

    found.is_installable = True
    found.name = found.name or given.get("name") or ""
    found.python = found.python or given.get("python_requires") or ""
    found.dependencies = found.dependencies or listed(given.get("install_requires"))
    for name, lines in (given.get("extras_require") or {}).items():
        found.sets.append(RequirementSet(name, "extras", listed(lines)))
    if lines := listed(given.get("tests_require")):
        found.sets.append(RequirementSet("test", "listed", lines))
    found.sources += filter(None, [at(given, "package_dir", "")])
    imports = (ast.unparse(n) for n in tree.body if isinstance(n, (ast.Import, ast.ImportFrom)))
    if any(re.match(r"(import|from) torch\b", line) for line in imports):
        found.build_requirements.append("torch")


def _arguments_of_setup(tree: ast.Module) -> dict[str, Any]:
    """Those that are written out, or named after a variable that is. The others are None."""
    variables: dict[str, Any] = {}

    def value_of(node: ast.expr) -> Any:
        if isinstance(node, ast.Name):
            return variables.get(node.id)
        if isinstance(node, (ast.List, ast.Tuple)):
            return list(map(value_of, node.elts))
        if isinstance(node, ast.Dict):
            pairs = zip(node.keys, node.values, strict=True)
            return {k.value: value_of(v) for k, v in pairs if isinstance(k, ast.Constant)}
        with suppress(ValueError):
            return ast.literal_eval(node)
        return None

    arguments: dict[str, Any] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            variables[node.targets[0].id] = value_of(node.value)
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == "setup":
            arguments |= {each.arg: value_of(each.value) for each in node.keywords if each.arg}
    return arguments
