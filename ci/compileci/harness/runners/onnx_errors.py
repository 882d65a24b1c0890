"""Say in a line why a model does not export or run, where torch and ONNX Runtime take pages.

Known failures quote these words, so they hold no name that the exporter has made up.
"""

from __future__ import annotations

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_FRAME = re.compile(r'File "[^"\n]+", line \d+, in \S+')
_NO_TRANSLATION = re.compile(r"No ONNX function found for <OpOverload\(op='([^']+)', overload='")
_NODE_NAME = re.compile(r"(?i)(?:node \(|name ?:? ?'|node:? ?)((?:node_|n\d)\w*)")
_NO_KERNEL = re.compile(
    r"(?:Could not find an implementation|Failed to find kernel) for (?:\w+\.)*(?P<lacking>\w+)"
    r"|Type Error: Type 'tensor\((?P<dtype>\w+)\)' of input .* of operator \((?P<refusing>\w+)\)"
)
_FIXED_SIZE = "Got invalid dimensions for input"
#: The parts of the runtime's message that name its own source, or values of the model.
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : | ?Name:'\w*'|\((?:node_|n\d)\w*\) ?"
    r"|/\S+\.(?:cc|h):\d+ (?:.*?\)(?: const)?(?: \[with .*?\])? )?"
)
_TORCH_NAMES = {"float": "float32", "double": "float64"}


class DoesNotExport(RuntimeError):
    """`torch.onnx.export` gives no model for the call, or not the one that was asked for."""


class NoKernel(RuntimeError):
    """ONNX Runtime cannot run one of the model's operators on its dtype."""


class FailsInRuntime(RuntimeError):
    """ONNX Runtime refuses the model for another reason, or raises as it runs."""


@contextmanager
def exporting() -> Iterator[None]:
    """Turn the exporter's error into `DoesNotExport`, with the error at the root of it."""
    try:
        yield
    except torch.onnx.OnnxExporterError as error:
        chain: list[BaseException] = [error]
        while chain[-1].__cause__:
            chain.append(chain[-1].__cause__)
        quoted = _first_line(chain[-1])
        if found := _NO_TRANSLATION.search(quoted):
            gist = f"the exporter has no translation of {found[1]}"
        else:
            gist = f"{type(chain[-1]).__name__}: {quoted}"
        raise DoesNotExport(_make_message(gist, quoted, _find_stack(chain))) from None


@contextmanager
def running(nodes: list[Any]) -> Iterator[None]:
    """Turn an error of ONNX Runtime, about a model with these nodes, into one of ours."""
    try:
        yield
    except Exception as error:
        text = _first_line(error)
        if _FIXED_SIZE in text:
            axis = "".join(re.findall(r"index: (\d+)", str(error))[:1])
            gist = f"with dynamic shapes, axis {axis} of an input has become a constant"
            raise DoesNotExport(_make_message(gist, _FIXED_SIZE, "")) from None
        names = _NODE_NAME.findall(text)
        node = next((node for node in nodes if node.name in names), None)
        stack = node.metadata_props.get("pkg.torch.onnx.stack_trace", "") if node else ""
        if found := _NO_KERNEL.search(text):
            operator = found["lacking"] or found["refusing"]
            gist = f"ONNX Runtime has no {operator} for {_name_dtypes(found['dtype'], node)}"
            quoted = f"operator ({operator})" if found["dtype"] else found[0]
            raise NoKernel(_make_message(gist, quoted, stack)) from None
        gist = _NOISE.sub("", text)
        raise FailsInRuntime(_make_message(gist, gist, stack)) from None


def _first_line(error: BaseException) -> str:
    return _COLOUR.sub("", str(error)).strip().partition("\n")[0]


def _make_message(gist: str, quoted: str, stack: str) -> str:
    """Return a message in the form that `ConfigKind.own_errors` describes."""
    frames = "".join(f"\n  {frame}" for frame in _FRAME.findall(stack))
    return f"{gist}\nCaused by: {quoted}" + (f"\nfrom user code:{frames}" if frames else "")


def _find_stack(chain: list[BaseException]) -> str:
    """Return the stack of the node that was being translated, or else that of the root error."""
    frames = [frame for error in chain for frame, _ in traceback.walk_tb(error.__traceback__)]
    for frame in reversed(frames):
        node = frame.f_locals.get("node")
        if isinstance(node, torch.fx.Node) and node.stack_trace:
            return str(node.stack_trace)
    return "".join(traceback.format_tb(chain[-1].__traceback__))


def _name_dtypes(named: str | None, node: Any) -> str:
    """Return torch's word for the dtype that the runtime has named, or else for a node's inputs."""
    inputs = node.inputs if node else ()
    found = [named] if named else [v.dtype.name.lower() for v in inputs if v and v.dtype]
    return " and ".join(dict.fromkeys(_TORCH_NAMES.get(n, n) for n in found)) or "this dtype"
