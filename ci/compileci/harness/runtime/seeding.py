"""Make both passes draw the same numbers, from the first import on. It does not import torch."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import random
import sys
import types
import zlib
from dataclasses import dataclass
from typing import Any

from compileci.harness.runtime import isolation

_seed_of_python = random.Random.seed


@dataclass
class _Unseeded:
    """Stands in for the system's entropy where a generator is made without a seed."""

    #: The last seed, and how many such generators there have been since.
    position: tuple[int, int] = (0, 0)

    def next_seed(self, _bits: int = 0) -> int:
        self.position = self.position[0], self.position[1] + 1
        return zlib.crc32(repr(self.position).encode())


unseeded = _Unseeded()


def seed(name: str) -> None:
    """Seed every generator from the name of a file or fixture. A test has none, and gets seed 0."""
    unseeded.position = zlib.crc32(name.encode(errors="replace")), 0
    isolation.seed(unseeded.position[0])


def begin() -> None:
    """Take control of seeding, before any conftest file and without importing torch.

    A project may need to set variables before torch is imported.
    """
    if random.Random.seed is _seed_of_python:
        random.Random.seed = _seed  # type: ignore[method-assign]
        sys.meta_path.insert(0, _SeedOnImport())
        for name in sys.modules.keys() & _SeedOnImport.NAMES:
            _loaded(sys.modules[name])
    seed("")


def _seed(self: random.Random, a: Any = None, version: int = 2) -> None:
    """Replace `Random.seed`, so that a library's unseeded generator is the same in both passes."""
    caller = sys._getframe(1)
    while caller.f_back and caller.f_globals.get("__name__") == "random":
        caller = caller.f_back
    # The names of temporary files, say, must stay different in every process.
    is_python = str(caller.f_globals.get("__name__")).partition(".")[0] in sys.stdlib_module_names
    _seed_of_python(self, unseeded.next_seed() if a is None and not is_python else a, version)


def _loaded(module: types.ModuleType) -> None:
    """Seed torch or NumPy as soon as it is imported."""
    if module.__name__ == "torch":
        module.default_generator.manual_seed(unseeded.position[0])
        module.cuda.manual_seed_all(unseeded.position[0])
    else:
        module.seed(unseeded.position[0])
        module.bit_generator.randbits = unseeded.next_seed


class _SeedOnImport:
    """An import finder that has torch and NumPy seeded as they are loaded."""

    NAMES = frozenset({"torch", "numpy.random"})

    def __init__(self) -> None:
        self._is_searching = False

    def find_spec(self, name: str, *_where: Any) -> importlib.machinery.ModuleSpec | None:
        if name not in self.NAMES or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec and isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            spec.loader = _SeedingLoader(spec.loader.name, spec.loader.path)
        return spec


class _SeedingLoader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: types.ModuleType) -> None:
        super().exec_module(module)
        _loaded(module)
