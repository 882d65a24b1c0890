"""Tensors and NumPy arrays as bytes: their digests, and the file that takes them between passes."""

from __future__ import annotations

import ctypes
import dataclasses
import errno
import hashlib
import os
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from compileci.harness.values.objects import is_a

#: The notes that wait for the compiled pass may fill this much of the disk.
MAX_STORED_BYTES = 8 << 30


class Span(NamedTuple):
    """A range of bytes in a `Store`."""

    offset: int
    length: int


class Store:
    """A file that the eager pass appends to, and the compiled pass reads."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        # A test may replace these functions, or this module's `os`.
        self._write, self._read, self._stat = os.pwrite, os.preadv, os.fstat
        self._dumps, self._loads = pickle.dumps, pickle.loads

    @property
    def size(self) -> int:
        return self._stat(self._descriptor).st_size

    def put(self, data: memoryview) -> Span:
        """Append bytes, and return where they are."""
        start, done = self.size, 0
        if start > MAX_STORED_BYTES:
            raise OSError(errno.EFBIG, "the notes of the eager pass have reached their limit")
        while done < len(data):
            done += self._write(self._descriptor, data[done:], start + done)
        return Span(start, done)

    def fill(self, buffer: memoryview, span: Span) -> None:
        """Read the bytes of a span into a buffer."""
        done = 0
        while done < span.length:
            count = self._read(self._descriptor, [buffer[done:]], span.offset + done)
            if not count:
                raise EOFError("the notes of the eager pass are cut short")
            done += count

    def put_record(self, record: object) -> Span:
        """Append one of the harness's own records."""
        return self.put(memoryview(self._dumps(record)))

    def record(self, span: Span) -> Any:
        """Read a record that `put_record` has appended."""
        data = bytearray(span.length)
        self.fill(memoryview(data), span)
        return self._loads(data)


@contextmanager
def raw_access() -> Iterator[None]:
    """Hide what is done inside from autograd and from a subclass's `__torch_function__`."""
    with torch._C.DisableTorchFunction(), torch.no_grad():
        yield


def bytes_of(tensor: torch.Tensor) -> memoryview:
    """Return the memory of a contiguous CPU tensor. It is valid only while the tensor lives."""
    return memoryview((ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr())).cast("B")


def as_tensor(value: Any) -> torch.Tensor:
    """Return a tensor or an array as a dense tensor, which shares its memory if it can."""
    if not is_a(value, torch.Tensor):
        is_simple = value.ndim and value.flags.writeable and value.flags.c_contiguous
        return torch.from_numpy(value if is_simple else value.__array__().copy())
    if value.is_quantized:
        return value.dequantize()
    return value.detach() if value.layout == torch.strided else value.detach().to_dense()


@dataclass(frozen=True)
class Array:
    """A tensor or a NumPy array at one moment. Two that are equal need no comparing."""

    type_name: str
    dtype: torch.dtype
    device: str
    shape: tuple[int, ...]
    #: The strides that matter, and the name of a sparse layout.
    layout: tuple[object, ...]
    digest: bytes
    strides: tuple[int, ...] = field(compare=False)
    #: The object itself, in the process that has it.
    source: Any = field(default=None, compare=False, repr=False)
    span: Span | None = field(default=None, compare=False)

    @classmethod
    def from_value(cls, value: Any) -> Array:
        """Describe a tensor or an array. Only a strided one, or one on a GPU, costs a copy."""
        with raw_access():
            tensor, is_tensor = as_tensor(value), is_a(value, torch.Tensor)
            packed = _packed(tensor)
            is_dense = not is_tensor or value.layout == torch.strided
            return cls(
                type(value).__name__,
                tensor.dtype,
                str(tensor.device),
                tuple(tensor.shape),
                tuple(layout_of(tensor)) if is_dense else (str(value.layout),),
                hashlib.sha1(bytes_of(packed), usedforsecurity=False).digest(),
                tensor.stride(),
                value,
            )

    @classmethod
    def without_digest(cls, tensor: torch.Tensor) -> Array:
        """Describe a tensor without reading its values, inside `raw_access`.

        Autograd's count of the writes to it stands for the digest.
        """
        writes = b"" if tensor.is_inference() else b"%d" % tensor._version
        shape, device = tuple(tensor.shape), str(tensor.device)
        return cls(type(tensor).__name__, tensor.dtype, device, shape, (), writes, (), tensor)

    @property
    def is_tensor(self) -> bool:
        """Return whether it is torch's and not NumPy's. Only the process that has it knows."""
        return is_a(self.source, torch.Tensor)

    @property
    def nbytes(self) -> int:
        return int(torch.Size(self.shape).numel() * self.dtype.itemsize)

    @property
    def brief(self) -> str:
        """Return its dtype and shape, such as `float32[3, 4]`."""
        return f"{str(self.dtype).removeprefix('torch.')}{list(self.shape)}"

    def stored(self, store: Store | None) -> Array:
        """Return a copy for another process. Without a store, the values stay behind."""
        if store is None:
            return dataclasses.replace(self, source=None)
        with raw_access():
            packed = _packed(as_tensor(self.source))
            return dataclasses.replace(self, source=None, span=store.put(bytes_of(packed)))

    def values(self, store: Store | None = None) -> torch.Tensor | None:
        """Return the values as a plain tensor on the CPU, or None if they have stayed behind."""
        with raw_access():
            if self.source is not None:
                return _packed(as_tensor(self.source)).as_subclass(torch.Tensor)
            if self.span is None or store is None:
                return None
            tensor = torch.empty(self.shape, dtype=self.dtype, device="cpu")
            store.fill(bytes_of(tensor), self.span)
            return tensor


def _packed(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.resolve_conj().resolve_neg().cpu().contiguous()


def layout_of(tensor: torch.Tensor) -> list[int]:
    """Return the strides that matter: none of an empty tensor, or of a dimension of size 1."""
    if tensor.numel() == 0:
        return []
    return [step for size, step in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]
