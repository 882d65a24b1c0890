"""Put untrusted text into GitHub's Markdown so that it stays text.

Escapes do not stop mentions and references, because GitHub links those after rendering. Only
code does. So whatever comes from a report goes through `span` or `block`.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from urllib.parse import quote

from compileci.common.console import printable


def shorten(text: str, limit: int) -> str:
    """Shorten text to `limit` characters by cutting its middle.

    A test's id, for one, says most at its two ends.
    """
    if len(text) <= limit:
        return text
    return f"{text[: limit * 2 // 3]}…{text[len(text) - (limit - 1) // 3 :]}"


def span(text: str, limit: int = 300, *, in_table: bool = False) -> str:
    """Return text as inline code, on one line and shortened to `limit` characters."""
    text = shorten(" ".join(printable(text[: limit * 4]).split()), limit)
    if not text:
        return ""
    if in_table:  # a backslash before the pipe's own would cancel it
        text = re.sub(r"\\(?=\|)", r"\\ ", text).replace("|", r"\|")
    ticks = "`" * (_longest_backtick_run(text) + 1)
    padding = " " if "`" in text else ""
    return f"{ticks}{padding}{text}{padding}{ticks}"


def spans(texts: Sequence[str], limit: int) -> str:
    """Return the first `limit` texts as inline code, and say how many more there are."""
    shown = ", ".join(span(text, 160) for text in texts[:limit])
    return f"{shown} and {len(texts) - limit:,} more" if len(texts) > limit else shown


def block(text: str, lines: int, width: int = 200) -> str:
    """Return the first lines as a fenced block. They are cut first, so the fence always closes."""
    kept = [shorten(line, width) for line in printable(text).strip("\n").splitlines()[:lines]]
    body = "\n".join(kept)
    fence = "`" * max(3, _longest_backtick_run(body) + 1)
    return f"{fence}text\n{body}\n{fence}"


def link(label: str, url: str | None) -> str:
    """Return a link, or "" if the URL is not a plain web address. The label must be our own."""
    if not url or len(url) > 400 or not re.match(r"https?://[\w.-]+(?::\d+)?/", printable(url)):
        return ""
    # A plain link to an issue would leave a backlink there from every pull request.
    url = re.sub(
        r"^https://github\.com/(?=[^/]+/[^/]+/(?:issues|pull)/)",
        "https://redirect.github.com/",
        url,
    )
    return f"[{label}]({quote(printable(url), safe=':/?=%#')})"


def table(columns: Sequence[str], rows: Iterable[Sequence[str]], left: int) -> str:
    """Return a table of cells that are Markdown already.

    The first `left` columns are aligned left, and the others right.
    """
    rule = ["---" if index < left else "--:" for index in range(len(columns))]
    return "\n".join(f"| {' | '.join(row)} |" for row in [columns, rule, *rows])


def _longest_backtick_run(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)
