"""Make a call with other tensors in place of those that it is given."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import torch

from compileci.harness.spec import Call
from compileci.harness.values.copying import with_tensors
from compileci.harness.values.tensors import is_inexact
from compileci.harness.values.walking import tensors_in


def given_tensors(call: Call) -> list[torch.Tensor]:
    """Return a call's dense tensors, without those of modules."""
    arguments = [*call.args, *call.kwargs.values()]
    found = tensors_in([each for each in arguments if not isinstance(each, torch.nn.Module)])
    return [t for t in found if t.layout == torch.strided and not (t.is_nested or t.is_quantized)]


def map_tensors(
    call: Call, chosen: Iterable[torch.Tensor], change: Callable[[torch.Tensor], torch.Tensor]
) -> Call:
    """Return the call with `change` applied to the chosen tensors.

    `change` takes and returns plain tensors. Each keeps its class and its need of a gradient.
    """
    changed = {id(t): wrap_like(t, change(t.detach().as_subclass(torch.Tensor))) for t in chosen}
    return replace_tensors(call, changed)


def replace_tensors(call: Call, by_id: dict[int, torch.Tensor]) -> Call:
    """Return the call with the tensors of these ids replaced, in new containers and objects."""
    given = call.args, call.kwargs
    args, kwargs = with_tensors(given, (by_id.get(id(t), t) for t in tensors_in(given)))
    return Call(*args, **kwargs)


def wrap_like(old: torch.Tensor, data: torch.Tensor) -> torch.Tensor:
    """Give data the class, the attributes and the need of a gradient that an old tensor has."""
    requires_grad = old.requires_grad and is_inexact(data)
    new = torch.Tensor._make_subclass(type(old), data, requires_grad)
    vars(new).update(vars(old))
    return new.clone() if requires_grad and not old.is_leaf else new
