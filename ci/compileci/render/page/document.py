"""Put the data, the style and the script into one file."""

from __future__ import annotations

import base64
import hashlib
import html
import json
from collections.abc import Iterable
from pathlib import Path
from string import Template

from compileci.render import outline
from compileci.render.page.content import content
from compileci.results.folding import CellRun, Run
from compileci.triage.model import Judgement

_SCRIPTS = ("data.js", "parts.js", "view.js", "grid.js", "sections.js", "plot.js", "main.js")


def page(judgement: Judgement, run: Run, earlier: Iterable[CellRun] = ()) -> str:
    """`earlier` are the runs to plot beside this one."""
    data = content(judgement, run, earlier)
    style, script = _asset("page.css"), "\n".join(['"use strict";', *map(_asset, _SCRIPTS)])
    _, answer, counts = outline.title_parts(judgement)  # a reader may have no font for the sign
    return Template(_asset("page.html")).substitute(
        answer=html.escape(answer),
        counts=html.escape(counts),
        conclusion=judgement.conclusion,
        # Whatever a test has printed, no script but this one can run, and nothing is fetched.
        policy=f"default-src 'none'; style-src '{_hash(style)}'; script-src '{_hash(script)}'",
        style=style,
        script=script,
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )


def _asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text("utf-8")


def _hash(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"
