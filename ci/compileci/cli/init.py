"""`compileci init`: set up a repository."""

from __future__ import annotations

import argparse
import shlex
from pathlib import Path

from compileci.adoption.install_source import find_install_source
from compileci.adoption.set_up import SetUp
from compileci.cli import options, output
from compileci.common import console
from compileci.common.errors import Exit, SetupError, UsageError
from compileci.matrix import load


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Run again, it upgrades its workflows and wheel, unless you have edited them."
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
        choices=["existing", "starter", "torchvision"],
        default="existing",
        help="the library's own tests (default), those and two examples, or the whole kernel suite",
    )
    options.add_package(parser)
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
    source = find_install_source(arguments.source)
    set_up = SetUp.prepare(root, source, arguments.package, arguments.suite)
    set_up.write()
    for remark in set_up.remarks:
        console.say(remark)
    if obstacles := list(set_up.find_obstacles()):
        raise SetupError("the set-up cannot work yet:\n" + "\n".join(f"- {o}" for o in obstacles))
    matrix = load.load(root / "matrix.yaml")
    cell = matrix.first_cell.name
    has_sessions = set_up.destinations.noxfile == "noxfile.py"
    command = f"nox -s {cell}" if has_sessions else f"compileci run {cell}"
    if (minutes := matrix.minutes_for("pull_request", None)) is not None:
        command = f"compileci run {cell} --minutes {minutes:g}"
    change_folder = "" if root == Path.cwd() else f"cd {shlex.quote(str(arguments.folder))} && "
    console.say(
        "If the first run is red, `compileci accept --reason TEXT` lists its failures as known."
    )
    output.emit(f"\nNext:\n    {change_folder}{command}\n")
    return Exit.OK
