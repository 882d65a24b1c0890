"""Install a checkout and its requirements over a build's environment, and never into it.

The overlay is a small virtual environment that also sees the build's packages. It is made anew
for every shard, which takes seconds, so it can never hold an old version of the project.
"""

from __future__ import annotations

import dataclasses
import json
import re
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from compileci.builds import source_over_wheel
from compileci.builds.environments import PLUGINS, Environment
from compileci.builds.uv import run, uv, uv_or_offline
from compileci.common import cache, console, files
from compileci.common.errors import SetupError, UsageError
from compileci.matrix.suites import Install
from compileci.protocol import tools

#: Parts of the build, whatever a project asks for.
_KEPT = re.compile(r"torch|(pytorch-)?triton.*|nvidia-.*|cuda-.*")
#: Each release of these loads only into the torch that it was built for.
BOUND_TO_TORCH = ("torchvision", "torchaudio")
_SITES = "import json, site; print(json.dumps(site.getsitepackages() + [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE)))"  # noqa: E501


@dataclass(frozen=True)
class Needs:
    """What a checkout's tests need beside the build."""

    #: The folder of matrix.yaml.
    home: Path
    project: Install | None = None
    requirements: list[str] = field(default_factory=list)


def overlay(environment: Environment, needs: Needs, folder: Path) -> Environment:
    """The environment to run the tests in. The same one, if it has all that they need."""
    companions = [name for name in environment.build.packages if name != "torch"]
    lacking = [line for line in needs.requirements if not _is_met(line, environment)]
    if not (needs.project or lacking or any(source_over_wheel.unbuilt(needs.home, companions))):
        return environment
    python = folder / "bin" / "python"
    failure = "the project's requirements could not be installed"
    uv("venv", "--no-project", f"--python={environment.python}", folder, failure=failure)
    sites = json.loads(run([environment.python, "-c", _SITES], failure).splitlines()[-1])
    site = next(folder.glob("lib/python*/site-packages"))
    # Python reads these files in order of name. The project's own must come before the build.
    (site / "zzzz_build.pth").write_text(f"import site; list(map(site.addsitedir, {sites!a}))\n")
    if needs.project or lacking:
        console.say(f"installing {'the project' if needs.project else ', '.join(lacking)}")
        _install(environment, needs, python)
    for source in source_over_wheel.unbuilt(needs.home, companions):
        source_over_wheel.borrow(source, sites, site)
    own = {
        str(canonicalize_name(d.name)): d.version for d in metadata.distributions(path=[str(site)])
    }
    if reason := tools.too_old(own):
        raise UsageError(f"{reason}, which the project's requirements ask for")
    # A project that is itself one of the companions has taken its place.
    packages = {n: v for n, v in environment.build.packages.items() if n not in own or n == "torch"}
    build = environment.build.model_copy(update={"packages": packages})
    return dataclasses.replace(environment, python=python, build=build)


def _is_met(line: str, environment: Environment) -> bool:
    if line.endswith(".txt"):
        return False
    wanted = Requirement(line)
    version = environment.installed.get(canonicalize_name(wanted.name))
    plain = not (wanted.extras or wanted.url)
    return plain and version is not None and wanted.specifier.contains(version, prereleases=True)


def _install(environment: Environment, needs: Needs, python: Path) -> None:
    if needs.project is None:
        _Installer(environment, needs, python, None).run()
        return
    source = (needs.home / needs.project.path).resolve()
    if not any((source / name).is_file() for name in ("pyproject.toml", "setup.py")):
        raise SetupError(f"project: {source} has no pyproject.toml or setup.py to install with")
    # A build writes into the checkout, where another shard may be building too.
    with cache.lock(cache.root() / "locks" / files.digest(str(source))):
        installer = _Installer(environment, needs, python, source)
        try:
            installer.run()
        except SetupError as error:
            if "Multiple top-level packages" in error.log:
                view = _without_reports(source, python.parents[1] / "view")
                dataclasses.replace(installer, source=view).run()
            elif "no attribute 'build_editable'" in error.log:  # as in poetry.masonry.api
                dataclasses.replace(installer, editable=False).run()
            else:
                raise


def _without_reports(source: Path, view: Path) -> Path:
    """Left to find the package itself, setuptools takes our folder of reports for a second one."""
    view.mkdir()
    for entry in source.iterdir():
        if not (entry.is_dir() and any(entry.glob("*/shard-*-of-*.json"))):
            (view / entry.name).symlink_to(entry)
    return view


@dataclass(frozen=True)
class _Installer:
    environment: Environment
    needs: Needs
    python: Path
    source: Path | None
    #: So that tracebacks name the checkout.
    editable: bool = True

    def run(self) -> None:
        self._requirements()
        if self.source:
            # Its extensions are built every time.
            what = f"--editable={self.source}" if self.editable else str(self.source)
            arguments = ("install", "--no-deps", "--reinstall", what)
            self._uv(*arguments, failure="the project could not be built")

    def _requirements(self) -> None:
        """Resolve them without the build's own packages, and install those that it lacks."""
        folder, have = self.python.parents[1], self.environment.installed
        companions = map(canonicalize_name, self.environment.build.packages)
        kept = {"compileci", *companions, *filter(_KEPT.fullmatch, have)}
        (folder / "never.txt").write_text("".join(f"{n}; sys_platform == 'never'\n" for n in kept))
        # uv prefers the versions that it finds in its output file.
        plugins = {name: have.get(name, tools.PINNED[name]) for name in PLUGINS}
        pins = {f"{name}=={Version(v).public}" for name, v in (have | plugins).items()}
        (folder / "pins.txt").write_text("\n".join(sorted(pins)))
        self._uv(
            *("compile", "--no-header", "--no-annotate", *self._inputs(folder)),
            *(f"--overrides={folder / 'never.txt'}", f"--output-file={folder / 'pins.txt'}"),
            failure="the project's requirements could not be resolved",
        )
        lines = (folder / "pins.txt").read_text("utf-8").splitlines()
        own = (f" {self.source.as_uri()}",) if self.source else ()
        missing = [line for line in lines if line not in pins and not line.endswith(own)]
        for line in [line for line in missing if line.partition("==")[0] in plugins]:
            name = line.partition("==")[0]
            console.say(f"the project's pin gives {line}; compileci keeps {name} {plugins[name]}")
            missing.remove(line)
        for name in BOUND_TO_TORCH:
            if any(line.startswith(f"{name}==") for line in missing):
                raise SetupError(
                    f"the project needs {name}; list it under `packages` in the matrix"
                )
        if missing:
            failure = "the project's requirements could not be installed"
            self._uv("install", "--no-deps", "-r", "-", stdin="\n".join(missing), failure=failure)

    def _inputs(self, folder: Path) -> list[str]:
        project = self.needs.project
        given = [*(project.requirements if project else ()), *self.needs.requirements]
        lines = [line for line in given if not line.endswith(".txt")]
        paths = [self.needs.home / line for line in given if line.endswith(".txt")]
        groups = []
        if project and self.source:
            extras = f"[{','.join(project.extras)}]" if project.extras else ""
            itself = f"{self.source.as_uri()}{extras}"
            lines.append(f"-e {itself}" if self.editable else itself)
            groups = [f"--group={self.source / 'pyproject.toml'}:{g}" for g in project.groups]
        (folder / "wanted.txt").write_text("\n".join(lines), "utf-8")
        return [*map(str, [folder / "wanted.txt", *paths]), *groups]

    def _uv(self, *arguments: str, failure: str, stdin: str = "") -> None:
        project, variables = self.needs.project, {}
        if project and not project.build_isolation:
            arguments += ("--no-build-isolation",)
        if self.source and not any(
            (f / ".git").exists() for f in [self.source, *self.source.parents]
        ):
            variables["SETUPTOOLS_SCM_PRETEND_VERSION"] = "0"  # the base's copy has no history
        python = f"--python={self.python}"
        uv_or_offline(
            *("pip", *arguments, python),
            failure=failure,
            stdin=stdin,
            variables=variables,
            folder=self.needs.home,  # a file of requirements may say `-e .`
        )
