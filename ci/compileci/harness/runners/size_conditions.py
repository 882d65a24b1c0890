"""Find the shapes at which the trace of an exported program may not hold.

Tracing takes one side of each branch on a size, and notes that as a condition. An ONNX model has
no such conditions, so it takes the same side at every size, without a word.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import sympy
import torch
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from compileci.harness.values.resizing import MAX_ELEMENTS, Shapes

#: The index of an input, and of one of its axes.
_Axis = tuple[int, int]


def list_crossing_shapes(program: torch.export.ExportedProgram, example: Shapes) -> list[Shapes]:
    """Return, for each condition and each size in it, shapes that break that condition.

    They break as few others as they can, since eager is likely to need those.
    """
    sizes = _find_symbolic_sizes(program)
    conditions = _list_conditions(program, sizes)
    chosen: dict[Shapes, None] = {}
    for axes in _group_axes(sizes):
        index, axis = axes[0]
        values = _list_values(example[index][axis], example, conditions)
        tried = filter(_is_small_enough, (_with_size(example, axes, each) for each in values))
        broken = {shapes: set(_list_broken(conditions, sizes, shapes)) for shapes in tried}
        for condition in conditions:
            if crossing := [shapes for shapes in broken if condition in broken[shapes]]:
                chosen[min(crossing, key=lambda shapes: len(broken[shapes]))] = None
    return [*chosen, *_with_unequal_sizes(example, sizes)]


def _find_symbolic_sizes(program: torch.export.ExportedProgram) -> dict[_Axis, Any]:
    """Return the `SymNode` of each axis that has stayed dynamic."""
    values = {node.name: node.meta.get("val") for node in program.graph.nodes}
    inputs = (values.get(name) for name in program.graph_signature.user_inputs)
    return {
        (index, axis): size.node
        for index, tensor in enumerate(inputs)
        for axis, size in enumerate(getattr(tensor, "shape", ()))
        if isinstance(size, torch.SymInt) and size.node.expr.free_symbols
    }


def _list_conditions(program: torch.export.ExportedProgram, sizes: dict[_Axis, Any]) -> list[Any]:
    """Return the program's guards, assertions and bounds that rest on the inputs' sizes alone."""
    if not sizes:
        return []
    environment = next(iter(sizes.values())).shape_env
    asserted = (each for group in environment.deferred_runtime_asserts.values() for each in group)
    found = [environment.replace(each.expr) for each in (*environment.guards, *asserted)]
    for size, bounds in program.range_constraints.items():
        found += [size >= bounds.lower] if isinstance(bounds.lower, sympy.Integer) else []
        found += [size <= bounds.upper] if isinstance(bounds.upper, sympy.Integer) else []
    known = {node.expr for node in sizes.values()}
    return [each for each in dict.fromkeys(found) if set() < each.free_symbols <= known]


def _group_axes(sizes: dict[_Axis, Any]) -> list[list[_Axis]]:
    """Return the axes that must change together, as they share a symbol."""
    groups = defaultdict(list)
    for axis, node in sizes.items():
        groups[node.expr].append(axis)
    return list(groups.values())


def _list_values(size: int, example: Shapes, conditions: list[Any]) -> list[int]:
    """Return the values to try in place of a size, the least first, and 1 last."""
    named = {abs(int(number)) for each in conditions for number in each.atoms(sympy.Integer)}
    values = {number + step for number in named for step in (-1, 0, 1)}
    values |= {*range(2, 18), *(each for shape in example for each in shape)}
    values |= {size << power for power in range(MAX_ELEMENTS.bit_length())}
    return [*sorted(each for each in values if each > 1), 1]


def _with_unequal_sizes(example: Shapes, sizes: dict[_Axis, Any]) -> Iterator[Shapes]:
    """Yield shapes in which one axis has left the others of its symbol, or its formula."""
    for axes in _group_axes(sizes):
        if len(axes) > 1 or not sizes[axes[0]].expr.is_Symbol:
            for index, axis in axes:
                if (size := example[index][axis]) > 1:  # beside 1, it would be broadcast
                    yield _with_size(example, [(index, axis)], size + 1)


def _with_size(example: Shapes, axes: list[_Axis], size: int) -> Shapes:
    return tuple(
        tuple(size if (index, axis) in axes else old for axis, old in enumerate(shape))
        for index, shape in enumerate(example)
    )


def _is_small_enough(shapes: Shapes) -> bool:
    return all(math.prod(shape) <= MAX_ELEMENTS for shape in shapes)


def _list_broken(conditions: list[Any], sizes: dict[_Axis, Any], shapes: Shapes) -> Iterator[Any]:
    values = {node.expr: shapes[index][axis] for (index, axis), node in sizes.items()}
    for condition in conditions:
        try:
            holds = sympy_interp(PythonReferenceAnalysis, values, condition)
        except (ArithmeticError, ValueError):
            holds = False
        if not holds:
            yield condition
