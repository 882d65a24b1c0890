"""Copy a call's arguments so that a call on the copy reaches none of the test's own objects.

`copy.deepcopy` cannot: it leaves closures pointing at the originals, runs the objects' own code,
and copies weights that are only read.
"""

from __future__ import annotations

import collections
import copy
import functools
import io
import itertools
import logging
import re
import threading
import types
import weakref
from collections.abc import Callable
from typing import Any

import torch

from compileci.harness.values import contents, objects
from compileci.harness.values.objects import is_a

_SHARED = (
    *(type(None), type(...), str, frozenset, type, re.Pattern, logging.Logger, torch.Size),
    *(types.ModuleType, types.BuiltinFunctionType, types.CodeType, property),
    *(types.MethodDescriptorType, type(threading.Lock()), type(threading.RLock())),
    *(torch._ops.OpOverload, torch._ops.OpOverloadPacket, torch._C.ScriptFunction),
    *(kind for kind in (*contents.NUMBERS, *contents.VALUE_TYPES) if kind is not bytearray),
)
_COPIED_BY_PYTHON = (bytearray, io.StringIO, io.BytesIO, itertools.count)
_COPIED_PACKAGES = ("numpy", "PIL", "datetime", "decimal", "fractions", "uuid")
_CONTAINERS = (collections.OrderedDict, collections.defaultdict, dict, list, set, collections.deque)


class UncopyableError(Exception):
    """It holds a file, a mock, an iterator or something else that exists only once."""


class Copier:
    """Objects that are one in the original are one in the copy, and so is shared memory."""

    def __init__(
        self, may_share: Callable[[torch.UntypedStorage], bool], change: Callable[[Any], Any]
    ) -> None:
        """`may_share` says which memory needs no copy. `change` is applied to every tensor."""
        self._may_share = may_share
        self._change = change
        self._copies: dict[int, Any] = {}
        self._storages: dict[int, torch.UntypedStorage] = {}
        self._originals: list[Any] = []  # so that no id is used twice

    def copy(self, value: Any) -> Any:
        """Raises UncopyableError."""
        if contents.is_a_containers_method(value):
            return getattr(self.copy(value.__self__), value.__name__)
        if is_a(value, _SHARED):
            return value
        if id(value) not in self._copies:
            self._originals.append(value)
            self._copies[id(value)] = self._made(value)
        return self._copies[id(value)]

    def _made(self, value: Any) -> Any:
        kind = type(value)
        if is_a(value, torch.Tensor):
            return self._filled(value, self._tensor(value))
        if is_a(value, (types.FunctionType, types.CellType, types.MethodType, functools.partial)):
            return self._callable(value)
        if is_a(value, tuple):
            items = list(map(self.copy, value))
            is_native = "n_fields" in vars(kind)
            return self._filled(value, kind(items) if is_native else tuple.__new__(kind, items))
        if is_a(value, weakref.ref):
            return value if value() is None else weakref.ref(self.copy(value()))
        is_foreign = objects.package_of(kind) in _COPIED_PACKAGES
        if is_foreign or is_a(value, _COPIED_BY_PYTHON) or contents.is_generator(value):
            return copy.deepcopy(value)
        if base := next((base for base in _CONTAINERS if is_a(value, base)), None):
            return self._container(value, base)
        is_closed = objects.is_machinery(kind) and not is_a(value, contents.NAMESPACES)
        if is_closed or hasattr(kind, "__del__"):  # a copy's would free what the original needs
            raise UncopyableError(kind.__name__)
        try:
            blank = (
                types.SimpleNamespace() if kind is types.SimpleNamespace else object.__new__(kind)
            )
        except TypeError:  # a class of an extension
            raise UncopyableError(kind.__name__) from None
        return self._filled(value, blank)

    def _filled(self, value: Any, new: Any) -> Any:
        self._copies[id(value)] = new
        for name, held in objects.attributes(value).items():
            objects.set_attribute(new, name, self.copy(held))
        return new

    def _container(self, value: Any, base: Any) -> Any:
        new = self._copies[id(value)] = base.__new__(type(value))
        if issubclass(base, dict):
            for key, held in base.items(value):
                base.__setitem__(new, self.copy(key), self.copy(held))
            if base is collections.defaultdict:
                new.default_factory = self.copy(value.default_factory)
        else:
            limit = [value.maxlen] if base is collections.deque else []
            base.__init__(new, map(self.copy, base.__iter__(value)), *limit)
        return self._filled(value, new)

    def _callable(self, value: Any) -> Any:
        if is_a(value, types.MethodType):
            return types.MethodType(value.__func__, self.copy(value.__self__))
        if is_a(value, functools.partial):
            args, keywords = self.copy((value.args, value.keywords))
            return self._filled(value, functools.partial(self.copy(value.func), *args, **keywords))
        if is_a(value, types.CellType):
            cell = self._copies[id(value)] = types.CellType()
            if value != cell:  # both are empty otherwise
                cell.cell_contents = self.copy(value.cell_contents)
            return cell
        if not value.__closure__:
            return value
        cells = tuple(map(self.copy, value.__closure__))
        function = types.FunctionType(
            value.__code__, value.__globals__, value.__name__, value.__defaults__, cells
        )
        function.__kwdefaults__, function.__dict__ = value.__kwdefaults__, dict(vars(value))
        return function

    def _tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        with torch._C.DisableTorchFunction(), torch.inference_mode(False), torch.enable_grad():
            if is_a(tensor, torch.nn.parameter.UninitializedTensorMixin):
                return copy.deepcopy(tensor)
            if not contents.has_values(tensor):
                raise UncopyableError(type(tensor).__name__)
            data = self._change(self._data(tensor.detach()))
            new = torch.Tensor._make_subclass(type(tensor), data, tensor.requires_grad)
            if not tensor.is_leaf:  # autograd lets a function write to this, but not to a leaf
                return new.clone().as_subclass(type(tensor))
            if tensor.grad is not None:
                new.grad = self.copy(tensor.grad)
            return new

    def _data(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_conj():
            return tensor.clone()
        storage = tensor.untyped_storage()
        if storage._cdata not in self._storages:
            self._storages[storage._cdata] = (
                storage if self._may_share(storage) else storage.clone()
            )
        view = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
        where = tensor.storage_offset(), tensor.shape, tensor.stride()
        return view.set_(self._storages[storage._cdata], *where)
