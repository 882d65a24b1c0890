"""Checks that the tests have loaded the build that was asked for."""

from __future__ import annotations

from compileci.builds.environments import Environment
from compileci.common.errors import SetupError
from compileci.protocol.events import BuildFacts
from compileci.results.header import InstalledBuild, public_versions


def describe_loaded(environment: Environment, facts: BuildFacts) -> InstalledBuild:
    """Return the build that a worker says it has loaded."""
    return InstalledBuild(
        packages=facts.packages,
        python=environment.python_version,
        torch_commit=facts.torch_commit,
        source=environment.build.source,
    )


def check(environment: Environment, build: InstalledBuild, facts: BuildFacts) -> None:
    """Raise SetupError if the tests have loaded another build, or the cell's device is missing."""
    wanted = environment.build
    is_other = public_versions(wanted.packages) != public_versions(build.packages)
    if is_other and wanted.source != "existing":
        raise SetupError(f"the tests loaded {build} instead of {wanted}; check PYTHONPATH")
    if not facts.device_present:
        raise SetupError("this machine has no usable cuda device")
