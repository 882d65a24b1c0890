"""The one copier: copy a call's arguments, so that a call on the copy leaves the originals alone.

`copy.deepcopy` cannot: it leaves closures pointing at the originals, runs the objects' own code,
and copies weights that are only read.
"""

from __future__ import annotations

import array
import collections
import copy
import functools
import inspect
import io
import itertools
import logging
import operator
import re
import threading
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch

from compileci.harness.spec import Call
from compileci.harness.values import objects, walking
from compileci.harness.values.objects import is_a
from compileci.harness.values.tensors import has_values
from compileci.harness.values.walking import tensors_in

#: Objects that cannot change, or that stand for something of the whole process.
_SHARED = (
    *(type(None), type(...), str, type, re.Pattern, logging.Logger, torch.Size),
    *(types.ModuleType, types.BuiltinFunctionType, types.CodeType, property),
    *(types.MethodDescriptorType, type(threading.Lock()), type(threading.RLock())),
    *(inspect.Signature, inspect.Parameter, types.GenericAlias, types.UnionType),
    *(operator.itemgetter, operator.attrgetter, type(functools.cache(print))),
    walking.CUSTOM_OPERATOR,
    *(torch._ops.OpOverload, torch._ops.OpOverloadPacket, torch._C.ScriptFunction),
    *(kind for kind in (*walking.NUMBERS, *walking.VALUE_TYPES) if kind is not bytearray),
)
_COPIED_BY_PYTHON = (array.array, bytearray, io.StringIO, io.BytesIO, itertools.count)
_COPIED_PACKAGES = ("numpy", "PIL", "datetime", "decimal", "fractions", "uuid")
_CONTAINERS = (collections.OrderedDict, collections.defaultdict, dict, list, set, collections.deque)

#: Applied to the data of each tensor that is copied, as to move it or to change its dtype.
TensorChange = Callable[[torch.Tensor], torch.Tensor]


def unchanged(tensor: torch.Tensor) -> torch.Tensor:
    return tensor


class UncopyableError(Exception):
    """A value holds a file, a mock, an iterator or something else that exists only once."""


class Copier:
    """Copies values. Objects that are one in the original are one in the copy, and so is memory.

    A strict copier runs none of the objects' code, and raises `UncopyableError` where it would
    have to. That is for the calls of a project's own tests, which were not written to be copied.
    Otherwise such an object goes to `copy.deepcopy`, and is shared if that cannot copy it either.
    A strict copier also keeps a view's base, on which the graph of the original call has guards.
    """

    def __init__(
        self,
        change: TensorChange = unchanged,
        *,
        is_strict: bool = False,
        may_share: Callable[[torch.UntypedStorage], bool] = lambda _: False,
    ) -> None:
        """`may_share` says which memory needs no copy."""
        self._change = change
        self._is_strict = is_strict
        self._may_share = may_share
        #: By the id of the original, as in the memo of `copy.deepcopy`.
        self.copies: dict[int, Any] = {}
        #: By the id of a copy that is no leaf in autograd, the leaf that it stems from.
        self.leaves: dict[int, torch.Tensor] = {}
        self._storages: dict[int, torch.UntypedStorage] = {}
        self._originals: list[Any] = []  # so that no id is used twice

    def copy(self, value: Any) -> Any:
        if walking.is_a_containers_method(value):
            return getattr(self.copy(value.__self__), value.__name__)
        is_a_marker = type(value) is object or objects.package_of(type(value)) == "typing"
        if is_a_marker or is_a(value, _SHARED):
            return value
        if id(value) not in self.copies:
            self._originals.append(value)
            self.copies[id(value)] = self._copy_anew(value)
        return self.copies[id(value)]

    def _copy_anew(self, value: Any) -> Any:
        kind = type(value)
        if is_a(value, torch.Tensor):
            return self._copy_tensor(value)
        if is_a(value, (types.FunctionType, types.CellType, types.MethodType, functools.partial)):
            return self._copy_callable(value)
        if is_a(value, tuple):
            items = list(map(self.copy, value))
            return self._copy_attributes(value, objects.tuple_like(value, items))
        if is_a(value, frozenset):
            members = frozenset.__new__(kind, map(self.copy, value))
            return members if tensors_in(value) else value
        if is_a(value, weakref.ref):
            return value if value() is None else weakref.ref(self.copy(value()))
        if walking.is_an_array_of_objects(value):
            new = self.copies[id(value)] = value.copy(order="C")
            for index, held in enumerate(value.flat):
                new.reshape(-1)[index] = self.copy(held)
            return new
        is_foreign = objects.package_of(kind) in _COPIED_PACKAGES
        if is_foreign or is_a(value, _COPIED_BY_PYTHON) or walking.is_generator(value):
            return copy.deepcopy(value)
        if base := next((base for base in _CONTAINERS if is_a(value, base)), None):
            return self._copy_container(value, base)
        has_its_own_way = hasattr(kind, "__deepcopy__") and not self._is_strict
        # The `__del__` of a copy would free what the original needs.
        if has_its_own_way or walking.is_opaque(value) or hasattr(kind, "__del__"):
            return self._copy_by_its_own_code(value)
        try:
            blank = kind() if kind is types.SimpleNamespace else object.__new__(kind)
        except TypeError:  # a class of an extension
            return self._copy_by_its_own_code(value)
        return self._copy_attributes(value, blank)

    def _copy_by_its_own_code(self, value: Any) -> Any:
        if self._is_strict:
            raise UncopyableError(type(value).__name__)
        if is_a(value, types.GeneratorType):
            raise TypeError("a call is made several times, so pass a list in place of a generator")
        memo = dict(self.copies)  # a failed attempt must leave no half-made copies behind
        try:
            new = copy.deepcopy(value, memo)
        except Exception:
            return value
        self.copies |= memo
        return new

    def _copy_attributes(self, value: Any, new: Any) -> Any:
        self.copies[id(value)] = new
        for name, held in objects.attributes(value).items():
            objects.set_attribute(new, name, self.copy(held))
        return new

    def _copy_container(self, value: Any, base: Any) -> Any:
        new = self.copies[id(value)] = base.__new__(type(value))
        if issubclass(base, dict):
            for key, held in base.items(value):
                base.__setitem__(new, self.copy(key), self.copy(held))
            if base is collections.defaultdict:
                new.default_factory = self.copy(value.default_factory)
        else:
            limit = [value.maxlen] if base is collections.deque else []
            base.__init__(new, map(self.copy, base.__iter__(value)), *limit)
        return self._copy_attributes(value, new)

    def _copy_callable(self, value: Any) -> Any:
        if is_a(value, types.MethodType):
            return types.MethodType(value.__func__, self.copy(value.__self__))
        if is_a(value, functools.partial):
            args, keywords = self.copy((value.args, value.keywords))
            new = functools.partial(self.copy(value.func), *args, **keywords)
            return self._copy_attributes(value, new)
        if is_a(value, types.CellType):
            cell = self.copies[id(value)] = types.CellType()
            if value != cell:  # both are empty otherwise
                cell.cell_contents = self.copy(value.cell_contents)
            return cell
        if not walking.holds_data(value):
            return value
        cells = tuple(map(self.copy, value.__closure__))
        function = types.FunctionType(
            value.__code__, value.__globals__, value.__name__, value.__defaults__, cells
        )
        function.__kwdefaults__, function.__dict__ = value.__kwdefaults__, dict(vars(value))
        return function

    def _copy_tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        if is_a(tensor, torch.nn.parameter.UninitializedTensorMixin):
            return copy.deepcopy(tensor)
        with torch._C.DisableTorchFunction():
            is_readable, is_inference = has_values(tensor), tensor.is_inference()
            if self._is_strict and not is_readable:
                raise UncopyableError(type(tensor).__name__)
            if self._is_strict and self._change is unchanged and _is_a_plain_view(tensor):
                with torch.inference_mode(False), torch.enable_grad():
                    where = tensor.shape, tensor.stride(), tensor.storage_offset()
                    return self._copy_attributes(tensor, self.copy(tensor._base).as_strided(*where))
            with torch.inference_mode(is_inference), torch.enable_grad():
                leaf = self._copy_as_a_leaf(tensor) if is_readable else self._copy_whole(tensor)
                new = leaf
                if not tensor.is_leaf:  # autograd lets a function write to this, but not to a leaf
                    new = leaf.clone().as_subclass(type(tensor)) if is_readable else leaf.clone()
                    self.leaves[id(new)] = leaf
                elif tensor.grad is not None:
                    new.grad = self.copy(tensor.grad)
        return self._copy_attributes(tensor, new) if is_readable else new

    def _copy_as_a_leaf(self, tensor: torch.Tensor) -> torch.Tensor:
        data = self._change(self._copy_data(tensor.detach()))
        return torch.Tensor._make_subclass(type(tensor), data, tensor.requires_grad)

    def _copy_whole(self, tensor: torch.Tensor) -> torch.Tensor:
        """Copy a tensor that has no memory of its own: a meta, nested or wrapper tensor."""
        data = self._change(tensor.detach().clone())
        if isinstance(tensor, torch.nn.Parameter):
            return torch.nn.Parameter(data, tensor.requires_grad)
        return data.requires_grad_(tensor.requires_grad)

    def _copy_data(self, tensor: torch.Tensor) -> torch.Tensor:
        """Copy a tensor's whole storage, and return the same view of the copy."""
        is_lazy = tensor.is_conj() or tensor.is_neg()  # its memory has other values than it shows
        if tensor.layout != torch.strided or tensor.is_quantized or is_lazy:
            return tensor.clone()
        storage = tensor.untyped_storage()
        if storage._cdata not in self._storages:
            self._storages[storage._cdata] = (
                storage if self._may_share(storage) else storage.clone()
            )
        view = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
        where = tensor.storage_offset(), tensor.shape, tensor.stride()
        return view.set_(self._storages[storage._cdata], *where)


def _is_a_plain_view(tensor: torch.Tensor) -> bool:
    """Return whether `as_strided` on a copy of a tensor's base gives a copy of the tensor."""
    base = tensor._base
    if base is None or {type(tensor), type(base)} != {torch.Tensor} or base.dtype != tensor.dtype:
        return False
    is_lazy = any(each.is_conj() or each.is_neg() for each in (tensor, base))
    is_dense = tensor.layout == base.layout == torch.strided and not base.is_quantized
    has_its_history = base.is_leaf and base.requires_grad == tensor.requires_grad != tensor.is_leaf
    return bool(is_dense and has_its_history and not (is_lazy or base.is_nested))


def with_tensors(value: Any, replacements: Iterable[Any]) -> Any:
    """Return a copy that holds the replacements where `tensors_in` finds the originals."""
    copier = Copier()
    pairs = zip(tensors_in(value), replacements, strict=True)
    copier.copies |= {id(old): new for old, new in pairs}
    return copier.copy(value)


class Inputs:
    """A call's own copy of its arguments, with their strides, offsets and shared memory."""

    def __init__(self, call: Call, change: TensorChange = unchanged, **options: Any) -> None:
        """The options are those of a `Copier`."""
        copier, given = Copier(change, **options), (call.args, call.kwargs)
        # The tensors come first, so that an object's own `__deepcopy__` finds their copies.
        self.tensors: list[torch.Tensor] = list(map(copier.copy, tensors_in(given)))
        self.args, self.kwargs = copier.copy(given)
        #: What gradients are taken for. They stay as they are when the call writes to `tensors`.
        self.leaves = [copier.leaves.get(id(t), t) for t in self.tensors if t.requires_grad]

    @property
    def call(self) -> Call:
        return Call(*self.args, **self.kwargs)

    def given_to(self, function: Callable[..., Any]) -> Any:
        """Call a function with these arguments."""
        return function(*self.args, **self.kwargs)
