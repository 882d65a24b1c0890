"""Replace the files that an earlier `init` has written, and never a user's edits."""

from __future__ import annotations

import difflib
from dataclasses import dataclass, field
from pathlib import Path

from compileci.adoption import workflows
from compileci.adoption.install_source import VENDORED


@dataclass
class Upgrade:
    """How a repository's workflows differ from the offered ones. Each dict has diffs by path."""

    outdated: dict[str, str] = field(default_factory=dict)
    #: The workflows that are outdated, and that somebody has edited.
    edited: dict[str, str] = field(default_factory=dict)
    #: The wheels that only outdated workflows install.
    unused_wheels: set[Path] = field(default_factory=set)

    @classmethod
    def find(cls, root: Path, offered: dict[str, bytes]) -> Upgrade:
        """Compare the workflows. An edited one counts only if `init` now has another to offer."""
        upgrade = cls()
        for name, content in offered.items():
            if not (root / name).is_file():
                continue
            old, new = workflows.read_workflow(root / name), content.decode()
            if workflows.read_stamp(old) == workflows.read_stamp(new):
                continue
            lines = difflib.unified_diff(
                old.splitlines(), new.splitlines(), name, name, lineterm=""
            )
            kind = upgrade.outdated if workflows.is_unedited(old, new) else upgrade.edited
            kind[name] = "\n".join(lines)
            wheels = (root / VENDORED).glob("compileci-*.whl")
            upgrade.unused_wheels |= {w for w in wheels if w.name in old and w.name not in new}
        return upgrade
