"""The files and commands through which a step talks to GitHub Actions."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from compileci.common import files
from compileci.common.console import count, printable
from compileci.github.client import variable
from compileci.render import outline
from compileci.triage.model import Judgement

#: GitHub shows no more errors of one step.
_MAX_ANNOTATIONS = 10


def event() -> dict[str, Any]:
    """The payload of what started the workflow."""
    payload: dict[str, Any] = json.loads(Path(variable("GITHUB_EVENT_PATH")).read_bytes())
    return payload


def time_of_the_cron() -> int:
    """Seconds after midnight, for a daily schedule. A late start or a rerun belongs to its day."""
    cron = event().get("schedule") if os.environ.get("GITHUB_EVENT_PATH") else None
    fields = re.match(r"(\d+) +(\d+) ", cron or "")
    return int(fields[2]) * 3600 + int(fields[1]) * 60 if fields else 0


def set_output(name: str, value: object) -> None:
    """Give later steps a value. Text must be one line; anything else is written as JSON."""
    _append("GITHUB_OUTPUT", f"{name}={value if isinstance(value, str) else json.dumps(value)}\n")


def add_summary(markdown: str) -> None:
    """Add to the job's summary."""
    _append("GITHUB_STEP_SUMMARY", markdown)


def error_commands(judgement: Judgement) -> str:
    """An annotation for each cause or problem that blocks."""
    return "".join(islice(_errors(judgement), _MAX_ANNOTATIONS))


def _errors(judgement: Judgement) -> Iterator[str]:
    for section in outline.sections(judgement):
        for group in section.groups if section.urgent else ():
            first = group.first
            where = f"{count(len(group.tests), 'test')} in {count(len(group.cells), 'cell')}"
            place = f" at {group.places[0]}" if group.places else ""
            message = f"{first.cause}{place}\n{where}, such as {first.nodeid}\n{first.evidence}"
            message = f"{message[:1500]}\n{section.advice}"
            yield _error(message, file=first.nodeid.partition("::")[0], title=section.heading)
    for obstacle, cells in outline.obstacles(judgement):
        if obstacle.blocks:
            lines = [obstacle.message, ", ".join(cells), obstacle.remedy]
            yield _error("\n".join(filter(None, lines)), title="INCOMPLETE")


def _error(message: str, **properties: str) -> str:
    listed = (
        f"{k}={_escape(v).replace(':', '%3A').replace(',', '%2C')}" for k, v in properties.items()
    )
    return f"::error {','.join(listed)}::{_escape(message[:2000])}\n"


def _escape(text: str) -> str:
    return printable(text).replace("%", "%25").replace("\n", "%0A")


def _append(name: str, text: str) -> None:
    files.append(Path(variable(name)), text.encode())
