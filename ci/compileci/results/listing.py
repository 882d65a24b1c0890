"""Find the reports and logs below a folder, and name whatever could not be looked into."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

MAX_FILES = 5000


class Listing(NamedTuple):
    """The files found outside hidden folders, and a message for each unreadable place."""

    paths: list[Path]
    problems: list[str]


def list_files(folder: Path) -> Listing:
    """Return the reports and logs below a folder. A folder that does not exist is empty."""
    found = Listing([], [])
    errors: list[OSError] = []
    for parent, folders, names in os.walk(folder, onerror=errors.append):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        found.paths.extend(Path(parent, n) for n in sorted(names) if n.endswith((".json", ".log")))
        if len(found.paths) > MAX_FILES:
            return Listing([], [f"{folder} has more than {MAX_FILES} files"])
        found.problems.extend(
            f"{link.relative_to(folder)} is a link, and was not read; put the folder in its place"
            for link in (Path(parent, name) for name in [*folders, *names] if name[0] != ".")
            if _may_lead_to_reports(link)
        )
    unread = (error for error in errors if not isinstance(error, FileNotFoundError))
    found.problems.extend(f"{error.filename} cannot be read: {error.strerror}" for error in unread)
    return found


def _may_lead_to_reports(path: Path) -> bool:
    """Return whether a path links to a folder or to nothing. A link to a report is read."""
    is_link = os.path.islink(path)  # noqa: PTH114 - which raises no PermissionError
    return is_link and not os.path.isfile(path) and path.suffix != ".log"  # noqa: PTH113
