"""Find the shapes at which the trace of an exported program may not hold.

Tracing takes one side of each branch on a size, and notes that as a condition. An ONNX model has
no such conditions, so it takes the same side at every size, without a word.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import sympy
import torch
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from compileci.harness.values.resizing import MAX_ELEMENTS, Shapes

#: By a symbol, or a formula of symbols, its value.
_Sizes = dict[Any, int]
_SMALL_SIZES = range(2, 33)
#: From this many elements on, conditions are torch's own, on the width of its indices.
_INDEX_LIMIT = 2**31 - 1


class SizeConditions:
    """The conditions that a trace has put on the sizes of its inputs."""

    def __init__(self, program: torch.export.ExportedProgram, example: Shapes) -> None:
        self._example = example
        values = {node.name: node.meta.get("val") for node in program.graph.nodes}
        inputs = (values.get(name) for name in program.graph_signature.user_inputs)
        #: By symbol, the index of each input that has it, and of the axis.
        self._axes: dict[Any, list[tuple[int, int]]] = defaultdict(list)
        environment = None
        for index, tensor in enumerate(inputs):
            for axis, size in enumerate(getattr(tensor, "shape", ())):
                if isinstance(size, torch.SymInt) and size.node.expr.free_symbols:
                    self._axes[size.node.expr].append((index, axis))
                    environment = size.node.shape_env
        self._own = {symbol: example[at][axis] for symbol, [(at, axis), *_] in self._axes.items()}
        found = dict.fromkeys(_list_conditions(program, environment) if environment else ())
        self._conditions = [each for each in found if set() < each.free_symbols <= {*self._own}]

    def list_crossings(self) -> Iterator[tuple[str, list[Shapes]]]:
        """Yield each condition with shapes that break it, once for each way to do so.

        Those that break the fewest other conditions come first, since eager may need those. A
        condition has no shapes if only tensors that are too large to try break it.
        """
        for condition in self._conditions:
            symbols = sorted(condition.free_symbols, key=str)
            ways = dict.fromkeys([*((each,) for each in symbols), tuple(symbols)])
            crossings = {moved: list(self._cross(condition, moved)) for moved in ways}
            fewest = min(map(self._count_elements, itertools.chain(*crossings.values())), default=0)
            if MAX_ELEMENTS < fewest < _INDEX_LIMIT:
                yield str(condition), []
            for moved, crossing in crossings.items():
                if fitting := sorted(filter(self._fits, crossing), key=self._count_broken):
                    yield f"{condition} by {moved}", list(map(self._to_shapes, fitting))
        for symbol, axes in self._axes.items():
            # Axes that share a symbol must be equal, and one with a formula must follow it.
            for index, axis in axes if len(axes) > 1 or not symbol.is_Symbol else ():
                shapes = [list(shape) for shape in self._example]
                shapes[index][axis] += 1
                yield f"{symbol} at {index, axis}", [tuple(map(tuple, shapes))]

    def _cross(self, condition: Any, moved: tuple[Any, ...]) -> Iterator[_Sizes]:
        """Yield the sizes that break a condition by giving these symbols another value."""
        for value in self._list_values(condition):
            if not _holds(condition, sizes := self._own | dict.fromkeys(moved, value)):
                yield self._shrink(sizes, condition.free_symbols)

    def _list_values(self, condition: Any) -> list[int]:
        """Return the sizes to try, the least first, and 1 last."""
        named = {abs(int(number)) for number in condition.atoms(sympy.Integer)}
        values = {number + step for number in named for step in (-1, 0, 1)}
        values |= {*_SMALL_SIZES, *self._own.values()}
        for symbol in condition.free_symbols:
            values |= {self._own[symbol] << power for power in range(_INDEX_LIMIT.bit_length())}
        return [*sorted(each for each in values if each > 1), 1]

    def _shrink(self, sizes: _Sizes, kept: set[Any]) -> _Sizes:
        """Make other sizes as small as their conditions allow, until the tensors fit."""
        for symbol in [each for each in sizes if each not in kept]:
            if self._fits(sizes):
                break
            smaller = (sizes | {symbol: size} for size in _SMALL_SIZES if size < sizes[symbol])
            broken = self._count_broken(sizes)
            sizes = next((each for each in smaller if self._count_broken(each) <= broken), sizes)
        return sizes

    def _count_broken(self, sizes: _Sizes) -> int:
        return sum(not _holds(condition, sizes) for condition in self._conditions)

    def _fits(self, sizes: _Sizes) -> bool:
        return self._count_elements(sizes) <= MAX_ELEMENTS

    def _count_elements(self, sizes: _Sizes) -> int:
        """Count the elements of the largest tensor."""
        return max(map(math.prod, self._to_shapes(sizes)))

    def _to_shapes(self, sizes: _Sizes) -> Shapes:
        shapes = [list(shape) for shape in self._example]
        for symbol, size in sizes.items():
            for index, axis in self._axes[symbol]:
                shapes[index][axis] = size
        return tuple(map(tuple, shapes))


def _list_conditions(program: torch.export.ExportedProgram, environment: Any) -> Iterator[Any]:
    """Yield a program's guards, its assertions and the bounds of its sizes."""
    asserted = itertools.chain(*environment.deferred_runtime_asserts.values())
    yield from (environment.replace(each.expr) for each in (*environment.guards, *asserted))
    for size, bounds in program.range_constraints.items():
        yield from [size >= bounds.lower] if isinstance(bounds.lower, sympy.Integer) else []
        yield from [size <= bounds.upper] if isinstance(bounds.upper, sympy.Integer) else []


def _holds(condition: Any, sizes: _Sizes) -> bool:
    try:
        return bool(sympy_interp(PythonReferenceAnalysis, sizes, condition))
    except (ArithmeticError, ValueError):
        return False
