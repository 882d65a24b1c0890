"""Keep the support table and its badge on a branch, where a README can link to them."""

from __future__ import annotations

from compileci.common import console, files
from compileci.common.errors import SetupError
from compileci.github.bot import Bot
from compileci.github.history_ref import RemoteFolder
from compileci.render.support import FORMATS
from compileci.triage import support

BRANCH = "compileci-support"
#: The format of each file. GitHub shows a README on the branch's own page.
_FILES = {
    "README.md": "markdown",
    "support.rst": "rst",
    "support.json": "json",
    "badge.svg": "badge",
}


def publish(bot: Bot) -> None:
    """Write the table of trunk's history to the branch. A refused push is only a warning."""
    remote = bot.remote
    branch = RemoteFolder(remote.url, remote.token, bot.scratch / "support", f"refs/heads/{BRANCH}")

    def write() -> None:
        remote.fetch()  # after the branch, so that no job replaces a table by an older one
        table, _ = support.make_table(support.runs_in_history(remote.history))
        for name, form in _FILES.items() if table.subjects else ():
            files.replace(branch.folder / name, FORMATS[form](table, remote.url).encode())

    try:
        if branch.rewrite(write, "Update the support table"):
            console.say(f"support table: {remote.url}/tree/{BRANCH}")
    except SetupError as error:
        console.say(f"warning: the support table was not published: {error}")
