"""List the functions that a change has edited, for `compileci diff` to look for their calls."""

from __future__ import annotations

import ast
import sys
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from compileci.project import changed_code
from compileci.project.changed_interface import list_interface_changes
from compileci.project.project import Project
from compileci.protocol.changes import CONSTRUCTORS
from compileci.protocol.saved import CallOnDisk

#: Statements that have no line of their own to run.
_SILENT = (ast.Global, ast.Nonlocal, ast.Pass)


@dataclass(frozen=True)
class ChangedFunction:
    """A function with other code than on the base, or one that names a changed variable."""

    file: Path
    #: Its name in its module, after that of its class.
    name: str
    lines: range
    definition: int
    #: The lines of each statement that the other tree does not have in that file.
    own_statements: tuple[range, ...] = ()

    def is_among(self, places: Iterable[str], lines: range | None = None) -> bool:
        """Return whether a `file:line` is inside the function, or inside these lines of it."""
        parts = (place.rpartition(":") for place in places)
        return any(f == str(self.file) and int(n) in (lines or self.lines) for f, _, n in parts)


@dataclass
class ChangedCode:
    """The changes since a commit, with those to the tests set apart."""

    #: The other Python files, with their changed functions.
    files: list[Path] = field(default_factory=list)
    functions: list[ChangedFunction] = field(default_factory=list)
    #: The base's versions of the edited and the deleted functions, with the base's lines.
    old_functions: list[ChangedFunction] = field(default_factory=list)
    #: By the library's file, the changes to its interface in words.
    interface: dict[Path, list[str]] = field(default_factory=dict)
    test_files: list[Path] = field(default_factory=list)
    #: The files of any kind in the library's packages, also those that are gone.
    library_files: list[Path] = field(default_factory=list)
    #: Whether a constant, a class or a file of data has changed, which any call may depend on.
    reaches_far: bool = False

    def may_bear_on(self, call: CallOnDisk) -> bool:
        """Return whether a call's code, or what has built its objects, may have changed."""
        has_a_constructor = any(f.name.endswith(CONSTRUCTORS) for f in self.functions)
        return self.reaches_far or has_a_constructor or self.is_among([*call.lines, *call.helpers])

    def list_ranges(self) -> dict[str, list[tuple[int, int]]]:
        """Return, by each of `files`, the first and last lines of its changed functions."""
        return {
            str(file): [(f.lines[0], f.lines[-1]) for f in self.functions if f.file == file]
            for file in self.files
        }

    def is_among(self, places: Collection[str]) -> bool:
        """Return whether any `file:line` is inside a changed function."""
        return bool(places) and any(function.is_among(places) for function in self.functions)


def find_changed_code(project: Project, commit: str) -> ChangedCode:
    """Compare the working tree with a commit."""
    checkout, found = project.checkout, ChangedCode()
    assert checkout
    patterns = (pattern for suite in project.suites for pattern in suite.settings.compile)
    packages = {*project.own_packages(), *(pattern.partition(".")[0] for pattern in patterns)}
    compared: dict[Path, changed_code.ComparedParts | None] = {}
    for file in sorted(set(checkout.changed_since(commit))):
        names = file.relative_to(checkout.top).with_suffix("").parts
        is_code = file.suffix == ".py" and file.is_file()
        is_of_the_library = not packages.isdisjoint(names)
        if _is_of_the_tests(file, names, project):
            found.test_files.append(file)
            continue
        found.library_files += [file] * is_of_the_library
        found.reaches_far |= is_of_the_library and not is_code
        if file.suffix == ".py":
            before, after = checkout.read(commit, file), file.read_bytes() if is_code else b""
            compared[file] = changed_code.compare_parts(before or b"", after)
            if is_code:
                _add_file(found, file, compared[file], is_new=before is None)
    moved = {function.name.rpartition(".")[2] for function in found.functions}
    for file in found.library_files:
        if parts := compared.get(file):
            found.interface[file] = list(list_interface_changes(parts, moved))
    return found


def _is_of_the_tests(file: Path, names: tuple[str, ...], project: Project) -> bool:
    """Return whether a file is a test, a conftest, or anything in a folder of tests."""
    is_named_so = names[-1].startswith("test_") or names[-1].endswith("_test")
    is_a_test = is_named_so and any(suite.contains(file) for suite in project.suites)
    return is_a_test or names[-1] == "conftest" or not {"test", "tests"}.isdisjoint(names[:-1])


def _add_file(
    found: ChangedCode, file: Path, parts: changed_code.ComparedParts | None, *, is_new: bool
) -> None:
    found.files.append(file)
    if parts is None:  # the tests may run on a newer Python
        found.functions.append(ChangedFunction(file, "", range(1, sys.maxsize), 1))
        return
    names = parts.rebound_names | parts.reassigned_names
    found.functions += _list_functions(file, parts.new, parts.added, parts.removed, names)
    found.old_functions += _list_functions(file, parts.old, parts.removed, parts.added, set())
    found.reaches_far |= not is_new and parts.has_changed_a_variable


def _list_functions(
    file: Path,
    parts: list[changed_code.Part],
    edited: list[ast.AST],
    of_the_other_tree: list[ast.AST],
    names: set[str],
) -> Iterator[ChangedFunction]:
    """Yield those functions among one tree's parts that are edited, or use one of these names."""
    shared = {ast.dump(each) for part in of_the_other_tree for each in _simple_statements(part)}
    for owner, part in parts:
        is_edited = part in edited
        if isinstance(part, changed_code.Function) and (
            is_edited or names & changed_code.used_names(part)
        ):
            first, last = changed_code.lines_of(part)
            own = (s for s in _simple_statements(part) if is_edited and ast.dump(s) not in shared)
            yield ChangedFunction(
                file,
                f"{owner.name}.{part.name}" if owner else part.name,
                range(first, last + 1),
                part.lineno,
                tuple(range(each.lineno, (each.end_lineno or 0) + 1) for each in own),
            )


def _simple_statements(function: ast.AST) -> Iterator[ast.stmt]:
    """Yield the statements that do something in a call, and that have no others inside them."""
    inner = (node.name for node in ast.walk(function) if isinstance(node, changed_code.Function))
    of_a_decorator = {f"return {name}" for name in inner}  # which runs at import
    for node in ast.walk(function):
        if not isinstance(node, ast.stmt) or hasattr(node, "body") or hasattr(node, "cases"):
            continue
        is_a_declaration = isinstance(node, ast.AnnAssign) and node.value is None
        is_a_remark = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        is_silent = isinstance(node, _SILENT) or ast.unparse(node) in of_a_decorator
        if not (is_a_declaration or is_a_remark or is_silent):
            yield node
