"""Makes a run on the base import the base's code, and proves that it did."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from compileci.common import cache
from compileci.common.errors import SetupError


@dataclass(frozen=True)
class Trees:
    """The change's working tree and the base's copy."""

    head: Path
    base: Path

    def is_head(self, path: Path) -> bool:
        """Return whether a file is the change's own.

        Environments and caches in its tree are not.
        """
        inside = path.is_relative_to(self.head) and not path.is_relative_to(cache.root().resolve())
        return inside and "site-packages" not in path.relative_to(self.head).parts

    def to_base(self, path: Path) -> Path:
        """Return the base's counterpart of a path of the change.

        Any other path is only resolved.
        """
        path = path.resolve()
        return self.base / path.relative_to(self.head) if self.is_head(path) else path

    def argument_to_base(self, argument: str) -> str:
        """Point an argument of pytest at the base, if it is an absolute path in the change."""
        if f"{argument}/".startswith(f"{self.head}/"):
            return f"{self.base}{argument.removeprefix(str(self.head))}"
        return argument

    def import_roots(self, origins: set[tuple[str, str]], env: dict[str, str]) -> list[Path]:
        """Return the base's folders that must come first on the path.

        An editable install of the change would win otherwise.
        """
        roots = [Path(entry).resolve() for entry in env["PYTHONPATH"].split(os.pathsep)]
        for module, file in sorted(origins):
            path = Path(file)
            if self.is_head(path):
                roots.append(_import_root(module, path))
            else:  # perhaps a copy of the project that was installed the ordinary way
                roots += [self.head / folder for folder in self._folders_with(module)]
        return list(dict.fromkeys(self.to_base(root) for root in roots if self.is_head(root)))

    def mend_links(self) -> None:
        """Redirect the base's links that lead to the change's files, as absolute links would."""
        for parent, folders, names in os.walk(self.base):
            for link in filter(Path.is_symlink, (Path(parent, n) for n in [*folders, *names])):
                target = Path(os.path.realpath(link))
                if self.is_head(target) and os.path.lexists(counterpart := self.to_base(target)):
                    link.unlink()
                    link.symlink_to(counterpart)

    def copy_to_base(self, files: Iterable[Path]) -> None:
        """Give the base the change's version of those of these files that the change has."""
        for file in filter(Path.is_file, files):
            copy = self.base / file.relative_to(self.head)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.unlink(missing_ok=True)  # it may be a link
            shutil.copyfile(file, copy)

    def check_change_was_not_read(self, opened: set[Path], changed: list[Path]) -> None:
        """Raise if the run has opened a file that the change has touched, or its bytecode."""
        touched = set(changed)
        for path in sorted(filter(self.is_head, opened)):
            if path.parent.name == "__pycache__":
                path = path.parent.with_name(f"{path.name.partition('.')[0]}.py")  # noqa: PLW2901
            if not touched.isdisjoint([path, *path.parents]):
                raise SetupError(f"it read the change's file {path.relative_to(self.head)}")

    def check_base_was_imported(
        self, origins: set[tuple[str, str]], entries: list[dict[str, Any]]
    ) -> None:
        """Raise unless the run used the base's code. Otherwise any regression would be excused."""
        copies = self._installed_from_head(origins)
        for module, file in sorted(origins):
            path = Path(file)
            from_base = path.is_relative_to(self.base.parent)
            if (
                self.is_head(path)
                or path in copies
                or (self._folders_with(module) and not from_base)
            ):
                raise SetupError(f"it imported {module} from {file}, not from its own checkout")
        for entry in entries:  # a process that died could not report its last imports
            call = entry.get("call", {})
            stack = call.get("longrepr", "") if "death" in call else ""
            for line in stack.splitlines():
                if line.startswith('  File "') and self.is_head(Path(line.split('"')[1])):
                    raise SetupError(f"it ran the change's code: {line.strip()}")

    def _folders_with(self, module: str) -> list[str]:
        """Return the usual source folders in which the base has a module of this name."""
        name = module.replace(".", "/")
        candidates = (f"{name}/__init__.py", f"{name}.py")
        return [f for f in (".", "src") if any((self.base / f / c).is_file() for c in candidates)]

    def _installed_from_head(self, origins: set[tuple[str, str]]) -> set[Path]:
        """Return the files of packages that were built from the change's tree and installed."""
        folders = {str(_import_root(module, Path(file))) for module, file in origins}
        installed: set[Path] = set()
        for package in metadata.distributions(path=sorted(folders)):
            url = urlsplit(json.loads(package.read_text("direct_url.json") or "{}").get("url", ""))
            source = Path(unquote(url.path)).resolve()
            if url.scheme == "file" and source.is_dir() and self.is_head(source):
                files = (str(file.locate()) for file in package.files or ())
                installed.update(Path(file) for file in files if "editable" not in Path(file).name)
        return installed


def _import_root(module: str, file: Path) -> Path:
    """Return the folder on the import path in which a module was found."""
    depth = module.count(".") + (file.stem == "__init__")
    return file.parents[min(depth, len(file.parents) - 1)]
