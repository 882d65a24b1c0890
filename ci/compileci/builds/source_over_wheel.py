"""Lets a checkout of a companion's Python source run on the compiled files of the build's copy."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path

from compileci.common import console

# A finder, because `python -m pytest` puts the checkout itself ahead of every folder on the path.
_FINDER = (
    "import sys; from importlib.machinery import PathFinder; "
    "sys.meta_path.insert(0, type('Borrowed', (), {{'find_spec': staticmethod("
    "lambda name, *_, find=PathFinder.find_spec: "
    "find(name, [{folder!a}]) if name == {name!a} else None"
    ")}}))\n"
)


def find_unbuilt(home: Path, companions: Iterable[str]) -> Iterator[Path]:
    """Yield the checkout's copies of these packages that have no extension, and so cannot load."""
    for source in (home / folder / name for name in companions for folder in (".", "src")):
        if (source / "__init__.py").is_file() and not any(source.rglob("*.so")):
            yield source.resolve()


def borrow_binaries(source: Path, build_sites: list[str], site: Path) -> None:
    """Make a package importable from `site` as its source plus the files that only the wheel has.

    The package is a folder of links. Nothing happens if the build does not have it.
    """
    name = source.name
    wheel = next((Path(s, name) for s in build_sites if Path(s, name).is_dir()), None)
    if wheel is None:
        return
    console.say(f"{name}: the checkout's Python source, with the build's compiled files")
    folder = site.parent / "borrowed"
    (folder / name).mkdir(parents=True)
    # A module that the checkout has deleted must stay deleted, but version.py is generated.
    built = [*wheel.glob("*.so"), *wheel.glob("version.py")]
    for target in {path.name: path for path in [*built, *source.iterdir()]}.values():
        (folder / name / target.name).symlink_to(target)
    for libraries in wheel.parent.glob(f"{name}.libs"):
        (folder / libraries.name).symlink_to(libraries)
    (site / f"{name}_borrowed.pth").write_text(_FINDER.format(folder=str(folder), name=name))
