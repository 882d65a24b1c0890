"""How a checkout differs from a commit of trunk, file by file."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath

from compileci.affected.mentions import STAR_IMPORT, WORD
from compileci.affected.outline import Outline
from compileci.common import files
from compileci.project import sources
from compileci.project.git import Checkout

#: No test rests on one of these unless it is seen to read it.
_PROSE = (".md", ".rst", ".pyi", ".cff")
_ABOUT_THE_PROJECT = (
    *("README", "LICENSE", "LICENCE", "COPYING", "COPYRIGHT", "NOTICE", "AUTHORS", "CHANGELOG"),
    *("CODEOWNERS", ".gitignore", ".editorconfig", ".pre-commit-config", ".readthedocs"),
)
_DOCS = ("docs", "doc")
#: These are opened from Python, where it is seen. C++ may read an image or a model unseen.
_DATA = (
    *(".json", ".jsonl", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".txt", ".csv", ".tsv", ".xml"),
    *(".npy", ".npz", ".pkl", ".pickle"),
)
#: These say how the project is built or tested, whoever else reads them.
_SETTINGS = (
    *("pyproject.toml", "setup.py", "setup.cfg", "tox.ini", "pytest.ini", "pytest.toml"),
    *("sitecustomize.py", "CMakeLists.txt"),
)


class EverythingAffected(Exception):  # noqa: N818 - it is no error
    """Its text says why."""


def fingerprint(path: Path) -> str:
    """Of a file's content, or of the names in a folder."""
    if os.path.isdir(path) and os.access(path, os.R_OK):  # noqa: PTH112 - it raises nothing
        return files.digest(sorted({each.name for each in path.iterdir()} - {"__pycache__"}))
    return sources.digest([path], path) if os.path.exists(path) else ""  # noqa: PTH110


class Change:
    """Files are named as in a footprint. A file is parsed only when something asks for it."""

    def __init__(
        self,
        checkout: Checkout,
        commit: str,
        fingerprints: Mapping[str, str],
        texts: Mapping[str, str],
    ) -> None:
        """`fingerprints` are of the files that trunk's run has used; `texts` of some git lacks."""
        self._checkout = checkout
        self._commit = commit
        self._texts = texts
        self._outlines: dict[str, Outline] = {}
        self._words: dict[str, set[str]] = {}
        top = checkout.top
        self._in_git = {path.relative_to(top).as_posix() for path in checkout.changed_since(commit)}
        others = {name for name, then in fingerprints.items() if fingerprint(top / name) != then}
        self.files = self._in_git | others

    def require_known_kinds(self, read: Collection[str], harmless: Collection[Path]) -> None:
        """`read` is what any test has opened. `harmless` are compileci's own files and folders."""
        for name in sorted(self._in_git):
            path = PurePosixPath(name)
            is_prose = path.suffix in _PROSE or path.name.startswith(_ABOUT_THE_PROJECT)
            is_seen = path.suffix == ".py" or (path.suffix in _DATA and name in read)
            is_ours = any((self._checkout.top / name).is_relative_to(each) for each in harmless)
            is_aside = path.parts[0] in _DOCS or "__pycache__" in path.parts
            if not (is_aside or is_ours) and (path.name in _SETTINGS or not (is_prose or is_seen)):
                raise EverythingAffected(f"{name} has changed, and any test may rest on it")

    def is_added_or_deleted(self, file: str) -> bool:
        """Whether only one side has it."""
        was_there = self._checkout.read(self._commit, self._checkout.top / file) is not None
        return file in self._in_git and was_there != (self._checkout.top / file).exists()

    def before(self, file: str) -> Outline:
        """As trunk has it."""
        if file not in self._outlines:
            self._outlines[file] = _parsed(file, self._source_before(file))
        return self._outlines[file]

    def after(self, file: str) -> Outline:
        """As it is now."""
        return _parsed(file, self._source_now(file)) if file in self.files else self.before(file)

    def with_any_of(self, words: Collection[str], among: Iterable[str]) -> Iterator[Outline]:
        """As trunk has them, the files in which one of these words stands."""
        for file in sorted(among) if words else ():
            if file not in self._words:
                text = self._source_before(file).decode(errors="replace")
                self._words[file] = set(WORD.findall(text))
                self._words[file].update([STAR_IMPORT] if re.search(r"import\s*\*", text) else [])
            if not self._words[file].isdisjoint(words):
                yield self.before(file)

    def moved_lines(self, file: str) -> dict[int, int]:
        """Where the lines of its unchanged functions are now."""
        now, moved = self.after(file).by_name, dict[int, int]()
        for name, functions in self.before(file).by_name.items():
            for old, new in zip(functions, now.get(name, ()), strict=False):
                if old.code == new.code:
                    pairs = zip(_lines_of(old.node), _lines_of(new.node), strict=True)
                    moved |= dict(reversed(list(pairs)))
        return moved

    def _source_now(self, file: str) -> bytes:
        path = self._checkout.top / file
        return path.read_bytes() if path.is_file() else b""

    def _source_before(self, file: str) -> bytes:
        if file not in self.files:
            return self._source_now(file)
        if file in self._texts:
            return self._texts[file].encode()
        source = self._checkout.read(self._commit, self._checkout.top / file)
        if source is None:
            raise EverythingAffected(f"{file} has changed, and git does not have trunk's")
        return source


def _parsed(file: str, source: bytes) -> Outline:
    try:
        return Outline(file, source)
    except (SyntaxError, ValueError, RecursionError):
        raise EverythingAffected(f"{file} cannot be parsed by compileci's own Python") from None


def _lines_of(function: ast.AST) -> list[int]:
    return [node.lineno for node in ast.walk(function) if hasattr(node, "lineno")]
