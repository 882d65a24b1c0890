"""Read what a project declares in its packaging files, tox.ini and requirements files."""

from __future__ import annotations

import ast
import configparser
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from nox.project import load_toml
from packaging.requirements import InvalidRequirement, Requirement
from poetry.core.factory import Factory

from compileci.builds.overlay import follow_includes, read_requirement_lines
from compileci.common.errors import UsageError

#: Where projects keep files of requirements.
_REQUIREMENTS_FILES = ("*requirements*.txt", "requirements/*.txt", "*/requirements.txt")


@dataclass(frozen=True)
class RequirementSet:
    """An extra, a dependency group, a file, or a list that only its own tool can install."""

    name: str
    form: Literal["extras", "groups", "file", "listed"]
    #: The requirements, as far as they can be read without running anything.
    lines: list[str]
    #: The path of a requirements file, from the repository's root.
    path: str = ""


@dataclass
class Declarations:
    """The packaging metadata of a project. If several files give a value, the first counts."""

    name: str = ""
    #: The range of Python versions that the project supports.
    python: str = ""
    dependencies: list[str] = field(default_factory=list)
    build_requirements: list[str] = field(default_factory=list)
    sets: list[RequirementSet] = field(default_factory=list)
    #: Folders that hold packages.
    sources: list[str] = field(default_factory=list)
    is_installable: bool = False
    #: Whether setuptools builds the project, and is left to find the packages by itself.
    relies_on_discovery: bool = False


def read(root: Path) -> Declarations:
    """Read a repository's packaging metadata, without running any of its code."""
    declared = Declarations()
    for name, reader in [
        ("pyproject.toml", _read_pyproject),
        ("setup.cfg", _read_setup_cfg),
        ("setup.py", _read_setup_py),
    ]:
        if (root / name).is_file():
            with reporting_errors_in(root / name):
                reader(root / name, declared)
    if (root / "tox.ini").is_file():
        with reporting_errors_in(root / "tox.ini"):
            _add_tox_set(
                read_ini(root / "tox.ini").get("testenv", "deps", fallback=""), root, declared
            )
    paths = (path for pattern in _REQUIREMENTS_FILES for path in sorted(root.glob(pattern)))
    declared.sets += [_read_requirements_file(root, path) for path in paths if path.is_file()]
    return declared


def _read_requirements_file(root: Path, path: Path) -> RequirementSet:
    """Return a file as a set. Its name is what its path has beside the word `requirements`."""
    relative = path.relative_to(root).as_posix()
    name = relative.removesuffix(".txt").replace("requirements", "").strip("-_./")
    lines = _lines_without_comments("\n".join(read_requirement_lines(path)))
    return RequirementSet(name, "file", lines, relative)


def _add_tox_set(deps: str, root: Path, declared: Declarations) -> None:
    """Add the `deps` of tox's default environment. A line for only some factors does not parse."""
    lines = follow_includes(deps.replace("{toxinidir}", ".").splitlines(), root)
    if found := _lines_without_comments("\n".join(lines)):
        declared.sets.append(RequirementSet("tox", "listed", found))


def parse_requirements(lines: Iterable[str]) -> list[Requirement]:
    """Parse the lines that are requirements, and skip options such as `-r` and all else."""
    found = []
    for line in lines:
        try:
            found.append(Requirement(line))
        except InvalidRequirement:
            continue
    return found


@contextmanager
def reporting_errors_in(path: Path) -> Iterator[None]:
    """Turn the errors that a malformed file causes into a UsageError that names the file."""
    try:
        yield
    except (ValueError, SyntaxError, TypeError, AttributeError, configparser.Error) as error:
        raise UsageError(f"{path} cannot be read: {error}") from None


def read_ini(path: Path) -> configparser.ConfigParser:
    """Parse a file such as setup.cfg or tox.ini leniently, and without interpolation."""
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    parser.read_string(path.read_text("utf-8-sig", errors="replace"))
    return parser


def lookup(table: Any, *keys: str) -> Any:
    """Return the value at these keys in nested tables, or an empty table if there is none."""
    for key in keys:
        table = table.get(key, {}) if isinstance(table, dict) else {}
    return table


def _lines_without_comments(text: str) -> list[str]:
    lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in text.splitlines())
    return [line for line in lines if line]


def _read_pyproject(path: Path, declared: Declarations) -> None:
    toml = load_toml(path)
    project, tool = lookup(toml, "project"), lookup(toml, "tool")
    declared.name, declared.python = project.get("name", ""), project.get("requires-python", "")
    declared.dependencies = list(project.get("dependencies", ()))
    declared.build_requirements = list(lookup(toml, "build-system", "requires"))
    is_application = lookup(tool, "poetry", "package-mode") is False
    declared.is_installable = bool({"project", "build-system"} & toml.keys()) and not is_application
    backend = lookup(toml, "build-system", "build-backend") or "setuptools"
    has_settings = "setuptools" in tool or any(
        path.with_name(n).exists() for n in ("setup.py", "setup.cfg")
    )
    declared.relies_on_discovery = backend.startswith("setuptools") and not has_settings
    for name, lines in lookup(project, "optional-dependencies").items():
        declared.sets.append(RequirementSet(name, "extras", lines))
    for name in lookup(tool, "setuptools", "dynamic", "optional-dependencies"):
        declared.sets.append(RequirementSet(name, "extras", []))
    groups = lookup(toml, "dependency-groups")
    declared.sets += [
        RequirementSet(name, "groups", _expand_group(groups, name)) for name in groups
    ]
    lists = [
        ("dev", lookup(tool, "uv", "dev-dependencies")),
        ("dev", lookup(tool, "rye", "dev-dependencies")),
        *(
            (name, [*lookup(env, "dependencies"), *lookup(env, "extra-dependencies")])
            for name, env in lookup(tool, "hatch", "envs").items()
        ),
        *lookup(tool, "pdm", "dev-dependencies").items(),
    ]
    declared.sets += [RequirementSet(name, "listed", lines) for name, lines in lists if lines]
    deps = lookup(tool, "tox", "env_run_base", "deps")
    _add_tox_set("\n".join(line for line in deps if isinstance(line, str)), path.parent, declared)
    declared.sources += lookup(tool, "setuptools", "packages", "find", "where")
    declared.sources += filter(None, [lookup(tool, "setuptools", "package-dir", "")])
    _read_poetry(lookup(tool, "poetry"), path.parent, declared)


def _expand_group(groups: dict[str, Any], name: str, enclosing: tuple[str, ...] = ()) -> list[str]:
    """Return the requirements of a dependency group and of the groups that it includes.

    `enclosing` has the groups that are being expanded, so that a cycle ends.
    """
    lines: list[str] = []
    for item in groups.get(name, ()) if name not in enclosing else ():
        is_line = isinstance(item, str)
        lines += (
            [item]
            if is_line
            else _expand_group(groups, item.get("include-group"), (*enclosing, name))
        )
    return lines


def _read_poetry(poetry: dict[str, Any], root: Path, declared: Declarations) -> None:
    main = dict(lookup(poetry, "dependencies"))
    declared.name = declared.name or poetry.get("name", "")
    if (python := main.pop("python", None)) and "|" not in python and not declared.python:
        [line] = _convert_poetry_dependencies({"python": python}, root)
        declared.python = str(Requirement(line).specifier)
    required = {
        name: constraint for name, constraint in main.items() if not lookup(constraint, "optional")
    }
    declared.dependencies = declared.dependencies or _convert_poetry_dependencies(required, root)
    for name, members in lookup(poetry, "extras").items():
        lines = _convert_poetry_dependencies(
            {member: main.get(member, "*") for member in members}, root
        )
        declared.sets.append(RequirementSet(name, "extras", lines))
    groups = [
        (name, lookup(group, "dependencies")) for name, group in lookup(poetry, "group").items()
    ]
    for name, table in [*groups, ("dev", lookup(poetry, "dev-dependencies"))]:
        if table:
            declared.sets.append(
                RequirementSet(name, "listed", _convert_poetry_dependencies(table, root))
            )
    declared.sources += [each["from"] for each in poetry.get("packages", ()) if "from" in each]


def _convert_poetry_dependencies(table: dict[str, Any], root: Path) -> list[str]:
    """Convert Poetry's table of dependencies to standard requirements.

    A constraint that has no standard form, such as `^1 || ^2`, allows any version.
    """
    lines = []
    for name, constraints in table.items():
        for constraint in constraints if isinstance(constraints, list) else [constraints]:
            if path := lookup(constraint, "path"):
                lines.append(f"{name} @ ./{path}")
                continue
            try:
                line = Factory.create_dependency(name, constraint, root_dir=root).to_pep_508()
                lines.append(str(Requirement(line)))
            except ValueError:
                lines.append(name)
    return lines


def _read_setup_cfg(path: Path, declared: Declarations) -> None:
    config = read_ini(path)

    def lines_of(section: str, key: str) -> list[str]:
        return _lines_without_comments(config.get(section, key, fallback=""))

    declared.name = declared.name or config.get("metadata", "name", fallback="")
    declared.python = declared.python or config.get("options", "python_requires", fallback="")
    declared.dependencies = declared.dependencies or lines_of("options", "install_requires")
    extras = "options.extras_require"
    for name in config.options(extras) if config.has_section(extras) else ():
        declared.sets.append(RequirementSet(name, "extras", lines_of(extras, name)))
    if lines := lines_of("options", "tests_require"):
        declared.sets.append(RequirementSet("test", "listed", lines))
    declared.sources += [
        line[1:].strip() for line in lines_of("options", "package_dir") if line[0] == "="
    ]


def _read_setup_py(path: Path, declared: Declarations) -> None:
    tree = ast.parse(path.read_bytes())
    arguments = _setup_arguments(tree)

    def as_lines(value: Any) -> list[str]:
        return [line for line in value if line] if isinstance(value, list) else []

    declared.is_installable = True
    declared.name = declared.name or arguments.get("name") or ""
    declared.python = declared.python or arguments.get("python_requires") or ""
    declared.dependencies = declared.dependencies or as_lines(arguments.get("install_requires"))
    for name, lines in (arguments.get("extras_require") or {}).items():
        declared.sets.append(RequirementSet(name, "extras", as_lines(lines)))
    if lines := as_lines(arguments.get("tests_require")):
        declared.sets.append(RequirementSet("test", "listed", lines))
    declared.sources += filter(None, [lookup(arguments, "package_dir", "")])
    imports = (ast.unparse(n) for n in tree.body if isinstance(n, (ast.Import, ast.ImportFrom)))
    if any(re.match(r"(import|from) torch\b", line) for line in imports):
        declared.build_requirements.append("torch")


def _setup_arguments(tree: ast.Module) -> dict[str, Any]:
    """Return the keyword arguments of the `setup` call in setup.py.

    An argument has its value if it is a literal, or a variable that holds one. Otherwise it is
    None.
    """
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
        match node:
            case ast.Assign(targets=[ast.Name(name)]):
                variables[name] = value_of(node.value)
            case ast.Assign(targets=[ast.Subscript(ast.Name(name), ast.Constant(key))]):
                if isinstance(variables.get(name), dict):
                    variables[name][key] = value_of(node.value)
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == "setup":
            arguments |= {each.arg: value_of(each.value) for each in node.keywords if each.arg}
    return arguments
