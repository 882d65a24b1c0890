"""Load matrix.yaml, or do without it in a project that has not adopted compileci."""

from __future__ import annotations

import argparse
import importlib.util
import os
import shutil
import sys
from pathlib import Path

from compileci.adoption import scaffold
from compileci.adoption.survey import survey_repository
from compileci.common import console
from compileci.common.errors import UsageError
from compileci.matrix import load

_NAME = "matrix.yaml"


def load_or_guess(arguments: argparse.Namespace) -> load.Matrix:
    """Return the matrix that the arguments name, or else one of `init`'s guesses.

    A guessed matrix runs in the active environment as it is, unless the arguments choose a build.
    `arguments` are changed to say so.
    """
    root = Path.cwd()
    if arguments.matrix != Path(_NAME) or vars(arguments).get("plan") or _has_adopted(root):
        return load.load(arguments.matrix)
    is_in_place = "torch" in arguments and not arguments.torch
    try:
        found = survey_repository(
            root, arguments.package, with_torch=False, installs=not is_in_place
        )
        if not (found.tests or arguments.suite):
            raise UsageError("no tests were found; pass --suite PATH")
    except UsageError as error:
        is_below = any((each / ".git").exists() for each in root.parents)
        hint = ". If this is a folder of the project, run this at its top" * is_below
        raise UsageError(f"there is no {_NAME} here, and {error}{hint}") from None
    found.tests = found.tests or [str(arguments.suite)]
    if is_in_place:
        arguments.python, arguments.no_install = arguments.python or _find_active_python(), True
        found.project = None
        console.say(f"no {_NAME}: compiling {found.package}.* with {arguments.python}")
    return load.parse(root / _NAME, scaffold.matrix_for_a_trial(found))


def _has_adopted(folder: Path) -> bool:
    """Return whether the user means a real matrix, which is misnamed or further up."""
    for each in (folder, *folder.parents):
        if any(os.path.lexists(each / name) for name in (_NAME, "matrix.yml")):
            return True
        if (each / ".git").exists():
            break
    return False


def _find_active_python() -> str:
    """Return the activated virtual environment, or compileci's own if that has torch."""
    if activated := os.environ.get("VIRTUAL_ENV"):
        return activated
    on_path = shutil.which("python") or shutil.which("python3")
    return on_path if on_path and not importlib.util.find_spec("torch") else sys.executable
