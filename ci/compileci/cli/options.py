"""Define the options that several commands share."""

from __future__ import annotations

import argparse
import math
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from compileci.common.errors import UsageError
from compileci.matrix.cells import Cell
from compileci.matrix.load import Matrix
from compileci.matrix.schema import MAX_SHARDS


def add_matrix(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--matrix",
        type=Path,
        default=Path("matrix.yaml"),
        metavar="FILE",
        help="what runs where; default: matrix.yaml",
    )


def add_package(parser: argparse.ArgumentParser) -> None:
    text = "the library's import name, if there is no matrix.yaml and it cannot be guessed"
    parser.add_argument("--package", metavar="NAME", help=text)


def add_history(parser: argparse.ArgumentParser, purpose: str, *, required: bool = False) -> None:
    parser.add_argument("--history", type=Path, metavar="DIR", required=required, help=purpose)


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def add_workers(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--workers",
        type=small_count,
        metavar="N",
        help="the processes that run tests; default: as cores and memory allow",
    )


def add_build(parser: argparse.ArgumentParser) -> None:
    """Add the options that choose a build of torch."""
    parser.add_argument(
        "--torch",
        metavar="LABEL|VERSION|WHEEL",
        help="another torch: a label, a version, a nightly's date, or a wheel's path or URL",
    )
    parser.add_argument(
        "--with",
        dest="pins",
        type=_parse_pin,
        action="append",
        default=[],
        metavar="NAME==VERSION",
        help="an exact version of a companion package",
    )
    parser.add_argument(
        "--no-fallback", action="store_true", help="fail if the nightly index cannot be reached"
    )


def add_python(parser: argparse.ArgumentParser) -> None:
    """Add the options that run the tests in an environment of the user's."""
    add = parser.add_argument
    add("--python", metavar="PATH", help="run in this existing environment, and leave it unchanged")
    add("--no-install", action="store_true", help="the environment has the project already")


def build_fields(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the options of `add_build` and `add_python`, as fields of a Request."""
    if (arguments.torch or arguments.pins) and (arguments.python or vars(arguments).get("plan")):
        raise UsageError("--torch and --with choose a build, which --python or --plan has done")
    return {
        "torch": arguments.torch,
        "pins": dict(arguments.pins),
        "fallback": not arguments.no_fallback,
        "python": _find_interpreter(arguments.python) if arguments.python else None,
        "install": not arguments.no_install,
    }


def one_cell(matrix: Matrix, name: str | None) -> Cell:
    """Return the cell that --cell names, or else the first that pull requests run."""
    cells = matrix.select([name]) if name else [matrix.first_cell]
    if len(cells) > 1:
        raise UsageError(f"--cell: '{name}' matches {len(cells)} cells; name one")
    return cells[0]


def seed(text: str) -> int:
    """Parse a seed, for argparse."""
    if not (text.strip().isdecimal() and int(text) < 2**40):
        raise argparse.ArgumentTypeError(f"expected a whole number below 2**40, not '{text}'")
    return int(text)


def positive_number(text: str) -> float:
    """Parse a finite number above 0, for argparse."""
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"expected a number above 0, not {text}")
    return float(text)


def small_count(text: str) -> int:
    """Parse a count from 1 to MAX_SHARDS, for argparse."""
    if not (text.strip().isdecimal() and 1 <= int(text) <= MAX_SHARDS):
        raise argparse.ArgumentTypeError(f"expected a count from 1 to {MAX_SHARDS}, not '{text}'")
    return int(text)


def minutes(text: str) -> float:
    """Parse a finite number from 0 up, for argparse."""
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"expected a number from 0 up, not {text}")


def shard(text: str) -> tuple[int, int]:
    """Parse `I/N`, for argparse."""
    index, slash, total = text.partition("/")
    if not slash or small_count(index) > small_count(total):
        raise argparse.ArgumentTypeError(f"expected I/N with I from 1 to N, not '{text}'")
    return int(index), int(total)


def _parse_pin(text: str) -> tuple[str, str]:
    name, _, version = text.partition("==")
    if not name or name == "torch" or not version[:1].isdigit():
        raise argparse.ArgumentTypeError(
            f"expected something like torchvision==0.29.2, not '{text}'"
        )
    return name, version


def _find_interpreter(given: str) -> Path:
    """Return the interpreter for a command, a path or an environment's folder.

    Symbolic links are kept, since a virtual environment is found through them.
    """
    path = Path(given).expanduser()
    found = shutil.which(path / "bin" / "python" if path.is_dir() else given)
    if found is None:
        raise UsageError(f"--python: {given} is not an interpreter or an environment's folder")
    return Path(found).absolute()
