"""`compileci comment`: write a pull request's comment, or record a run of trunk, on GitHub."""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path
from typing import Any
from urllib.parse import quote

from compileci.cli import output
from compileci.common import console
from compileci.common.errors import Exit, UsageError
from compileci.github import actions, support_branch, trunk
from compileci.github.bot import WORKFLOW, Bot
from compileci.github.client import Client
from compileci.github.history_ref import RemoteHistory
from compileci.github.posts import DEFAULT_AUTHOR


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Without --pr it acts on the event that started the job. "
        "It needs GITHUB_TOKEN, GITHUB_REPOSITORY and GITHUB_SERVER_URL."
    )
    add = parser.add_argument
    add("--pr", type=int, metavar="NUMBER", help="write this pull request's comment anew")
    add("--trunk", action="store_true", help="record trunk's run, and update the nightly's issue")
    add("--no-support", action="store_true", help="with --trunk, publish no support table")
    add("--author", default=DEFAULT_AUTHOR, help=f"the token's login; default: {DEFAULT_AUTHOR}")
    add(
        "--workflow",
        default=WORKFLOW,
        metavar="FILE",
        help=f"that runs the cells; default: {WORKFLOW}",
    )
    add("--dry-run", action="store_true", help="print what would be sent, and change nothing")


def execute(arguments: argparse.Namespace) -> Exit:
    client = Client.from_environment()
    with tempfile.TemporaryDirectory() as scratch:
        remote = RemoteHistory.from_environment(Path(scratch, "history"))
        bot = Bot(
            client,
            remote,
            Path(scratch),
            arguments.author,
            _print_request if arguments.dry_run else None,
            arguments.workflow,
        )
        event, run = {} if arguments.pr else actions.event_payload(), None
        if number := arguments.pr or (event.get("inputs") or {}).get("pull_request"):
            pulls = [client.get(f"/pulls/{quote(str(number), safe='')}")]
        else:
            if "workflow_run" not in event:
                raise UsageError("this job was not started by workflow_run; pass --pr NUMBER")
            run = event["workflow_run"]
            if arguments.trunk:
                if not trunk.is_trunk(run, event["repository"]["default_branch"]):
                    raise UsageError(
                        "only a push or a scheduled run of the default branch is trunk"
                    )
                trunk.publish(bot, run)
                if not (arguments.no_support or arguments.dry_run):
                    support_branch.publish(bot)
                return Exit.OK
            pulls = list(bot.pull_requests(run))
        for pull in pulls:
            outcome = bot.refresh(pull, run, force=bool(number))
            remark = " (dry run)" if arguments.dry_run else ""
            console.say(f"pull request {pull['number']}: {outcome}{remark}")
        if not pulls:
            console.say("no open pull request has this branch as its head")
    return Exit.OK


def _print_request(method: str, path: str, fields: dict[str, Any]) -> None:
    others = "".join(f"{key}: {value}\n" for key, value in fields.items() if key != "body")
    output.emit(console.inert(f"{method} {path}\n{others}\n{fields['body']}"))
