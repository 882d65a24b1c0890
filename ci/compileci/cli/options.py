"""Options and output that several commands share."""

from __future__ import annotations

import argparse
import math
import sys
from pathlib import Path

from compileci.matrix.schema import MAX_SHARDS


def add_matrix(parser: argparse.ArgumentParser) -> None:
    """--matrix FILE."""
    parser.add_argument(
        "--matrix",
        type=Path,
        default=Path("matrix.yaml"),
        metavar="FILE",
        help="default: matrix.yaml",
    )


def add_history(parser: argparse.ArgumentParser, purpose: str, *, required: bool = False) -> None:
    """--history DIR."""
    parser.add_argument("--history", type=Path, metavar="DIR", required=required, help=purpose)


def add_build(parser: argparse.ArgumentParser) -> None:
    """The options that choose a build."""
    parser.add_argument(
        "--torch",
        metavar="LABEL|VERSION|WHEEL",
        help="another torch: a label, a version, a nightly's date, or a wheel's path or URL",
    )
    parser.add_argument(
        "--with",
        dest="pins",
        type=_pin,
        action="append",
        default=[],
        metavar="NAME==VERSION",
        help="an exact version of a companion package",
    )
    parser.add_argument(
        "--no-fallback", action="store_true", help="fail if the nightly index cannot be reached"
    )


def positive(text: str) -> float:
    """A number above 0."""
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"expected a number above 0, not {text}")
    return float(text)


def small_count(text: str) -> int:
    """A count from 1 to MAX_SHARDS."""
    if not (text.strip().isdecimal() and 1 <= int(text) <= MAX_SHARDS):
        raise argparse.ArgumentTypeError(f"expected a count from 1 to {MAX_SHARDS}, not '{text}'")
    return int(text)


def _pin(text: str) -> tuple[str, str]:
    name, _, version = text.partition("==")
    if not name or name == "torch" or not version[:1].isdigit():
        raise argparse.ArgumentTypeError(
            f"expected something like torchvision==0.29.2, not '{text}'"
        )
    return name, version


def emit(text: str) -> None:
    """Write a result to stdout, in UTF-8 whatever the locale."""
    sys.stdout.flush()
    sys.stdout.buffer.write(text.encode())
    sys.stdout.buffer.flush()
