"""Record the build that the tests really loaded, and how to ask for it again."""

from __future__ import annotations

from typing import Any

from packaging.version import Version

from compileci.builds.environments import Environment
from compileci.builds.uv import without_passwords
from compileci.common.errors import SetupError
from compileci.results.header import Header, Installed


def note(header: Header, environment: Environment, facts: dict[str, Any]) -> None:
    """Put a worker's facts into the header, and refuse to go on if they are not as planned."""
    wanted = environment.build
    build = header.build = Installed(
        packages=facts["packages"],
        python=environment.python_version,
        torch_commit=facts["torch_commit"],
        source=wanted.source,
    )
    header.machine |= {key: facts[key] for key in ("cpu_capability", "gpu")}
    if wanted.source != "existing" and _public(wanted.packages) != _public(build.packages):
        raise SetupError(f"the tests loaded {build} instead of {wanted}; check PYTHONPATH")
    if not facts["device_present"]:
        raise SetupError("this machine has no usable cuda device")


def _public(packages: dict[str, str]) -> dict[str, str]:
    return {name: Version(version).public for name, version in packages.items()}


def build_options(environment: Environment) -> list[str]:
    """The options of `compileci run` that give exactly this build again."""
    build = environment.build
    if build.source == "existing":
        return ["--python", str(environment.python)]
    versions = _public(build.packages)
    torch = versions.pop("torch")
    if build.source == "wheel":
        torch = without_passwords(build.urls["torch"])
    pins = [part for name, version in versions.items() for part in ("--with", f"{name}=={version}")]
    return ["--torch", torch, *pins]
