"""`compileci repro`: write a standalone script for a failure, and draft the upstream issue."""

from __future__ import annotations

import argparse
import shlex
from pathlib import Path

from compileci.cli import one_test, options, output
from compileci.common import console, files
from compileci.common.errors import Exit, UsageError
from compileci.pipeline import output_folder
from compileci.tools.culprit import formatting
from compileci.tools.culprit.repro import reproduce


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
        help="for repro.py and issue.md; default: compileci-repro",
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
    script, draft = arguments.out / "repro.py", arguments.out / "issue.md"
    data = script.with_suffix(".pt")
    if not arguments.force and (existing := next(filter(Path.exists, [script, draft, data]), None)):
        raise UsageError(f"{existing} is there already; pass --force, or another --out")
    request, spec = one_test.request_and_spec_for(arguments)
    found = reproduce(request, spec, arguments.invocation.stop, arguments.reduce)
    for line in formatting.format_origin(found):
        console.say(line)
    rerun = ["compileci", "run", spec.cell.name, "--torch", found.build.torch.partition("+")[0]]
    rerun += ["--suite", str(suite)] if (suite := request.project.other_suite) else []
    command = shlex.join([*rerun, "--", found.test])
    # A draft quotes its script, which tells an earlier run's files from the user's own.
    is_earlier_draft = (
        script.is_file() and draft.is_file() and script.read_bytes() in draft.read_bytes()
    )
    output_folder.create(arguments.out)
    files.replace(draft, formatting.draft_issue(found, spec.cell.config.name, command).encode())
    if is_earlier_draft:
        data.unlink(missing_ok=True)
    if found.script is None:
        if is_earlier_draft:  # the script of an earlier draft, which would pass for this one's
            script.unlink()
        console.say(f"no script could be written: {found.remark}. {draft} names the test instead.")
        return Exit.INCOMPLETE
    files.replace(script, found.script.encode())
    if found.data:
        files.replace(data, found.data)
        console.say(f"the script loads {data}, which must stay beside it")
    output.emit(found.script)
    console.say(
        f"confirmed: it fails on {found.build} ({found.remark})\nwrote {script} and {draft}"
    )
    return Exit.OK
