"""Translates the package indexes that a project has set for uv, Poetry or PDM into uv's settings.

The project's other settings stay hidden from uv, since an override could replace torch.
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import tomli_w
from nox.project import load_toml
from packaging.utils import canonicalize_name

from compileci.common.errors import SetupError

_SETTINGS = ("no-index", "index-strategy", "keyring-provider", "allow-insecure-host")
_INDEX_OPTION = re.compile(r"\s*(-i|--index-url|--extra-index-url)[ =]*(\S+://\S+|\$\S+)")
#: Projects list this index for torch, which the build supplies. It has few other packages.
_PYTORCH_INDEX = "://download.pytorch.org/"


@dataclass
class ProjectIndexes:
    """The indexes that a project takes its requirements from, in uv's terms."""

    #: The indexes as under `[[tool.uv.index]]`, in order of priority.
    indexes: list[dict[str, Any]] = field(default_factory=list)
    #: The only index that each package may come from, as under `[tool.uv.sources]`.
    pins: dict[str, Any] = field(default_factory=dict)
    #: The name of the only index for each pattern of packages, as in PDM's `include_packages`.
    patterns: dict[str, str] = field(default_factory=dict)
    #: uv's other settings that concern indexes.
    settings: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def discover(cls, folder: Path, lines: Iterable[str]) -> ProjectIndexes:
        """Read the indexes of the project in a folder, and those named in lines of requirements.

        The folders above count too, up to the top of the repository, and the nearest file wins.
        Raise SetupError for a file that cannot be read.
        """
        indexes = cls()
        for parent in [folder, *folder.parents]:
            try:
                tool = _read_toml(parent / "pyproject.toml").get("tool", {})
                indexes._add_uv(_read_toml(parent / "uv.toml"), parent)
                indexes._add_uv(tool.get("uv", {}), parent)
                indexes._add_poetry(tool.get("poetry", {}), parent)
                indexes._add_pdm(tool.get("pdm", {}), parent)
            except (ValueError, TypeError, KeyError, AttributeError) as error:
                message = f"the package indexes of the project in {parent} cannot be read: {error}"
                raise SetupError(message) from None
            if (parent / ".git").exists():
                break
        indexes._add_pip(lines)
        return indexes

    def find_sources(self, names: Iterable[str]) -> dict[str, Any]:
        """Return the source of each of these packages that may come from one index only."""
        sources = {}
        for name in sorted(names):
            fitting = (index for each, index in self.patterns.items() if fnmatchcase(name, each))
            if source := self.pins.get(name) or next(({"index": each} for each in fitting), None):
                sources[name] = source
        return sources

    def write_project(self, folder: Path, names: Collection[str]) -> Path:
        """Write a pyproject.toml that has these settings and ties these packages to their index."""
        tied = self.find_sources(names)
        project = {"name": "compileci-wanted", "version": "0", "dependencies": list(tied)}
        indexes = [each for each in self.indexes if not each.get("default")]
        if default := next((each for each in self.indexes if each.get("default")), None):
            # UV_DEFAULT_INDEX replaces a default. It may stand for PyPI, but for no other index.
            unnamed = {key: each for key, each in default.items() if key != "name"}
            is_pypi = "://pypi.org/" in default["url"]
            indexes += [default] if is_pypi else [default | {"default": False}, unnamed]
        settings = self.settings | {"index": indexes, "sources": self.pins | tied}
        path = folder / "pyproject.toml"
        path.write_text(tomli_w.dumps({"project": project, "tool": {"uv": settings}}), "utf-8")
        return path

    def _add_index(self, index: dict[str, Any], folder: Path) -> None:
        """Add an index, unless an earlier one has its name or is the default already.

        PyTorch's index is kept only for the packages that are tied to it by name.
        """
        index = index | {"url": _as_url(index["url"], folder)}
        if _PYTORCH_INDEX in index["url"]:
            if "name" not in index:
                return
            index |= {"explicit": True, "default": False}
        is_named_already = any(each.get("name", "") == index.get("name") for each in self.indexes)
        has_a_default = any(each.get("default") for each in self.indexes)
        if not (is_named_already or (index.get("default") and has_a_default)):
            self.indexes.append(index)

    def _add_uv(self, table: dict[str, Any], folder: Path) -> None:
        for index in table.get("index", ()):
            self._add_index(index, folder)
        for name, source in table.get("sources", {}).items():
            choices = source if isinstance(source, list) else [source]
            if ties := [
                each for each in choices if each.keys() in ({"index"}, {"index", "marker"})
            ]:
                self.pins.setdefault(canonicalize_name(name), ties)
        options = table | table.get("pip", {})
        self._add_urls(options.get("extra-index-url", ()), options.get("index-url"), folder)
        if links := [each for each in options.get("find-links", ()) if _PYTORCH_INDEX not in each]:
            self.settings.setdefault("find-links", [_as_url(each, folder) for each in links])
        self.settings = {key: options[key] for key in _SETTINGS if key in options} | self.settings

    def _add_urls(self, extra: Iterable[str], default: str | None, folder: Path) -> None:
        for url in extra:
            self._add_index({"url": url}, folder)
        if default:
            self._add_index({"url": default, "default": True}, folder)

    def _add_poetry(self, table: dict[str, Any], folder: Path) -> None:
        sources = [each for each in table.get("source", ()) if "url" in each]
        primary = [each for each in sources if _is_primary(each)]
        keeps_pypi = len(sources) < len(table.get("source", ()))  # PyPI is listed without a URL
        for source in sources:
            is_default = not keeps_pypi and primary[-1:] == [source]
            roles = {"explicit": source not in primary, "default": is_default}
            self._add_index(
                {"name": _as_index_name(source["name"]), "url": source["url"], **roles}, folder
            )
        groups = [group.get("dependencies", {}) for group in table.get("group", {}).values()]
        names = [source["name"] for source in sources]
        for listed in [table.get("dependencies", {}), table.get("dev-dependencies", {}), *groups]:
            for package, wanted in listed.items():
                for choice in wanted if isinstance(wanted, list) else [wanted]:
                    if isinstance(choice, dict) and (name := choice.get("source", "")) in names:
                        pin = {"index": _as_index_name(name)}
                        self.pins.setdefault(canonicalize_name(package), pin)

    def _add_pdm(self, table: dict[str, Any], folder: Path) -> None:
        for source in (each for each in table.get("source", ()) if "url" in each):
            index = {
                "name": _as_index_name(source["name"]),
                "url": os.path.expandvars(source["url"]),
            }
            layout = "flat" if source.get("type") == "find_links" else "simple"
            roles = {
                "default": index["name"] == "pypi",
                "explicit": "*" in source.get("exclude_packages", ()),
            }
            self._add_index(index | {"format": layout} | roles, folder)
            for pattern in source.get("include_packages", ()):
                self.patterns.setdefault(canonicalize_name(pattern), index["name"])

    def _add_pip(self, lines: Iterable[str]) -> None:
        """Add the options in files of requirements, and pip's variables, which uv ignores."""
        for option in filter(None, map(_INDEX_OPTION.match, lines)):
            url = os.path.expandvars(option[2])
            self._add_index({"url": url, "default": "extra" not in option[1]}, Path.cwd())
        extra = os.environ.get("PIP_EXTRA_INDEX_URL", "").split()
        self._add_urls(extra, os.environ.get("PIP_INDEX_URL"), Path.cwd())


def package_names(lines: Iterable[str]) -> Iterator[str]:
    """Yield the package that each line of requirements names."""
    for line in lines:
        if match := re.match(r"\s*([A-Za-z0-9][\w.-]*)", line):
            yield canonicalize_name(match[1])


def list_poetry_or_pdm_needs(folder: Path, extras: Collection[str]) -> Iterator[str]:
    """Yield the packages that a project of Poetry or PDM needs with these extras.

    The metadata of such a project names no index, so its packages must be tied to theirs here.
    """
    content = _read_toml(folder / "pyproject.toml")
    project, poetry = content.get("project", {}), content.get("tool", {}).get("poetry", {})
    offered = poetry.get("extras", {}) | project.get("optional-dependencies", {})
    listed = poetry.get("dependencies", {}).items()
    always = [name for name, how in listed if not (isinstance(how, dict) and how.get("optional"))]
    if poetry or "pdm" in content.get("tool", {}):
        yield from package_names(project.get("dependencies", always))
        yield from package_names(line for extra in extras for line in offered.get(extra, ()))


def _read_toml(path: Path) -> dict[str, Any]:
    return load_toml(path) if path.is_file() else {}


def _as_url(place: str, folder: Path) -> str:
    """Return the URL of an index. One that is a path is taken from this folder."""
    return place if "://" in place else (folder / place).resolve().as_uri()


def _as_index_name(source: str) -> str:
    """Return the name of a Poetry or PDM source in the characters that uv allows."""
    return re.sub(r"[^A-Za-z0-9._-]", "-", source)


def _is_primary(source: dict[str, Any]) -> bool:
    """Return whether Poetry asks a source for every package.

    Any other source is asked only for its own packages, or for those that PyPI lacks.
    """
    priority = source.get("priority", "primary")
    return priority in ("primary", "default") and not source.get("secondary")
