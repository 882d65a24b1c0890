"""Read which packages some files need in order to be imported.

This only guesses requirements and words advice. No result rests on it.
"""

from __future__ import annotations

import ast
import sys
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

from packaging.utils import canonicalize_name

#: Packages that are imported under another name than they are installed by, the likeliest first.
_INSTALLED_AS = {
    "PIL": ("pillow",),
    "attr": ("attrs",),
    "bs4": ("beautifulsoup4",),
    "cv2": ("opencv-python-headless", "opencv-python"),
    "dateutil": ("python-dateutil",),
    "dotenv": ("python-dotenv",),
    "faiss": ("faiss-cpu",),
    "git": ("gitpython",),
    "hydra": ("hydra-core",),
    "ignite": ("pytorch-ignite",),
    "pkg_resources": ("setuptools<81",),
    "skimage": ("scikit-image",),
    "sklearn": ("scikit-learn",),
    "tree": ("dm-tree",),
    "xdist": ("pytest-xdist",),
    "yaml": ("pyyaml",),
}


def guess_requirement(module: str) -> str:
    """Return the requirement that most likely brings a top-level module."""
    return _INSTALLED_AS.get(module, (module,))[0]


def may_provide(package: str, module: str) -> bool:
    """Return whether the package of this name is known to bring a top-level module."""
    names = (name.partition("<")[0] for name in (module, *_INSTALLED_AS.get(module, ())))
    return canonicalize_name(package) in map(canonicalize_name, names)


def find_foreign_imports(files: Iterable[Path], folders: list[Path]) -> set[str]:
    """Return the top-level modules of others that these files import unconditionally.

    An import of the project's own code, which lies in `folders` or above a file, is followed.
    """
    foreign: set[str] = set()
    to_read = list(files)
    seen = set(to_read)
    while to_read:
        file = to_read.pop()
        above = (each for each in file.parents if any(map(each.is_relative_to, folders)))
        roots = [*folders, *filter(_is_a_root, above)]
        for level, name in _read_imports(file):
            top = name.partition(".")[0]
            if not level and top in sys.stdlib_module_names:
                continue
            homes = [file.parents[level - 1]] if level else roots
            if home := next((each for each in homes if _holds(each, top)), None):
                to_read += (new := set(_files_run_by_import(home, name)) - seen)
                seen |= new
            elif not level:
                foreign.add(top)
    return foreign


def _read_imports(file: Path) -> Iterator[tuple[int, str]]:
    """Yield the leading dots and the name of each import that is outside any block."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            statements = ast.parse(file.read_bytes()).body
    except (SyntaxError, ValueError, OSError):
        return  # pytest will say what is wrong with it
    for statement in statements:
        if isinstance(statement, ast.Import):
            yield from ((0, alias.name) for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom) and statement.level <= len(file.parents):
            for alias in statement.names:
                yield statement.level, ".".join(filter(None, [statement.module, alias.name]))
        elif isinstance(statement, (ast.Expr, ast.Assign)) and "importorskip" in ast.dump(
            statement
        ):
            return  # the rest of the file is optional


def _is_a_root(folder: Path) -> bool:
    """Return whether pytest may put a folder on the import path."""
    return not (folder / "__init__.py").is_file()


def _holds(folder: Path, module: str) -> bool:
    return (folder / f"{module}.py").is_file() or any((folder / module).glob("*.py"))


def _files_run_by_import(folder: Path, name: str) -> Iterator[Path]:
    for part in name.split("."):
        folder /= part
        yield from filter(Path.is_file, [folder / "__init__.py", folder.with_suffix(".py")])
