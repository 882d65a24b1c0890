"""Works out the options with which a report's failures can be run again, here or elsewhere."""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.version import Version

from compileci.builds.environments import Environment
from compileci.common import pytest_args
from compileci.pipeline.request import Request
from compileci.results.header import Rerun, public_versions
from compileci.results.plan import Build


def build_options(environment: Environment) -> list[str]:
    """Return the options of `compileci run` that give exactly this build again, on this machine."""
    build = environment.build
    if build.source == "existing":
        return ["--python", str(environment.python)]
    wheel = build.urls["torch"] if build.source == "wheel" else None
    return _pinning_options(build, wheel)


def make_portable(request: Request, environment: Environment, positional: list[str]) -> Rerun:
    """Return the options that repeat this run on another machine.

    They avoid this machine's paths, and are meant for the folder that the run began in.
    `positional` are the arguments that pytest took for tests.
    """
    project = request.project
    matrix = project.matrix.path.resolve()
    here = Path.cwd() if matrix.is_relative_to(Path.cwd()) else matrix.parent
    options = _portable_build_options(environment, here)
    if "--python" in options and not request.install:
        options.append("--no-install")
    places = (
        [] if matrix == here / "matrix.yaml" else ["--matrix", _relative_if_inside(matrix, here)]
    )
    if project.other_suite:
        places += ["--suite", _relative_if_inside(project.other_suite, here)]
    words = _without_tests(_expand_argument_files(request.selection, project.root), positional)
    words = [_strip_root(word, project.root) for word in words]
    return Rerun(build=options, places=places, pytest_args=words)


def _strip_root(word: str, root: Path) -> str:
    """Make the paths in an argument relative to `root`, which is where pytest starts."""
    pattern = rf"{re.escape(str(root))}(/(?=.)|/?$)"
    return re.sub(pattern, lambda match: "." if match.end() == len(word) else "", word)


def _expand_argument_files(words: list[str], root: Path) -> list[str]:
    """Replace each `@FILE` by the lines of that file, as pytest does."""
    expanded = []
    for word in words:
        is_file = word.startswith("@") and (root / word[1:]).is_file()
        expanded += (root / word[1:]).read_text().splitlines() if is_file else [word]
    return expanded


def _without_tests(words: list[str], positional: list[str]) -> list[str]:
    """Return pytest's arguments without those that select tests.

    An option that the project has added may be a flag or take a value. The word after it counts as
    a test only if `positional` has that word more often than it stands alone.
    """
    alone = [a.words[0] for a in pytest_args.parse(words, lambda _: False) if not a.option]
    after_a_flag = Counter(positional) - Counter(alone)
    arguments = pytest_args.parse(words, after_a_flag.__contains__)
    return pytest_args.for_one_test(a for a in arguments if a.words[0] not in positional)


def _portable_build_options(environment: Environment, here: Path) -> list[str]:
    """Return the options that give this build, or the nearest to it, on another machine."""
    build = environment.build
    if build.source == "existing":
        if environment.python.is_relative_to(here):
            return ["--python", _relative_if_inside(environment.python, here)]
        # No index has a build from source, which is a prerelease such as 2.17.0a0+git1234567.
        from_source = any(Version(version).pre for version in build.packages.values())
        return ["--python", "python"] if from_source else _pinning_options(build)
    if build.source == "wheel" and (url := urlsplit(build.urls["torch"])).scheme == "file":
        path = Path(url2pathname(url.path))
        return _pinning_options(
            build, _relative_if_inside(path, here) if path.is_relative_to(here) else path.name
        )
    return build_options(environment)


def _pinning_options(build: Build, wheel: str | None = None) -> list[str]:
    """Return the options that pin each package of a build. `wheel` replaces torch's version."""
    versions = public_versions(build.packages)
    torch = versions.pop("torch")
    pins = [part for name, version in versions.items() for part in ("--with", f"{name}=={version}")]
    return ["--torch", wheel or torch, *pins]


def _relative_if_inside(path: Path, folder: Path) -> str:
    return str(path.relative_to(folder) if path.is_relative_to(folder) else path)
