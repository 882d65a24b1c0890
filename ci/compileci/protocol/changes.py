"""Say which code a change has touched. Under a time limit, that sets the order of work."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Collection
from typing import NamedTuple

#: The functions that make an object, and that so run in no call of a subject.
CONSTRUCTORS = ("__init__", "__new__", "__post_init__")
#: By a file's real path, the pieces of it that have changed.
Changes = dict[str, list["Piece"]]


class Piece(NamedTuple):
    """The lines of a changed function or statement, of the class around one, or of a file."""

    first: int
    last: int
    #: The line and the name of the changed function. A whole file has neither.
    definition: int = 0
    name: str = ""
    #: Whether these lines count as changed, or only as near a change.
    is_exact: bool = True
    #: Whether other code can use it by its name: a module's function, constant or import.
    is_global: bool = False


def digest_function_name(file_name: str, qualified_name: str) -> str:
    """Return what a test's counts call a function that has been traced."""
    text = ascii((file_name, qualified_name))
    return hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest()[:6]


def find_changed_file(files: Collection[str], name: str) -> str | None:
    """Return the one of these files that some code comes from, also through an installed copy."""
    _, is_installed, inside = name.rpartition("-packages/")
    if is_installed:
        return next((file for file in files if file.endswith(f"/{inside}")), None)
    return real if (real := os.path.realpath(name)) in files else None
