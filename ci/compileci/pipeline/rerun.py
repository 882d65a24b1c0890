"""What a report must carry so that one of its failures can be run again, here or elsewhere."""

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
    """The options of `compileci run` that give exactly this build again, on this machine."""
    build = environment.build
    if build.source == "existing":
        return ["--python", str(environment.python)]
    wheel = build.urls["torch"] if build.source == "wheel" else None
    return _by_version(build, wheel)


def portable(request: Request, environment: Environment, positional: list[str]) -> Rerun:
    """The same without a path of this machine. It is meant for the folder that the run began in.

    `positional` are the words that pytest took for tests.
    """
    project = request.project
    matrix = project.matrix.path.resolve()
    here = Path.cwd() if matrix.is_relative_to(Path.cwd()) else matrix.parent
    options = _portable_build(environment, here)
    if "--python" in options and not request.install:
        options.append("--no-install")
    places = [] if matrix == here / "matrix.yaml" else ["--matrix", _relative(matrix, here)]
    if project.other_suite:
        places += ["--suite", _relative(project.other_suite, here)]
    words = _without_tests(_with_files_read(request.selection, project.root), positional)
    root = re.compile(rf"{re.escape(str(project.root))}(/(?=.)|/?$)")  # pytest starts there
    words = [
        root.sub(lambda found: "." if found.end() == len(found.string) else "", w) for w in words
    ]
    return Rerun(build=options, places=places, pytest_args=words)


def _with_files_read(words: list[str], root: Path) -> list[str]:
    """pytest takes `@FILE` for the lines of that file."""
    found = []
    for word in words:
        is_file = word.startswith("@") and (root / word[1:]).is_file()
        found += (root / word[1:]).read_text().splitlines() if is_file else [word]
    return found


def _without_tests(words: list[str], positional: list[str]) -> list[str]:
    """A word after an option of the project's is a test only if pytest has one left over."""
    alone = [a.words[0] for a in pytest_args.parse(words, lambda _: False) if not a.option]
    after_a_flag = Counter(positional) - Counter(alone)
    arguments = pytest_args.parse(words, after_a_flag.__contains__)
    return pytest_args.for_one_test(a for a in arguments if a.words[0] not in positional)


def _portable_build(environment: Environment, here: Path) -> list[str]:
    build = environment.build
    if build.source == "existing":
        if environment.python.is_relative_to(here):
            return ["--python", _relative(environment.python, here)]
        # No index has a build from source, which is a prerelease such as 2.17.0a0+git1234567.
        from_source = any(Version(version).pre for version in build.packages.values())
        return ["--python", "python"] if from_source else _by_version(build)
    if build.source == "wheel" and (url := urlsplit(build.urls["torch"])).scheme == "file":
        path = Path(url2pathname(url.path))
        return _by_version(build, _relative(path, here) if path.is_relative_to(here) else path.name)
    return build_options(environment)


def _by_version(build: Build, wheel: str | None = None) -> list[str]:
    versions = public_versions(build.packages)
    torch = versions.pop("torch")
    pins = [part for name, version in versions.items() for part in ("--with", f"{name}=={version}")]
    return ["--torch", wheel or torch, *pins]


def _relative(path: Path, folder: Path) -> str:
    return str(path.relative_to(folder) if path.is_relative_to(folder) else path)
