"""Say which code a change has touched. Under a time limit, that sets the order of work."""

from __future__ import annotations

from typing import NamedTuple

#: By a file's real path, the pieces of it that have changed.
Changes = dict[str, list["Piece"]]


class Piece(NamedTuple):
    """A function that has changed, with its decorators, or the code around it."""

    first: int
    last: int
    #: The line of the changed function's `def`. 0 stands for imports, constants and the like.
    definition: int = 0
    #: Whether this is the function itself, and not its class or its whole file.
    is_exact: bool = True
