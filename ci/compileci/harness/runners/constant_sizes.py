"""Watch which dynamic sizes become constants of a graph, so that each value needs its own."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

from torch.fx.experimental.sym_node import SymNode

#: The attribute of a shape environment that holds the symbols which Python has read.
_READ = "_compileci_read"
_LOCAL = re.compile(r"\bL\['(\w+)'\]")


@contextmanager
def watching() -> Iterator[None]:
    """Note each size that is turned into a Python number inside, as by `range(n)` or `int(n)`.

    A comparison is none of those. It makes a special case, and one more graph serves the rest.
    """

    def noting(read: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(read)
        def read_and_note(node: Any, *args: Any, **kwargs: Any) -> Any:
            if node.shape_env is not None:
                vars(node.shape_env).setdefault(_READ, set()).update(node.expr.free_symbols)
            return read(node, *args, **kwargs)

        return read_and_note

    with ExitStack() as stack:
        for name in ("guard_int", "guard_float"):
            stack.enter_context(mock.patch.object(SymNode, name, noting(getattr(SymNode, name))))
        yield


def with_plain_names(text: str) -> str:
    """Return a text with `x` in place of dynamo's `L['x']`."""
    return _LOCAL.sub(r"\1", text)


def list_read(shape_env: Any) -> set[Any]:
    """Return the symbols that Python has read while `watching`."""
    return set(vars(shape_env).get(_READ, ()))


def list_fixed(shape_env: Any) -> set[Any]:
    """Return the symbols that are known by now to have one value."""
    return {symbol for symbol, value in shape_env.replacements.items() if value.is_number}


def describe(shape_env: Any, fixed_before_the_backend: Collection[Any]) -> dict[str, str]:
    """Return the sizes that Python has read, and those that the backend has fixed.

    Each is spelt as in a guard, such as `x.size()[1]`, and has dynamo's comment on its line.
    """
    symbols = list_fixed(shape_env).difference(fixed_before_the_backend)
    found = {}
    for symbol in symbols | list_read(shape_env):
        place = shape_env.replacements_slocs.get(symbol)
        for source in shape_env.var_to_sources.get(symbol, ()):
            name = source.name() if callable(source.name) else source.name  # a method up to 2.9
            found[with_plain_names(name)] = str(place and place.maybe_user_loc)
    return found
