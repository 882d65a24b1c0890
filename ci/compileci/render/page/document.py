"""Put the page's data, style and scripts into one HTML file."""

from __future__ import annotations

import base64
import hashlib
import html
import json
from collections.abc import Iterable
from pathlib import Path
from string import Template

from compileci.render import outline
from compileci.render.page.content import page_data
from compileci.results.cell_run import RunFacts
from compileci.results.folding import Run
from compileci.triage.model import Judgement

_SCRIPTS = ("data", "parts", "signs", "view", "grid", "sections", "plot", "main")


def page(judgement: Judgement, run: Run, earlier: Iterable[RunFacts] = ()) -> str:
    """Render the results page as HTML. `earlier` has the runs to plot beside this one."""
    data = page_data(judgement, run, earlier)
    style, script = (
        _read_asset("page.css"),
        "\n".join(['"use strict";', *(_read_asset(f"{name}.js") for name in _SCRIPTS)]),
    )
    _, answer, counts = outline.title_parts(judgement)  # a reader may have no font for the sign
    style_hash, script_hash = _policy_hash(style), _policy_hash(script)
    return Template(_read_asset("page.html")).substitute(
        answer=html.escape(answer),
        counts=html.escape(counts),
        conclusion=judgement.conclusion,
        # Whatever a test has printed, no script but this one can run, and nothing is fetched.
        policy=f"default-src 'none'; style-src '{style_hash}'; script-src '{script_hash}'",
        style=style,
        script=script,
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )


def _read_asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text("utf-8")


def _policy_hash(text: str) -> str:
    """Return the hash by which a Content Security Policy allows an inline style or script."""
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"
