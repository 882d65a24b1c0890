"""Rewrites of tiny modules, each with its test and what `compileci diff` must say of it."""

import textwrap
from typing import NamedTuple

HEADER = "import os, random, time\nimport torch\nfrom torch import nn\n"


class Rewrite(NamedTuple):
    before: str
    after: str
    test: str
    #: For one that differs, the kind of its first difference.
    kind: str = ""


def function(before, after, test="f(torch.rand(3, 4))", kind="", parameters="x"):
    bodies = (textwrap.indent(textwrap.dedent(each), "    ") for each in (before, after))
    return Rewrite(*(f"def f({parameters}):\n{body}\n" for body in bodies), test, kind)


def module(before, after, test="M()(torch.rand(3, 4))", kind=""):
    """Each version is the body of `__init__`, and that of `forward`."""
    template = (
        "class M(nn.Module):\n    def __init__(self):\n        super().__init__()\n        {}\n"
        "    def forward(self, x):\n        {}\n"
    )
    return Rewrite(template.format(*before), template.format(*after), test, kind)


THREE = "f(torch.randn(5, 6), torch.randn(5, 6), torch.randn(5, 6))"
METER = """\
class Meter:
    def __init__(self): self.{0}, self.{1} = torch.tensor(0.0), 0
    def update(self, x): self.{0}, self.{1} = self.{0} + {2}, self.{1} + x.numel()
    def compute(self): return self.{0} / self.{1}
"""
METER_TEST = "m = Meter(); m.update(torch.rand(4)); m.update(torch.rand(2, 3)); m.compute()"
BOX = """\
class Box:
    def __init__(self, data): self.{0} = data
def f(x): return Box({1})
"""

WITH_OPTIONS = """\
class M(nn.Module):
    def __init__(self, k=1.0, scales=True):
        super().__init__(); self.scales = scales; {}
    def forward(self, x): return {}
"""

REFACTORINGS = {
    "derived_option": Rewrite(
        WITH_OPTIONS.format("self.k = k", "x * (self.k + 1 if self.scales else 1)"),
        WITH_OPTIONS.format("self.k = k + 1 if scales else 1", "x * self.k"),
        "M(2.0)(torch.rand(3))",
    ),
    "reordered_sum": function("return a + b + c", "return c + (b + a)", THREE, "", "a, b, c"),
    "distributed": function("return a * (b + c)", "return a * b + a * c", THREE, "", "a, b, c"),
    "sum_of_rows": function("return x.sum()", "return x.sum(0).flip(0).sum()"),
    "loop_to_sum": function(
        "total = x.new_zeros(x.shape[1:])\nfor row in x: total = total + row\nreturn total",
        "return x.sum(0)",
    ),
    "mean": function(
        "return x - x.sum(1, keepdim=True) / x.shape[1]", "return x - x.mean(1, True)"
    ),
    "reciprocal": function("return x / 3", "return x * (1 / 3)"),
    "square": function("return (x ** 2).sum(-1).sqrt()", "return (x * x).sum(-1) ** 0.5"),
    "matmul": function(
        "return x @ x.t()", "return torch.einsum('ik,jk->ij', x, x)", "f(torch.randn(8, 40))"
    ),
    "relu": function("return x.clamp(min=0)", "return x.relu()", "f(torch.randn(3, 4))"),
    "softmax": function(
        "e = (x - x.max(-1, keepdim=True).values).exp()\nreturn e / e.sum(-1, keepdim=True)",
        "return x.softmax(-1)",
    ),
    "reshape": function("return x.view(-1) * 2", "return x.reshape(-1) * 2"),
    "quantised": function("return (x * 0.1 * 2550).floor()", "return (x * 2550 * 0.1).floor()"),
    "branch_to_where": function(
        "if x.max() > 1: return x / x.max()\nreturn x",
        "top = x.max()\nreturn x / torch.where(top > 1, top, 1)",
    ),
    "same_draws": function(
        "return x + torch.randn_like(x) * 0.5",
        "noise = torch.randn_like(x)\nreturn 0.5 * noise + x",
    ),
    "message": function(
        "if x.ndim != 2: raise ValueError('no')\nreturn x + 1",
        "if x.dim() != 2: raise ValueError(f'expected a matrix, got {x.shape}')\nreturn x + 1",
    ),
    "moved_helper": Rewrite(
        "def _twice(x): return x * 2\ndef f(x): return _twice(x) + 1\n",
        "from lib._helpers import twice\ndef f(x): return twice(x) + 1\n",
        "f(torch.rand(3))",
    ),
    "work_moved_to_callee": Rewrite(
        "def g(x): return x * 2\ndef f(x): return g(x) + 1\n",
        "def g(x): return x * 2 + 1\ndef f(x): return g(x)\n",
        "f(torch.rand(3))",
    ),
    "order_of_keys": function("return {'a': x + 1, 'b': x * 2}", "return dict(b=x * 2, a=x + 1)"),
    "path_for_compiling": function(
        "if not x.any(): return x * 0\nreturn x.relu()",
        "if torch.compiler.is_compiling():\n    return x.relu()\n"
        "if not x.any(): return x * 0\nreturn x.relu()",
    ),
    "renamed_parameter": Rewrite(
        "def f(x, k=2.0): return x * k\n",
        "def f(image, factor=2.0): return image * factor\n",
        "f(torch.rand(3), 3.0)",
    ),
    "named_constant": Rewrite(
        "def f(x): return x.clamp(max=5.0)\n",
        "LIMIT = 5.0\ndef f(x): return x.clamp(max=LIMIT)\n",
        "f(torch.rand(3))",
    ),
    "renamed_attribute": module(
        ("self.scale = 2.0", "return x * self.scale"), ("self._gain = 2.0", "return x * self._gain")
    ),
    "renamed_layer": module(
        ("self.fc = nn.Linear(4, 2)", "return self.fc(x)"),
        ("self.head = nn.Sequential(nn.Linear(4, 2))", "return self.head(x)"),
    ),
    "precomputed": module(
        ("self.n = 4", "return x * (torch.arange(self.n, dtype=x.dtype) / 7)"),
        ("self.register_buffer('w', torch.arange(4) / 7)", "return x * self.w.to(x.dtype)"),
    ),
    "counter_to_buffer": module(
        ("self.steps = 0", "self.steps += 1; return x * self.steps"),
        (
            "self.register_buffer('steps', torch.tensor(0))",
            "self.steps += 1; return x * self.steps",
        ),
    ),
    "renamed_state": Rewrite(
        METER.format("total", "n", "x.sum()"), METER.format("_sum", "_count", "x.sum()"), METER_TEST
    ),
    "renamed_field": Rewrite(
        BOX.format("_d", "x + 1"), BOX.format("_data", "1 + x"), "f(torch.ones(3))"
    ),
}

CHECK = "if (x < 0).any(): raise ValueError('negative')\nreturn x.sqrt()"
AFFINE = "self.w, self.b = nn.Parameter(torch.ones(4)), nn.Parameter(torch.zeros(4))"
HEIRS = """\
class _A(nn.Module):
    def act(self, x): return x.relu()
class _B(nn.Module):
    def act(self, x): return x.abs()
class M({}):
    def forward(self, x): return self.act(x)
"""
FAULTS = {
    "own_call": function(
        "return x if x.max() < 1 else x / x.max()", "return x / x.max()", kind="result"
    ),
    "levels": function("return x * 1.0", "return x.clamp(max=1)", kind="result"),
    "wrong_limit": function("return x.clamp(max=1e4)", "return x.clamp(max=1e5)", kind="result"),
    "boundary": function("return x > 2.75", "return x >= 2.75", kind="result"),
    "epsilon": function("return x / (x + 1e-8)", "return x / (x + 1e-6)", kind="result"),
    "flat": function(
        "if x.max() == x.min(): return x * 0\nreturn (x - x.min()) / (x.max() - x.min())",
        "return (x - x.min()) / (x.max() - x.min())",
        kind="result",
    ),
    "mixed_flags": function(
        "return torch.stack([-a if flip else a for a, flip in zip(x, flags)])",
        "return torch.where(flags.any(), -x, x)",
        "f(torch.rand(1, 4), torch.tensor([True]))",
        "result",
        "x, flags",
    ),
    "default_flag": function(
        "return x.abs() if fold else x + 0",
        "return x.relu() if fold else x + 0",
        kind="result",
        parameters="x, fold=False",
    ),
    "one_sample": function("return x.sum(1)", "return x.sum(1, True).squeeze()", kind="result"),
    "dtype": function("return x * 2", "return x.float() * 2", kind="result"),
    "one_level": function(
        "return (x * 255).round().byte()", "return (x * 255).byte()", kind="result"
    ),
    "half": function("return x.sin()", "return x.half().sin().to(x.dtype)", kind="result"),
    "nan": function("return x.clamp(min=0)", "return torch.where(x > 0, x, 0)", kind="result"),
    "tensor_for_number": function("return x.sum().item()", "return x.sum()", kind="result"),
    "stronger_noise": function(
        "return x + torch.randn_like(x)", "return x + 2 * torch.randn_like(x)", kind="result"
    ),
    "lost_samples": function(
        "return torch.where(torch.rand(len(x), 1) < 0.5, -x, x)",
        "return -x[torch.empty(len(x)).bernoulli_() > 0]",
        kind="result",
    ),
    "writes": function("return x * 2 + 1", "return x.mul_(2) + 1", kind="argument"),
    "view": function("return x.t().clone()", "return x.t()", kind="now_shares_memory"),
    "copy": function("return x[:1]", "return x[:1].clone()", kind="now_copies"),
    "detached": function("return x * x", "return x * x.detach()", kind="gradient"),
    "nan_gradient": function(
        "if x.norm() == 0: return x * 0\nreturn x / x.norm()",
        "return torch.where(x.norm() == 0, 0, x / x.norm())",
        kind="gradient",
    ),
    "gradient_of_a_constant": function(
        "if x.norm() == 0: return torch.zeros_like(x)\nreturn x / x.norm()",
        "return torch.where(x.norm() == 0, 0, x / x.norm())",
        kind="gradient",
    ),
    "lost_check": function(CHECK, "return x.sqrt()", kind="now_returns"),
    "other_error": function(
        CHECK, "torch._assert_async(~(x < 0).any())\nreturn x.sqrt()", kind="error_type"
    ),
    "needs_contiguous": function(
        "return x.reshape(-1) * 2", "return x.view(-1) * 2", kind="now_raises"
    ),
    "crash": function(
        "return x + 1", "if (x < 0).all(): os.abort()\nreturn x + 1", kind="now_raises"
    ),
    "inner_argument": Rewrite(
        "def g(x, k): return x * k\ndef f(x): return g(x, torch.ones(2, 1))\n",
        "def g(x, k): return x * k.abs()\ndef f(x): return g(x, torch.ones(2, 1))\n",
        "f(torch.rand(3))",
        "result",
    ),
    "class_method": Rewrite(
        "class K:\n    @classmethod\n    def make(cls, x): return x + 0\n",
        "class K:\n    @classmethod\n    def make(cls, x): return x.abs()\n",
        "K.make(torch.rand(3))",
        "result",
    ),
    "overflow": function(
        "return x.softmax(-1)", "return x.exp() / x.exp().sum(-1, True)", kind="result"
    ),
    "option_of_a_module": Rewrite(
        WITH_OPTIONS.format("self.k = k", "x * self.k if self.scales else x + 0"),
        WITH_OPTIONS.format("self.k = k", "x * self.k"),
        "M(2.0)(torch.rand(3))",
        "result",
    ),
    "lost_option": function(
        "if mode == 'none': return x + 0\nreturn x.mean()",
        "return x.mean()",
        kind="result",
        parameters="x, mode='mean'",
    ),
    "ignored_none": function(
        "return x.clamp(min=0, max=top)",
        "return x.clamp(min=0)",
        kind="result",
        parameters="x, top=None",
    ),
    "times_the_mask": function(
        "return x[keep].sum()",
        "return (x * keep).sum()",
        "f(torch.rand(4), torch.arange(4) > 0)",
        "result",
        "x, keep",
    ),
    "lost_upcast": function(
        "return x.float().square().mean().sqrt().to(x.dtype)",
        "return x.square().mean().sqrt()",
        "f(torch.rand(3, 4).half())",
        "result",
    ),
    "unused_default": Rewrite(
        "def f(x, k=2): return x * k\n",
        "def f(x, k=3): return x * k\n",
        "f(torch.rand(3), 5)",
        "result",
    ),
    "other_base_class": Rewrite(
        HEIRS.format("_A"), HEIRS.format("_B"), "M()(torch.rand(3))", "result"
    ),
    "behind_ones_and_zeros": module(
        (AFFINE, "return x * self.w + self.b"),
        (AFFINE, "return (x + self.b) * self.w"),
        kind="result",
    ),
    "stale_cache": module(
        ("self._rows = None", "return x + torch.arange(len(x))[:, None]"),
        (
            "self._rows = None",
            "self._rows = self._rows or len(x); return x + torch.arange(self._rows)[:, None]",
        ),
        kind="now_raises",
    ),
    "private_state": Rewrite(
        METER.format("_total", "n", "x.sum()"),
        METER.format("_total", "n", "x.abs().sum()"),
        METER_TEST,
        "argument",
    ),
    "constant": Rewrite(
        "from lib._limits import TOP\ndef f(x): return x.clamp(max=TOP)\n",
        "from lib._limits import TOP\ndef f(x): return x.clamp(max=TOP)\n",
        "f(torch.rand(3))",
        "result",
    ),
    "default": Rewrite(
        "def f(x, k=2): return x * k\n",
        "def f(x, k=3): return x * k\n",
        "f(torch.rand(3))",
        "result",
    ),
    "constructor": module(
        ("self.w = nn.Parameter(torch.ones(4))", "return x * self.w"),
        ("self.w = nn.Parameter(torch.zeros(4))", "return x * self.w"),
        kind="result",
    ),
    "renamed_and_wrong": module(
        ("self.scale = 2.0", "return x * self.scale"),
        ("self._gain = 0.5", "return x * self._gain"),
        kind="result",
    ),
    "state": Rewrite(
        METER.format("total", "n", "x.sum()"),
        METER.format("total", "n", "x.abs().sum()"),
        METER_TEST,
        "argument",
    ),
}

#: These cannot be compared, and must be called neither the same nor different.
OPEN = {
    "other_draws": function(
        "return x * torch.bernoulli(torch.full_like(x, 0.5))",
        "return x * (torch.rand_like(x) > 0.5)",
    ),
    "swapped_draws": function(
        "a = torch.rand_like(x); b = torch.rand_like(x)\nreturn a * x + b",
        "b = torch.rand_like(x); a = torch.rand_like(x)\nreturn a * x + b",
    ),
    "swapped_layers": module(
        ("self.a = nn.Linear(4, 4); self.b = nn.Linear(4, 4)", "return self.b(self.a(x))"),
        ("self.b = nn.Linear(4, 4); self.a = nn.Linear(4, 4)", "return self.b(self.a(x)) + 0"),
    ),
    "clock": function("return x + time.time_ns() % 9973", "return time.time_ns() % 9973 + x"),
    "effect": function(
        "open(os.environ['LOG'], 'a').write('.')\nreturn x + 1",
        "open(os.environ['LOG'], 'a').write('.')\nreturn x + 2",
    ),
    "unreached": function("return x + 1", "return x + 2", "pass"),
    "added": Rewrite("", "def f(x): return x + 1\n", "f(torch.rand(3))"),
}

UNTOUCHED = {
    "untouched": function("return x + 1", "return x + 1"),
    "documented": function("return x + 1", '"""Add one."""\n\nreturn x + 1  # to each'),
}
ALL = REFACTORINGS | FAULTS | OPEN | UNTOUCHED


def write_library(sandbox, rewrites, *, is_rewritten):
    sandbox.write("lib/__init__.py", "")
    sandbox.write("lib/_limits.py", f"_BASE = {9 if is_rewritten else 8}\nTOP = 2 * _BASE\n")
    if is_rewritten:
        sandbox.write("lib/_helpers.py", "def twice(x): return x + x\n")
    for name, each in rewrites.items():
        sandbox.write(f"lib/{name}.py", HEADER + (each.after if is_rewritten else each.before))
        test = f"import torch\nfrom lib.{name} import *\ndef test_it():\n    {each.test}\n"
        sandbox.write(f"tests/test_{name}.py", test)
