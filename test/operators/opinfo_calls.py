"""An OpInfo's variants as functions, and its samples as calls."""

import itertools
import linecache
import math

import pytest
import torch
from torch.testing._internal import common_methods_invocations

from compileci.harness import Call
from compileci.harness.tensors import Inputs, tensors_in

SAMPLES = 3
_sources = itertools.count()

# Its random operators seed the generator themselves, which no graph can hold. The checks seed it.
common_methods_invocations.wrapper_set_seed = lambda op, *args, **kwargs: op(*args, **kwargs)


def variants_of(op):
    """For an OpInfo or one of its aliases."""
    found = {"function": op.op, "method": op.method_variant, "inplace": op.inplace_variant}
    return {variant: function for variant, function in found.items() if function}


def samples(op, variant, device, dtype, *, gradients=False):
    """A few from all over the record's list, which starts with the plainest."""
    found = list(op.sample_inputs(device, dtype, requires_grad=gradients))
    if variant != "function":
        function = variants_of(op)[variant]
        found = [s for s in found if not s.broadcasts_input or variant == "method"]
        found = [s for s in found if _takes(function, call_of(s))]
    found = [s for s in found if any(t.numel() > 1 for t in tensors_in(s.input))] or found
    if not found:
        pytest.skip(f"no sample of {op.full_name} fits its {variant} variant")
    return found[:: math.ceil(len(found) / SAMPLES)]


def _takes(function, call):
    """A method may lack a form of its function, and an in-place one cannot change the dtype."""
    try:
        with torch.no_grad():
            Inputs(call).given_to(function)
    except (TypeError, RuntimeError):
        return False
    return True


def call_of(sample):
    return Call(sample.input, *sample.args, **sample.kwargs)


def as_python(function, finish=None):
    """Dynamo compiles Python frames, and most operators are written in C++."""

    def operator(*args, **kwargs):
        result = function(*args, **kwargs)
        return finish(result) if finish else result

    return operator


def as_source(name, variant, sample):
    """A function that TorchScript can read, with the sample's plain values written into it."""
    tensors = []

    def text(value):
        if isinstance(value, torch.Tensor):
            tensors.append(value)
            return f"t{len(tensors)}"
        if isinstance(value, (list, tuple)):
            return f"[{', '.join(map(text, value))}]"
        if isinstance(value, float) and not math.isfinite(value):
            return f"float('{value}')"
        return f"torch.{value!r}" if isinstance(value, torch.device) else repr(value)

    first, *rest = map(text, [sample.input, *sample.args])
    rest += [f"{key}={text(value)}" for key, value in sample.kwargs.items()]
    if variant == "function" and _is_in_torch(name):
        body = f"torch.{name}({', '.join([first, *rest])})"
    else:
        body = f"{first}.{name}{'_' * (variant == 'inplace')}({', '.join(rest)})"
    parameters = ", ".join(f"t{number + 1}" for number in range(len(tensors)))
    source, file = f"def operator({parameters}):\n    return {body}\n", f"<{next(_sources)}>"
    linecache.cache[file] = (len(source), None, source.splitlines(True), file)
    namespace = {"torch": torch, "__name__": __name__}
    exec(compile(source, file, "exec"), namespace)
    return namespace["operator"], Call(*tensors)


def _is_in_torch(name):
    return "." in name or callable(getattr(torch, name, None))
