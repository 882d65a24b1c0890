"""Adapt compileci's own workflows to a repository, and recognise those that `init` has written."""

from __future__ import annotations

import json
import re
import shlex
from pathlib import Path

from compileci.adoption.destinations import WORKFLOWS, Destinations
from compileci.adoption.scaffold import adapt_shipped_file
from compileci.common import files
from compileci.common.errors import UsageError
from compileci.github.bot import WORKFLOW
from compileci.project.git import Checkout

_INSTALL_STEP = """\
      - &install
        name: Install compileci
        run: python -m venv "$RUNNER_TEMP/compileci" && "$RUNNER_TEMP/compileci/bin/pip" install --quiet --no-compile "$COMPILECI"
        env: {{COMPILECI: {requirement}}}
"""  # noqa: E501
_DEPTH = "${{ github.event_name == 'merge_group' && 101 || 2 }} # a queue has 100 at most"
#: Build plugins that take a project's version from its tags.
_VERSION_FROM_TAGS = re.compile(
    rb"setuptools[-_]scm|hatch[-_]vcs|versioneer|versioningit|dynamic[-_]versioning"
    rb"|git[-_]versioning|source\s*=\s*.scm"
)
_BRANCH = re.compile(r'branches: \[("[^"\\\n]+")\]')
_PYTHON = re.compile(r'python-version: ("[\d.]+")')
_STAMP = "# `compileci init` upgrades this file as long as it has this digest: "
#: Release d4b371a wrote no stamp. These are its files' digests, without what `_VARYING` matches.
_UNSTAMPED = ("06b4c8b2e0de9795", "95e3bc6e43ac299b")
_VARYING = re.compile(
    r'(?m)^ +(?:COMPILECI: ".*"|python-version: ".*"|submodules: recursive)\n'
    r"| --workflow=compileci\.yml|\.github/compileci/(?=noxfile)"
)


def make_workflows(
    root: Path, destinations: Destinations, requirement: str, python: str
) -> dict[str, bytes]:
    """Return the workflows by their paths. They install compileci from `requirement`.

    Those that are there already keep their branch and their Python, since ours are guesses.
    """

    def kept(pattern: re.Pattern[str], path: str, guess: str) -> str:
        found = (root / path).is_file() and pattern.search(read_workflow(root / path))
        return json.loads(found[1]) if found else guess

    def shared(path: str) -> list[tuple[str, str]]:
        version = json.dumps(kept(_PYTHON, path, python))
        return [
            ('{python-version: "3.11"}\n', f"{{python-version: {version}}}\n{install}"),
            ("- *python\n", "- *python\n      - *install\n"),
            ("run: scripts/compileci", "run: exec scripts/compileci"),  # no quote may come first
            ("scripts/compileci", '"$RUNNER_TEMP/compileci/bin/compileci"'),
        ]

    checkout = Checkout.discover(root)
    guess = checkout.default_branch() if checkout else "main"
    branch = kept(_BRANCH, destinations.compile_workflow, guess)
    for text in (requirement, branch):
        if "${{" in text:
            raise UsageError(f"GitHub would take part of '{text}' for an expression")
    install = _INSTALL_STEP.format(requirement=json.dumps(requirement))
    name = Path(destinations.compile_workflow).name
    option = "" if name == WORKFLOW else f" --workflow={shlex.quote(name)}"
    edits = {
        (destinations.compile_workflow, WORKFLOW): [
            *shared(destinations.compile_workflow),
            (" See docs/reference/github.md.", ""),
            ("branches: [main]", f"branches: [{json.dumps(branch)}]"),
            (f"{_DEPTH}\n", _describe_checkout(root)),
        ],
        (destinations.nightly_workflow, "nightly.yml"): [(f"/{WORKFLOW}", f"/{name}")],
        (destinations.report_workflow, "report.yml"): [
            *shared(destinations.report_workflow),
            ('compileci" comment', f'compileci" comment{option}'),
        ],
    }
    adapted = {
        path: adapt_shipped_file(f"{WORKFLOWS}/{own}", *each) for (path, own), each in edits.items()
    }
    return {
        path: content + f"{_STAMP}{files.digest(content.decode())}\n".encode()
        for path, content in adapted.items()
    }


def read_workflow(path: Path) -> str:
    return path.read_text("utf-8-sig", "replace")


def _describe_checkout(root: Path) -> str:
    """Return the value of `fetch-depth`, and the further lines that the checkout needs."""

    def read(*paths: Path) -> bytes:
        """Return the files' content without comments."""
        return re.sub(rb"#.*", b"", b"\n".join(p.read_bytes() for p in paths if p.is_file()))

    packaging = read(*(root / name for name in ("pyproject.toml", "setup.py", "setup.cfg")))
    lines = ["0 # the version comes from a tag" if _VERSION_FROM_TAGS.search(packaging) else _DEPTH]
    if (root / ".gitmodules").is_file():
        lines.append("submodules: recursive")
    checkout = Checkout.discover(root)
    attributes = read(root / ".gitattributes", *(checkout.attribute_files() if checkout else ()))
    if b"filter=lfs" in attributes:
        lines.append("lfs: true")
    return "\n          ".join(lines) + "\n"


def read_stamp(text: str) -> str:
    """Return the digest that a workflow had when `init` wrote it, or "" if it does not say."""
    return text.partition(_STAMP)[2].partition("\n")[0]


def is_unedited(text: str, offered: str) -> bool:
    """Return whether a workflow has no edit that the offered one would undo."""
    if stamp := read_stamp(text):
        body = text.rstrip().removesuffix(_STAMP + stamp)
        return files.digest(body) == stamp or body == offered.partition(_STAMP)[0]
    return files.digest(_BRANCH.sub("", _VARYING.sub("", text)).rstrip()) in _UNSTAMPED
