"""Check the custom operators that a call reaches against their schemas and their fake kernels."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from compileci.harness.calls import records
from compileci.harness.spec import Call
from compileci.harness.values.copying import Inputs
from compileci.harness.values.walking import tensors_in
from compileci.protocol.differences import Difference

#: The namespaces of the operators that come with torch. Its private ones begin with `_`.
_OF_TORCH = re.compile(
    r"_.*|aten|prims?|c10d\w*|fsdp|inductor\w*|mkl\w*|onednn|onnx\w*|profiler|quantiz\w+|sparse"
)
#: An operator is checked on this many of its signatures in one call.
_MAX_SIGNATURES = 8
#: By opcheck's test, the name of the check and the sign of a verdict in an error. Other errors
#: say that the test could not be made, as for an operator that has no fake kernel.
_TESTS = {
    "test_schema": ("declaration", re.compile(r"is not defined|alias|directly return")),
    "test_faketensor": ("fake kernel", re.compile(r"on FakeTensor and concrete Tensors")),
}


class CustomOperators(TorchDispatchMode):  # type: ignore[misc, unused-ignore]
    """Keeps a copy of the arguments of each custom operator that runs inside."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self._calls: dict[tuple[Any, str], Call] = {}
        self._signatures: Counter[Any] = Counter()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if isinstance(func, torch._ops.OpOverload) and not _OF_TORCH.fullmatch(func.namespace):
            with suppress(Exception):
                self._keep(func, Call(*args, **(kwargs or {})))
        return func(*args, **(kwargs or {}))

    def _keep(self, operator: Any, call: Call) -> None:
        given = call.args, call.kwargs
        sizes = list(map(records.sizes_and_strides, tensors_in(given)))
        key = operator, repr((records.arguments(call), sizes))
        if key not in self._calls and self._signatures[operator] < _MAX_SIGNATURES:
            self._signatures[operator] += 1
            args, kwargs = tree_map_only(torch.Tensor, torch.Tensor.detach, given)
            self._calls[key] = Inputs(Call(*args, **kwargs)).call

    def find_faults(self) -> list[Difference]:
        """Return the first fault of each operator in each of `torch.library.opcheck`'s tests."""
        found: dict[tuple[str, str], Difference] = {}
        for (operator, _), call in self._calls.items():
            for fault in _check(operator, call):
                found.setdefault((fault.path, fault.check), fault)
        return list(found.values())


def _check(operator: Any, call: Call) -> Iterator[Difference]:
    results = torch.library.opcheck(
        operator, call.args, call.kwargs, test_utils=tuple(_TESTS), raise_exception=False
    )
    for test, (check, verdict) in _TESTS.items():
        if verdict.search(message := str(results[test])):
            described = f"{operator.name()}({', '.join(records.arguments(call))})"
            yield Difference(check, f"{described}: {message.strip()[:400]}", path=operator.name())
