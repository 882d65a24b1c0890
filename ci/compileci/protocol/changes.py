"""Say which code a change has touched. Under a time limit, that sets the order of work."""

from __future__ import annotations

from typing import NamedTuple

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
