"""`compileci init`."""

from __future__ import annotations

import argparse
import shlex
from pathlib import Path

from compileci.adoption import scaffold
from compileci.adoption.origin import origin
from compileci.adoption.survey import survey
from compileci.builds.environments import THIS_PYTHON
from compileci.cli import options
from compileci.common import console
from compileci.common.errors import Exit, UsageError
from compileci.project.git import Checkout

_FIRST_CELL = "compile-inductor-dynamic"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "A file that exists is never changed."
    add = parser.add_argument
    add(
        "folder",
        nargs="?",
        type=Path,
        default=Path(),
        metavar="DIR",
        help="the repository's root; default: here",
    )
    add(
        "--suite",
        choices=["starter", "torchvision"],
        default="starter",
        help="the library's own tests and two examples (default), or the whole kernel suite",
    )
    add("--package", metavar="NAME", help="the library's import name, if it cannot be guessed")
    add(
        "--from",
        dest="source",
        metavar="WHEEL|URL",
        help="where the workflows get compileci; default: where this copy came from",
    )


def execute(arguments: argparse.Namespace) -> Exit:
    root = arguments.folder.resolve()
    if not root.is_dir():
        raise UsageError(f"{arguments.folder} is not a folder")
    checkout, source = Checkout.around(root), origin(arguments.source)
    found = survey(root, arguments.package) if arguments.suite == "starter" else None
    noxfile = scaffold.noxfile_for(root)
    offered = scaffold.starter(found) if found else scaffold.torchvision()
    offered |= scaffold.automation(
        source,
        noxfile,
        checkout.default_branch() if checkout else "main",
        found.python if found else THIS_PYTHON,
    )
    for name, content in offered.items():
        console.say(f"{'wrote' if _create(root / name, content) else 'kept your own'} {name}")
    notes = {
        "The workflows work only at the top of a repository.": checkout and checkout.top != root,
        "The workflows install compileci from a file: URL, which a runner cannot reach; write "
        "them again with --from.": "+file:" in source.requirement,
        f"To have the sessions in your own noxfile.py, copy the lines of {noxfile}.": "/"
        in noxfile,
        "No tests were found. A run is incomplete until a test in "
        f"{scaffold.STARTER} calls the library.": found and not found.tests,
    }
    for note in (note for note, applies in notes.items() if applies):
        console.say(note)
    command = f"compileci run {_FIRST_CELL}" if "/" in noxfile else f"nox -s {_FIRST_CELL}"
    there = "" if root == Path.cwd() else f"cd {shlex.quote(str(arguments.folder))} && "
    options.emit(f"\nNext:\n    {there}{command}\n")
    return Exit.OK


def _create(path: Path, content: bytes) -> bool:
    if path.exists() or path.is_symlink():
        return False
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("xb") as file:
        file.write(content)
    return True
