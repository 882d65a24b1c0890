"""Tell from a suite's errors which packages it lacks, and which line of matrix.yaml adds them."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable

from compileci.builds.overlay import BOUND_TO_TORCH
from compileci.project.project import Project, Tests

#: Packages that are imported under another name than they are installed by.
_IMPORTED_AS = {
    "PIL": "pillow",
    "attr": "attrs",
    "bs4": "beautifulsoup4",
    "cv2": "opencv-python-headless",
    "dateutil": "python-dateutil",
    "dotenv": "python-dotenv",
    "faiss": "faiss-cpu",
    "git": "gitpython",
    "hydra": "hydra-core",
    "pkg_resources": "setuptools<81",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "tree": "dm-tree",
    "xdist": "pytest-xdist",
    "yaml": "pyyaml",
}
#: By plugin, the first word of the options, settings, markers and fixtures that it brings.
_PLUGINS = {
    "pytest-asyncio": ("asyncio", "--asyncio"),
    "pytest-benchmark": ("benchmark", "--benchmark"),
    "pytest-cov": ("--cov",),
    "pytest-doctestplus": ("--doctest", "doctest"),
    "pytest-env": ("env",),
    "pytest-mock": ("mocker",),
    "pytest-rerunfailures": ("--reruns", "flaky"),
    "pytest-timeout": ("timeout", "--timeout"),
    "typeguard": ("--typeguard",),
    "jaxtyping": ("--jaxtyping",),
}
_MODULE = re.compile(r"(?:ModuleNotFoundError|ImportError): .*No module named '(\w+)'")
_OF_A_PLUGIN = re.compile(
    r"unrecognized arguments: (.+)|Unknown config option: (\w+)|fixture '(\w+)' not found"
    r"|'(\w+)' not found in `markers`|Unknown pytest\.mark\.(\w+)"
)
_REQUIRED = re.compile(r"Missing required plugins: (.+)")


def advice(errors: Iterable[str], project: Project, suite: Tests) -> list[str]:
    """A sentence for each place in the matrix that needs more. Empty if nothing is missing."""
    text = "\n".join(errors)
    modules = set(_MODULE.findall(text)) - sys.stdlib_module_names
    folders = [project.root, project.root / "src"]
    own = {m for m in modules if any((f / m / "__init__.py").is_file() for f in folders)}
    companions = modules.intersection(BOUND_TO_TORCH) - own
    packages = {_IMPORTED_AS.get(m, m) for m in modules - own - companions} | _plugins(text)
    file, sentences = project.matrix.file, []
    if own and not file.project:
        sentences.append(
            f"the tests cannot import the project's own {', '.join(sorted(own))}: add the line "
            f"`project: .` to {project.matrix.path.name}, or give the suite "
            "`env: {PYTHONPATH: src}`"
        )
    if companions:
        sentences.append(_sentence(project, [], "packages", file.packages, companions))
    if packages:
        where = ["suite"] if file.suite else ["suites", suite.name]
        listed = suite.settings.requirements
        sentences.append(_sentence(project, where, "requirements", listed, packages))
    return sentences


def _plugins(text: str) -> set[str]:
    words = [word for found in _OF_A_PLUGIN.findall(text) for word in " ".join(found).split()]
    stems = {re.sub(r"(?<=\w)[-_=].*", "", word) for word in words}
    named = {name for found in _REQUIRED.findall(text) for name in found.strip().split(", ")}
    return named | {name for name, signs in _PLUGINS.items() if not stems.isdisjoint(signs)}


def _sentence(
    project: Project, where: list[str], key: str, listed: list[str], missing: set[str]
) -> str:
    matrix, names = project.matrix, sorted(missing)
    line = f"{matrix.path.name}:{matrix.document.line_of([*where, key])}"
    start = f"the tests need {', '.join(names)}, which the environment lacks:"
    if listed:
        return f"{start} add {', '.join(names)} to `{key}` at {line}"
    new = f"`{key}: [{', '.join(names)}]`"
    if where:
        return f"{start} add {new} to `{where[-1]}` at {line}"
    return f"{start} write {new} at the top level of {matrix.path.name}"
