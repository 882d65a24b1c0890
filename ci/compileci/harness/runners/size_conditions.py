"""Find the shapes at which the trace of an exported program may not hold.

Tracing takes one side of each branch on a size, and notes that as a condition. An ONNX model has
no such conditions, so it takes the same side at every size, without a word.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import sympy
import torch
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from compileci.harness.runners import constant_sizes
from compileci.harness.runners.base import Crossing
from compileci.harness.values.resizing import MAX_ELEMENTS, Shapes

#: By a symbol, or a formula of symbols, its value.
_Sizes = dict[Any, int]
_SMALL_SIZES = range(2, 33)
#: The sizes to try for one that Python has read, since no condition says what it does with it.
_SPREAD_SIZES = (33, 129, 513, 2049, 16385)
#: How many sizes are scanned for a condition that no likely size breaks, and how many will do.
_SCANNED, _ENOUGH = 4096, 8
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
        self._read = constant_sizes.list_read(environment) if environment else set()
        found = dict.fromkeys(_list_conditions(program, environment) if environment else ())
        self._conditions = [each for each in found if set() < each.free_symbols <= {*self._own}]

    def list_crossings(self) -> Iterator[Crossing]:
        """Yield each way to break a condition of the trace."""
        for condition in self._conditions:
            yield from self._cross_in_each_way(condition)
        for symbol, axes in self._axes.items():
            # Axes that share a symbol must be equal or broadcast, and a formula must hold.
            for index, axis in axes if len(axes) > 1 or not symbol.is_Symbol else ():
                for size in (self._example[index][axis] + 1, 1):
                    shapes = [list(shape) for shape in self._example]
                    shapes[index][axis] = size
                    yield Crossing(f"{symbol} at {index, axis}: {size}", [(*map(tuple, shapes),)])
        for symbol in [each for each in self._own if each in self._read]:
            for size in _SPREAD_SIZES:
                sizes = self._shrink(self._own | {symbol: size}, {symbol})
                if self._fits(sizes):
                    yield Crossing(f"{symbol}: {size}", [self._to_shapes(sizes)], is_a_sample=True)

    def _cross_in_each_way(self, condition: Any) -> Iterator[Crossing]:
        """Yield a crossing for each set of sizes that can break a condition.

        Shapes that break the fewest other conditions come first, since eager may need those.
        """
        symbols = tuple(sorted(condition.free_symbols, key=str))
        # Beyond the condition, eager may need another tensor to have the same size.
        with_equals = tuple(s for s in self._own if self._own[s] in map(self._own.get, symbols))
        ways = dict.fromkeys([*((each,) for each in symbols), symbols, with_equals])
        values = self._list_values(condition)
        found = {
            moved: self._break(condition, (dict.fromkeys(moved, value) for value in values))
            for moved in ways
        }
        if not any(found.values()):
            found = {symbols: self._break(condition, _scan(symbols), limit=_ENOUGH)}
        fewest = min(map(self._count_elements, itertools.chain(*found.values())), default=None)
        if _may_be_broken(condition) if fewest is None else MAX_ELEMENTS < fewest < _INDEX_LIMIT:
            yield Crossing(str(condition), [])
        for moved, crossing in found.items():
            if fitting := sorted(filter(self._fits, crossing), key=self._count_broken):
                yield Crossing(f"{condition} by {moved}", list(map(self._to_shapes, fitting)))

    def _break(
        self, condition: Any, changes: Iterable[_Sizes], limit: int | None = None
    ) -> list[_Sizes]:
        """Return the sizes after each of these changes that breaks a condition."""
        breaking = (each for each in changes if not _holds(condition, self._own | each))
        return [
            self._shrink(self._own | each, {*each, *condition.free_symbols})
            for each in itertools.islice(breaking, limit)
        ]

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


def _scan(symbols: tuple[Any, ...]) -> Iterator[_Sizes]:
    """Yield all small sizes of one symbol or two, as an equation on a product may need."""
    for pair in itertools.combinations(symbols[-3:], 2):
        for values in itertools.product(range(2, math.isqrt(_SCANNED) + 1), repeat=2):
            yield dict(zip(pair, values, strict=True))
    for symbol in symbols:
        yield from ({symbol: value} for value in range(2, _SCANNED))


def _may_be_broken(condition: Any) -> bool:
    """Return whether a condition that no tried size breaks may yet be the library's own branch.

    torch's own say that a tensor is not empty or broadcast, or that its indices are narrow.
    """
    numbers = [abs(int(each)) for each in condition.atoms(sympy.Integer)]
    sides = (abs(int(each)) for each in condition.args if each.is_Integer)
    return all(each > 1 for each in sides) and 1 < max(numbers, default=0) < _INDEX_LIMIT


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
