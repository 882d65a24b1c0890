"""Which of PyTorch's OpInfo records are tested, and which tests they themselves rule out."""

import fnmatch
import functools

import pytest
from torch.overrides import TorchFunctionMode, resolve_name
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo.core import DecorateInfo


class _Names(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.seen.add((resolve_name(function) or "").removeprefix("torch.").removeprefix("Tensor."))
        return function(*args, **(kwargs or {}))


def _used_by_the_kernels():
    """Found by calling them, so there is no list to fall out of step."""
    from torchvision.transforms.v2 import functional

    from kernel_catalogue import KERNELS

    names = _Names()
    for kernel in KERNELS:
        if kernel.full or not hasattr(functional, kernel.name):
            continue
        for variant in kernel.variants:
            call = next(kernel.calls(variant))
            try:
                with names:
                    getattr(functional, kernel.name)(*call.args, **call.kwargs)
            except Exception:  # the kernel suite reports that
                continue
    used = names.seen | {name.removesuffix("_") for name in names.seen}
    return [op for op in op_db if used & {op.name, *(alias.name for alias in op.aliases)}]


@functools.cache
def chosen(patterns):
    """Those that the patterns match, by `name` or `name.variant`; `!` in front takes away."""
    wanted = [pattern for pattern in patterns if not pattern.startswith("!")]
    found = [op for op in op_db if _fits(op, wanted)] if wanted else _used_by_the_kernels()
    for pattern in patterns:
        if not any(_fits(op, [pattern.removeprefix("!")]) for op in found):
            raise pytest.UsageError(f"operators: '{pattern}' matches no OpInfo name")
    unwanted = [pattern[1:] for pattern in patterns if pattern.startswith("!")]
    return [op for op in found if not _fits(op, unwanted)]


def _fits(op, patterns):
    return any(fnmatch.fnmatchcase(name, p) for p in patterns for name in (op.name, op.full_name))


def own_skip(op, tests, device, dtype):
    """The first of PyTorch's tests that the record skips, or expects to fail, in this setting."""
    for test in tests:
        for entry in op.decorators:
            if isinstance(entry, DecorateInfo) and any(map(_rules_out, entry.decorators)):
                owner, _, name = test.partition(".")
                # Later releases of torch have renamed some classes to end in "Device".
                owners = (owner, f"{owner}Device")
                if any(entry.is_active(o, name, device, dtype, {"op": op}) for o in owners):
                    return test
    return None


def _rules_out(decorator):
    marked = decorator(lambda *args, **kwargs: None)
    flags = ("__unittest_skip__", "__unittest_expecting_failure__")
    return any(getattr(marked, flag, False) for flag in flags)
