"""`compileci clean`: show the caches, and free them."""

from __future__ import annotations

import argparse
import time

from compileci.cli import output
from compileci.common import cache
from compileci.common.errors import Exit


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It frees the compile caches. What a running session uses is always kept."
    parser.add_argument("--all", action="store_true", help="free the environments too")
    parser.add_argument("--dry-run", action="store_true", help="only show what there is")


def execute(arguments: argparse.Namespace) -> Exit:
    output.emit(f"{cache.root()}\n")
    freed = 0
    for kind in cache.SIZE_LIMITS:
        output.emit(f"{kind} (cap {cache.size_limit(kind) / 1e9:g} GB)\n")
        for entry in cache.list_entries(kind):
            size, used = entry.size(), time.strftime("%Y-%m-%d", time.localtime(entry.last_used()))
            outcome = "kept"
            if not arguments.dry_run and (arguments.all or kind == "compiled"):
                outcome = "freed" if entry.remove() else "in use"
            freed += size if outcome == "freed" else 0
            output.emit(f"  {size / 1e6:8,.0f} MB  last used {used}  {outcome:6}  {entry.name}\n")
    output.emit(f"freed {freed / 1e6:,.0f} MB\n")
    if arguments.all:
        output.emit("uv keeps its own copy of each wheel: `uv cache clean` frees those\n")
    return Exit.OK
