"""`compileci repro`: write a standalone script for a failure, and draft the upstream issue."""

from __future__ import annotations

import argparse
import functools
import shlex
import tempfile
from pathlib import Path

from compileci.cli import one_test, options, output
from compileci.common import console, files
from compileci.common.errors import Exit, UsageError
from compileci.pipeline import output_folder
from compileci.pipeline.request import Request, ShardSpec
from compileci.tools.culprit import formatting
from compileci.tools.culprit.repro import reproduce
from compileci.upstream.bench import SUFFIXES


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The draft includes what bisect and blame have found. Nothing is posted."
    one_test.configure(parser)
    one_test.add_against(parser)
    add = parser.add_argument
    add(
        "--out",
        type=Path,
        default=Path("compileci-repro"),
        metavar="DIR",
        help="for repro.*, torch_alone.* and issue.md; default: compileci-repro",
    )
    add("--force", action="store_true", help="replace those files if they are there")
    add(
        "--reduce",
        type=options.positive_number,
        default=120,
        metavar="SECONDS",
        help="the time for making the script smaller; default: 120",
    )


def execute(arguments: argparse.Namespace) -> Exit:
    _, _, draft, ours = _list_files(arguments.out)
    if not arguments.force and (existing := next(filter(Path.exists, [draft, *ours]), None)):
        raise UsageError(f"{existing} is there already; pass --force, or another --out")
    return one_test.ask(arguments, functools.partial(_reproduce, arguments))


def _list_files(out: Path) -> tuple[Path, Path, Path, list[Path]]:
    """Return the script, the one with torch alone, the draft, and all files of both scripts."""
    script, alone, draft = (out / name for name in ("repro.py", "torch_alone.py", "issue.md"))
    return script, alone, draft, [each.with_suffix(s) for each in (script, alone) for s in SUFFIXES]


def _reproduce(arguments: argparse.Namespace, request: Request, spec: ShardSpec) -> Exit:
    script, alone, draft, ours = _list_files(arguments.out)
    with tempfile.TemporaryDirectory() as scratch:
        found = reproduce(request, spec, arguments.invocation.stop, arguments.reduce, Path(scratch))
        for line in formatting.format_origin(found):
            console.say(line)
        output_folder.create(arguments.out)
        # A draft quotes its script, which tells an earlier run's files from the user's own.
        quoted = draft.read_bytes() if draft.is_file() else b""
        if any(each.is_file() and each.read_bytes() in quoted for each in (script, alone)):
            for each in ours:
                each.unlink(missing_ok=True)
        best = found.script and found.script.copy_to(script)
        if found.examination and found.examination.torch_alone:
            best = found.examination.torch_alone.copy_to(alone)
    rerun = ["compileci", "run", spec.cell.name, "--torch", found.build.torch.partition("+")[0]]
    rerun += ["--suite", str(suite)] if (suite := request.project.other_suite) else []
    command = shlex.join([*rerun, "--", found.test])
    text = formatting.draft_issue(found, best, spec.cell.config.name, command)
    files.replace(draft, text.encode())
    if best is None:
        console.say(f"no script could be written: {found.remark}. {draft} names the test instead.")
        return Exit.INCOMPLETE
    if (data := script.with_suffix(".pt")).exists():
        console.say(f"the script loads {data}, which must stay beside it")
    output.emit(script.read_text("utf-8"))
    console.say(
        f"confirmed: it fails on {found.build} ({found.remark})\nwrote {script} and {draft}"
    )
    if best.path == alone:
        console.say(f"{alone} shows the fault with torch alone, and the draft has that")
    return Exit.OK
