"""Talk to GitHub Actions from within a step, through its files and workflow commands."""

from __future__ import annotations

import json
import os
import re
import secrets
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from compileci.common import files
from compileci.common.console import count, printable
from compileci.github.client import require_variable
from compileci.render import explanation, outline
from compileci.render.groups import FindingGroup
from compileci.triage.model import Judgement

#: GitHub shows at most this many errors for one step.
_MAX_ANNOTATIONS = 10
_PLACE = re.compile(r"(?P<file>.+):(?P<line>\d+)(?: in |$)")


def event_payload() -> dict[str, Any]:
    """Return the payload of the event that started the workflow."""
    payload: dict[str, Any] = json.loads(Path(require_variable("GITHUB_EVENT_PATH")).read_bytes())
    return payload


def cron_time_of_day() -> int:
    """Return the seconds after midnight at which a daily schedule fires, or 0 without one.

    With this, a run that starts late or is rerun still belongs to its own day.
    """
    cron = event_payload().get("schedule") if os.environ.get("GITHUB_EVENT_PATH") else None
    fields = re.match(r"(\d+) +(\d+) ", cron or "")
    return int(fields[2]) * 3600 + int(fields[1]) * 60 if fields else 0


def set_output(name: str, value: object) -> None:
    """Set an output of this step. What is no string is written as JSON."""
    text, end = value if isinstance(value, str) else json.dumps(value), secrets.token_hex()
    _append_to_file_of("GITHUB_OUTPUT", f"{name}<<{end}\n{text}\n{end}\n")


def add_summary(markdown: str) -> None:
    """Append Markdown to the job's summary."""
    _append_to_file_of("GITHUB_STEP_SUMMARY", markdown)


def error_commands(judgement: Judgement) -> str:
    """Return an `::error` workflow command for each cause or problem that blocks."""
    return "".join(islice(_annotations(judgement), _MAX_ANNOTATIONS))


def _annotations(judgement: Judgement) -> Iterator[str]:
    for section in outline.sections(judgement):
        for group in section.groups if section.urgent else ():
            first = group.first
            where = f"{count(len(group.tests), 'test')} in {count(len(group.cells), 'cell')}"
            place = f" at {group.places[0]}" if group.places else ""
            told = explanation.explain(judgement, group)
            message = f"{first.cause}{place}\n{where}, such as {first.nodeid}\n{first.evidence}"
            headline = told.headline() if told.meaning else ""
            parts = [headline, message[:1200], told.remedy, section.advice]
            message = "\n".join(filter(None, parts))
            yield _error_command(message, **_line_to_mark(group), title=section.heading)
    for obstacle, cells in outline.obstacles(judgement):
        if obstacle.blocks:
            lines = [obstacle.message, ", ".join(cells), obstacle.remedy]
            yield _error_command("\n".join(filter(None, lines)), title="INCOMPLETE")


def _line_to_mark(group: FindingGroup) -> dict[str, str]:
    """Return a fault's first place in the repository, or else the file of its first test."""
    for place in filter(None, map(_PLACE.match, group.places)):
        if not place["file"].startswith(("/", "..")) and os.path.isfile(place["file"]):  # noqa: PTH113
            return place.groupdict()
    return {"file": group.first.nodeid.partition("::")[0]}


def _error_command(message: str, **properties: str) -> str:
    listed = (
        f"{k}={_escape(v).replace(':', '%3A').replace(',', '%2C')}" for k, v in properties.items()
    )
    return f"::error {','.join(listed)}::{_escape(message[:2000])}\n"


def _escape(text: str) -> str:
    return printable(text).replace("%", "%25").replace("\n", "%0A")


def _append_to_file_of(variable_name: str, text: str) -> None:
    files.append(Path(require_variable(variable_name)), text.encode())
