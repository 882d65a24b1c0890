"""Adapt compileci's own workflows to a repository, and recognise those that `init` has written."""

from __future__ import annotations

import json
import re
from pathlib import Path

from compileci.adoption.destinations import WORKFLOWS, Destinations
from compileci.adoption.scaffold import adapt_shipped_file
from compileci.common import files
from compileci.common.errors import UsageError
from compileci.github.bot import WORKFLOW
from compileci.project.git import Checkout

_INSTALL_STEP = """\
      - &install
        run: python -m venv "$RUNNER_TEMP/compileci" && "$RUNNER_TEMP/compileci/bin/pip" install --quiet --no-compile "$COMPILECI"
        env: {{COMPILECI: {requirement}}}
"""  # noqa: E501
_DEPTH = "${{ github.event_name == 'merge_group' && 101 || 2 }} # down to the base"
#: Build plugins that take a project's version from its tags.
_VERSION_FROM_TAGS = re.compile(
    rb"setuptools[-_]scm|hatch[-_]vcs|versioneer|versioningit|dynamic[-_]versioning"
    rb"|git[-_]versioning|source\s*=\s*.scm"
)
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
    """Return the workflows by their paths. They install compileci from `requirement`."""
    branch = _find_default_branch(root)
    for text in (requirement, branch):
        if "${{" in text:
            raise UsageError(f"GitHub would take part of '{text}' for an expression")
    install = _INSTALL_STEP.format(requirement=json.dumps(requirement))
    shared = [
        ('{python-version: "3.11"}\n', f'{{python-version: "{python}"}}\n{install}'),
        ("- *python\n", "- *python\n      - *install\n"),
        ("run: scripts/compileci", "run: exec scripts/compileci"),  # YAML would drop the quotes
        ("scripts/compileci", '"$RUNNER_TEMP/compileci/bin/compileci"'),
    ]
    name = Path(destinations.compile_workflow).name
    option = "" if name == WORKFLOW else f" --workflow={name}"
    edits = {
        (destinations.compile_workflow, WORKFLOW): [
            *shared,
            (" See docs/github.md.", ""),
            ("branches: [main]", f"branches: [{json.dumps(branch)}]"),
            (f"{_DEPTH}\n", _describe_checkout(root)),
        ],
        (destinations.nightly_workflow, "nightly.yml"): [(f"/{WORKFLOW}", f"/{name}")],
        (destinations.report_workflow, "report.yml"): [
            *shared,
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


def _find_default_branch(root: Path) -> str:
    checkout = Checkout.discover(root)
    return checkout.default_branch() if checkout else "main"


def _describe_checkout(root: Path) -> str:
    """Return the value of `fetch-depth`, and the further lines that the checkout needs."""

    def read(*paths: Path) -> bytes:
        return b"\n".join(path.read_bytes() for path in paths if path.is_file())

    packaging = read(*(root / name for name in ("pyproject.toml", "setup.py", "setup.cfg")))
    lines = ["0 # the version comes from a tag" if _VERSION_FROM_TAGS.search(packaging) else _DEPTH]
    if (root / ".gitmodules").is_file():
        lines.append("submodules: recursive")
    checkout = Checkout.discover(root)
    attributes = read(root / ".gitattributes", *(checkout.attribute_files() if checkout else ()))
    if re.search(rb"(?m)^[^#\n]*\bfilter=lfs\b", attributes):
        lines.append("lfs: true")
    return "\n          ".join(lines) + "\n"


def read_stamp(text: str) -> str:
    """Return the digest that a workflow had when `init` wrote it, or "" if it does not say."""
    return text.partition(_STAMP)[2].partition("\n")[0]


def is_unedited(text: str, root: Path) -> bool:
    """Return whether a workflow is just as this or an earlier `init` has written it."""
    if stamp := read_stamp(text):
        return files.digest(text.rstrip().removesuffix(_STAMP + stamp)) == stamp
    branches = f"branches: [{json.dumps(_find_default_branch(root))}]"
    return files.digest(_VARYING.sub("", text).replace(branches, "").rstrip()) in _UNSTAMPED
