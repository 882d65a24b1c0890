"""Save and restore every generator that a call can draw from, so both passes keep in step."""

from __future__ import annotations

import random
import sys
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

from compileci.harness.runtime import seeding
from compileci.harness.values import objects
from compileci.harness.values.arrays import bytes_of, raw_access
from compileci.harness.values.objects import is_a
from compileci.harness.values.walking import is_generator

#: By the generator's name. States can be compared with `==`, and pickled.
States = dict[str, Any]


def default_generators() -> dict[str, Any]:
    """Return the global generators of Python, torch and NumPy, by name."""
    found = {"random": random._inst, "torch": torch.default_generator}
    if numpy := sys.modules.get("numpy.random"):
        found["numpy"] = numpy.mtrand._rand
    if torch.cuda.is_initialized():
        found |= {f"cuda:{n}": each for n, each in enumerate(torch.cuda.default_generators)}
    return found


def generators_in_modules(names: Iterable[str]) -> dict[str, Any]:
    """Find a library's own generators: in its globals, or on a class or an object there."""
    found = {}
    for module in names:
        for name, value in objects.own_dict(sys.modules.get(module)).items():
            held = vars(value) if is_a(value, type) else objects.own_dict(value)
            inner = {} if is_a(value, type(sys)) else held
            for key, candidate in [("", value), *inner.items()]:
                if is_generator(candidate):
                    found[f"{module}.{name}.{key}"] = candidate
    return found


def states(generators: Mapping[str, Any]) -> States:
    """Return the generators' states, and how many unseeded generators have been made."""
    found = {name: _state(generator) for name, generator in generators.items()}
    return found | {"unseeded": seeding.unseeded.position}


def describe(generator: Any) -> str:
    """Return a generator's type, with a digest of its state."""
    return f"{type(generator).__name__} in state #{zlib.crc32(repr(_state(generator)).encode()):x}"


def restore(generators: Mapping[str, Any], wanted: States) -> None:
    """Set each generator that has a state in `wanted`."""
    seeding.unseeded.position = wanted.get("unseeded", seeding.unseeded.position)
    for name in generators.keys() & wanted.keys():
        generator, state = generators[name], wanted[name]
        if is_a(generator, random.Random):
            random.Random.setstate(generator, state)
        elif torch.Generator in type(generator).__mro__:
            with raw_access():
                generator.set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))
        elif hasattr(generator, "set_state"):
            generator.set_state(_as_arrays(state))
        else:
            generator.bit_generator.state = _as_arrays(state)


def advance(generators: Mapping[str, Any]) -> None:
    """Draw one number from each generator."""
    for generator in generators.values():
        if torch.Generator in type(generator).__mro__:
            torch.rand((), generator=generator, device=generator.device)
        else:
            generator.random()


@contextmanager
def preserved() -> Iterator[None]:
    """Undo whatever is drawn from the default generators inside."""
    before = states(default_generators())
    try:
        yield
    finally:
        restore(default_generators(), before)


def _state(generator: Any) -> Any:
    if is_a(generator, random.Random):
        return random.Random.getstate(generator)
    if torch.Generator in type(generator).__mro__:
        with raw_access():
            state = generator.get_state()
            return bytes(bytes_of(state))
    is_legacy = hasattr(generator, "get_state")
    return _as_bytes(generator.get_state(False) if is_legacy else generator.bit_generator.state)


def _as_bytes(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _as_bytes(value) for key, value in state.items()}
    return (state.dtype.str, state.tobytes()) if getattr(state, "ndim", 0) else state


def _as_arrays(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _as_arrays(value) for key, value in state.items()}
    is_an_array = isinstance(state, tuple)
    return sys.modules["numpy"].frombuffer(state[1], state[0]).copy() if is_an_array else state
