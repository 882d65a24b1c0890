"""Installs a checkout and its requirements over a build's environment, and never into it.

The overlay is a small virtual environment that also sees the build's packages. It is made anew for
every shard, which takes seconds, so it can never hold an old version of the project.
"""

from __future__ import annotations

import dataclasses
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

import tomli_w
from nox.project import load_toml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from compileci.builds import source_over_wheel
from compileci.builds.environments import PLUGINS, Environment
from compileci.builds.lock_file import read_locked_versions
from compileci.builds.project_indexes import ProjectIndexes, list_poetry_or_pdm_needs, package_names
from compileci.builds.uv import run_program, uv, uv_with_offline_retry
from compileci.common import cache, console, files
from compileci.common.errors import SetupError, UsageError
from compileci.matrix.suites import Install
from compileci.protocol import tools

#: The packages that stay the build's, whatever a project asks for.
_BUILD_PACKAGES = re.compile(r"torch|(pytorch-)?triton.*|nvidia-.*|cuda-.*")
#: The packages whose releases load only into the torch that they were built for.
BOUND_TO_TORCH = ("torchvision", "torchaudio")
_INCLUDE = re.compile(r"\s*(?:-r|--requirement)[ =]*(\S+)")
_PRINT_SITES = "import json, site; print(json.dumps(site.getsitepackages() + [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE)))"  # noqa: E501


@dataclass(frozen=True)
class ProjectRequirements:
    """What a checkout's tests need beside the build."""

    #: The folder of matrix.yaml.
    home: Path
    project: Install | None = None
    requirements: list[str] = field(default_factory=list)

    @property
    def listed(self) -> list[str]:
        """Return the requirements as the matrix lists them. One that ends in .txt is a file."""
        return [*(self.project.requirements if self.project else ()), *self.requirements]

    def lines(self) -> Iterator[str]:
        """Yield the requirements, with each file replaced by its lines."""
        for line in self.listed:
            yield from read_requirement_lines(self.home / line) if line.endswith(".txt") else [line]


def make_overlay(environment: Environment, needs: ProjectRequirements, folder: Path) -> Environment:
    """Make an overlay in `folder`, and return the environment to run the tests in.

    If the build's environment has all that the tests need, it is returned as it is.
    """
    companions = [name for name in environment.build.packages if name != "torch"]
    lacking = [line for line in needs.requirements if not _is_met(line, environment)]
    unbuilt = source_over_wheel.find_unbuilt(needs.home, companions)
    if not (needs.project or lacking or any(unbuilt)):
        return environment
    python = folder / "bin" / "python"
    failure = "the project's requirements could not be installed"
    uv("venv", "--no-project", f"--python={environment.python}", folder, failure=failure)
    sites = json.loads(
        run_program([environment.python, "-c", _PRINT_SITES], failure).splitlines()[-1]
    )
    site = next(folder.glob("lib/python*/site-packages"))
    # Python reads these files in order of name. The project's own must come before the build.
    (site / "zzzz_build.pth").write_text(f"import site; list(map(site.addsitedir, {sites!a}))\n")
    if needs.project or lacking:
        console.say_once(f"installing {'the project' if needs.project else ', '.join(lacking)}")
        _install(environment, needs, python, _choose_locked(environment, needs, sites))
    # Look again, since installing the project may have built its extensions.
    for source in source_over_wheel.find_unbuilt(needs.home, companions):
        source_over_wheel.borrow_binaries(source, sites, site)
    added = {
        str(canonicalize_name(d.name)): d.version for d in metadata.distributions(path=[str(site)])
    }
    if reason := tools.why_too_old(added):
        raise UsageError(f"{reason}, which the project's requirements ask for")
    # A project that is itself one of the companions has taken its place.
    packages = {
        n: v for n, v in environment.build.packages.items() if n not in added or n == "torch"
    }
    build = environment.build.model_copy(update={"packages": packages})
    return dataclasses.replace(environment, python=python, build=build)


def _is_met(line: str, environment: Environment) -> bool:
    """Return whether the environment surely meets a requirement.

    Files, extras and URLs count as unmet.
    """
    if line.endswith(".txt"):
        return False
    wanted = Requirement(line)
    version = environment.installed.get(canonicalize_name(wanted.name))
    plain = not (wanted.extras or wanted.url)
    return plain and version is not None and wanted.specifier.contains(version, prereleases=True)


def _choose_locked(
    environment: Environment, needs: ProjectRequirements, sites: list[str]
) -> dict[str, str]:
    """Return the versions of the project's lock, except those that would break torch or pytest."""
    folder = needs.home / (needs.project.path if needs.project else ".")
    locked = read_locked_versions(folder, environment.python_version)
    build = (metadata.distributions(name=name, path=sites) for name in environment.build.packages)
    for line in (line for found in build for each in found for line in each.requires or ()):
        wanted = Requirement(line)
        if (name := canonicalize_name(wanted.name)) in locked and locked[
            name
        ] not in wanted.specifier:
            del locked[name]
    return {
        name: version
        for name, version in locked.items()
        if name not in PLUGINS and not tools.why_too_old({name: version})
    }


def _install(
    environment: Environment, needs: ProjectRequirements, python: Path, locked: dict[str, str]
) -> None:
    """Install the requirements and the project, working around two known failures of builds."""
    if needs.project is None:
        indexes = ProjectIndexes.discover(needs.home, needs.lines())
        _Installer(environment, needs, python, None, indexes, locked).run()
        return
    source = (needs.home / needs.project.path).resolve()
    if not any((source / name).is_file() for name in ("pyproject.toml", "setup.py")):
        raise SetupError(f"project: {source} has no pyproject.toml or setup.py to install with")
    # A build writes into the checkout, where another shard may be building too.
    with cache.lock(cache.root() / "locks" / files.digest(str(source))):
        indexes = ProjectIndexes.discover(source, needs.lines())
        installer = _Installer(environment, needs, python, source, indexes, locked)
        try:
            installer.run()
        except SetupError as error:
            if "Multiple top-level packages" in error.log:
                view = _link_without_reports(source, python.parents[1] / "view")
                dataclasses.replace(installer, source=view).run()
            elif "no attribute 'build_editable'" in error.log:  # as in poetry.masonry.api
                dataclasses.replace(installer, editable=False).run()
            else:
                raise


def _link_without_reports(source: Path, view: Path) -> Path:
    """Fill `view` with links to a project's files, except its folders of reports, and return it.

    Left to find the package itself, setuptools takes such a folder for a second package.
    """
    view.mkdir()
    for entry in source.iterdir():
        if not (entry.is_dir() and any(entry.glob("*/shard-*-of-*.json"))):
            (view / entry.name).symlink_to(entry)
    return view


def read_requirement_lines(path: Path, depth: int = 10) -> Iterator[str]:
    """Yield the lines of a file of requirements, and of those that it includes."""
    if path.is_file():
        lines = path.read_text("utf-8-sig", "replace").splitlines()
        yield from follow_includes(lines, path.parent, depth)


def follow_includes(lines: Iterable[str], folder: Path, depth: int = 10) -> Iterator[str]:
    """Yield requirements, with the lines of a file in place of each `-r FILE`."""
    for line in lines:
        if depth and (included := _INCLUDE.match(line)):
            yield from read_requirement_lines(folder / included[1], depth - 1)
        else:
            yield line


@dataclass(frozen=True)
class _Installer:
    """Runs uv to install one checkout's requirements, and then the checkout, into an overlay."""

    environment: Environment
    needs: ProjectRequirements
    python: Path
    #: The project's folder, or None if there are only requirements to install.
    source: Path | None
    indexes: ProjectIndexes
    #: The versions to prefer to those that the build has, and to the newest.
    locked: dict[str, str]
    #: Whether to install the project in place, so that tracebacks name the checkout.
    editable: bool = True

    def run(self) -> None:
        self._install_requirements()
        if self.source:
            # Reinstalling builds the project's extensions every time.
            project = f"--editable={self.source}" if self.editable else str(self.source)
            arguments = ("install", "--no-deps", "--reinstall", project)
            self._uv_pip(*arguments, failure="the project could not be built")

    def _install_requirements(self) -> None:
        """Resolve the requirements without the build's own packages, and install what it lacks."""
        folder, installed = self.python.parents[1], self.environment.installed
        companions = map(canonicalize_name, self.environment.build.packages)
        kept = {"compileci", *companions, *filter(_BUILD_PACKAGES.fullmatch, installed)}
        # uv drops a requirement whose override has a marker that is never true.
        (folder / "never.txt").write_text("".join(f"{n}; sys_platform == 'never'\n" for n in kept))
        plugins = {name: installed.get(name, tools.PINNED[name]) for name in PLUGINS}
        versions = {name: Version(v).public for name, v in (installed | plugins).items()}
        # A lock has the URL of each package, where a name and a version could be a stranger's.
        # uv prefers the versions that it finds in its output file.
        path = folder / "pylock.toml"
        preferred = [
            {"name": name, "version": version} for name, version in (versions | self.locked).items()
        ]
        lock = {"lock-version": "1.0", "created-by": "compileci", "packages": preferred}
        named: set[str] = set()
        while True:  # a pattern may turn out to tie a package that another one needs
            path.write_text(tomli_w.dumps(lock), "utf-8")
            self._uv_pip(
                *("compile", "--no-header", *self._write_inputs(folder, named)),
                *(f"--overrides={folder / 'never.txt'}", f"--output-file={path}"),
                failure="the project's requirements could not be resolved",
            )
            packages = load_toml(path).get("packages", ())
            tied = self.indexes.find_sources(package["name"] for package in packages)
            if tied.keys() <= named | self.indexes.pins.keys():
                break
            named.update(tied)
        missing = []
        for package in packages:
            name, version = package["name"], package.get("version")
            directory = package.get("directory", {}).get("path")
            is_installed = version and version == versions.get(name) and name not in tied
            if is_installed or (directory and (folder / directory).resolve() == self.source):
                continue
            if name in BOUND_TO_TORCH:
                raise SetupError(
                    f"the project needs {name}; list it under `packages` in the matrix"
                )
            if name in plugins:
                ours = f"compileci keeps {name} {plugins[name]}"
                console.say(f"the project's pin gives {name}=={version}; {ours}")
            else:
                missing.append(package)
        if missing:
            path.write_text(tomli_w.dumps(lock | {"packages": missing}), "utf-8")
            failure = "the project's requirements could not be installed"
            self._uv_pip("install", f"--requirements={path}", failure=failure)

    def _write_inputs(self, folder: Path, also_named: set[str]) -> list[str]:
        """Write the files that `uv pip compile` reads, and return its arguments for them.

        `also_named` are further packages to tie to their indexes.
        """
        project, named = self.needs.project, also_named.union(package_names(self.needs.lines()))
        lines = [line for line in self.needs.listed if not line.endswith(".txt")]
        paths = [self.needs.home / line for line in self.needs.listed if line.endswith(".txt")]
        groups = []
        if project and self.source:
            extras = f"[{','.join(project.extras)}]" if project.extras else ""
            project_url = f"{self.source.as_uri()}{extras}"
            lines.append(f"-e {project_url}" if self.editable else project_url)
            groups = [f"--group={self.source / 'pyproject.toml'}:{g}" for g in project.groups]
            named.update(list_poetry_or_pdm_needs(self.source, project.extras))
        (folder / "wanted.txt").write_text("\n".join(lines), "utf-8")
        # uv ties a package to its index only where a pyproject.toml asks for that package.
        pyproject = self.indexes.write_project(folder, named)
        return [*map(str, [folder / "wanted.txt", *paths, pyproject]), *groups]

    def _uv_pip(self, *arguments: str, failure: str) -> None:
        project, folder = self.needs.project, self.python.parents[1]
        # setuptools would leave its metadata in the checkout.
        settings = folder / "setuptools.cfg"
        settings.write_text(f"[egg_info]\negg_base = {folder}\n".replace("%", "%%"), "utf-8")
        variables = {"DIST_EXTRA_CONFIG": str(settings)}
        if project and not project.build_isolation:
            arguments += ("--no-build-isolation",)
        if self.source and not any(
            (f / ".git").exists() for f in [self.source, *self.source.parents]
        ):
            variables["SETUPTOOLS_SCM_PRETEND_VERSION"] = "0"  # the base's copy has no history
        python = f"--python={self.python}"
        uv_with_offline_retry(
            *("pip", *arguments, python),
            failure=failure,
            project=folder,
            variables=variables,
            folder=self.needs.home,  # a file of requirements may say `-e .`
        )
