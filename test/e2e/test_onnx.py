"""ONNX cells catch planted faults on real torch, and the support table tells them apart."""

import json

import pytest

from sandbox import short

pytestmark = pytest.mark.torch

MATRIX = """
torch: {stable: 2.16.0}
packages: [torchvision]
configs: [{kind: onnx, shapes: dynamic}]
retry: {times: 0}
suite: {path: tests, compile: lib.*}
"""
LIBRARY = """\
import os, torch

def good(x): return x.sin() * 2
def off(x): return x + (0.01 if torch.onnx.is_in_onnx_export() else 0)
def off_when_resized(x): return x / (4 if torch.onnx.is_in_onnx_export() else x.shape[0])
def off_when_odd(x): return x + 1 if x.shape[1] % 2 else x + 2
def one_more(x): return x + 1, x + 2 if torch.onnx.is_in_onnx_export() else None
def checked(x, branch): return branches(x) if branch else x + 1
def beside_a_crash(x): return x + 1
def branches(x): return x + 1 if x.sum() > 0 else x - 1
def blurs(x): return torch.conv1d(x[:, None], x.new_ones(1, 1, 3))
def crashes(x): return os.abort() if torch.onnx.is_in_onnx_export() else x + 1
def unused(x): return x + 1
def off_when_long(x): return x + 1 if x.numel() > 9000 else x + 2
def off_unless_square(x): return x + 1 if x.shape[0] == x.shape[1] else x + 2
def off_when_both_are_long(x): return x + 1 if x.shape[0] > 50 and x.shape[1] > 90 else x + 2
def attends(x, mask): return torch.nn.functional.scaled_dot_product_attention(x, x, x, mask)
def flips_at_times(x): return torch.where(torch.rand(()) < 0.001, x.flip(-1), x)
def off_at_33(x): return x + 1 if x.shape[0] == 33 else x + 2
def sorts_when_long(x): return x.flatten().topk(3).indices if x.numel() < 999 else sorts(x)
def sorts(x): return x.flatten().topk(3).indices
def noisy(x): return x + torch.rand_like(x), (torch.rand(()) < 0.05) * x
def off_beside_noise(x): return torch.rand_like(x), off(x)
def short_noise(x): return torch.rand_like(x)[: 2 if torch.onnx.is_in_onnx_export() else 3]
def only_empty(x): return x + 1
def caught(x): return off(x)
def a_little_off_when_long(x): return x * 1.00005 if x.numel() > 9000 else x * 1
def sorts_back_when_long(x): return x.flatten().topk(3, largest=bool(x.numel() < 999)).indices
def sums(x): return (x.abs() if x.numel() < 999999 else x.abs() * 1).flatten().cumsum(0)
def off_when_halved(x): return x + 1 if x.shape[1] // 2 == 64 else x + 2
def off_at_391(x): return x + 1 if x.numel() == 391 else x + 2
def off_when_read(x): return x + 1 if int(x.shape[1]) > 100 else x + 2
def off_when_read_at_77(x): return x + 1 if int(x.shape[1]) == 77 else x + 2
def masks_when_long(x, mask): return x * mask if x.shape[1] > 100 else x * 1
def off_when_broadcast(x, y): return x * y if x.shape == y.shape else x + y
def none_when_long(x): return None if x.shape[1] > 100 else x + 1
def off_when_huge(x): return x + 1 if x.numel() > 50_000_000 else x + 2
def off_when_cast(x): return x[:, : torch.as_tensor(x.shape[1] / 2).long()]
"""
TESTS = """\
import pytest, torch, lib
from compileci.harness import Call
X = torch.linspace(-1, 2, 32).reshape(4, 8)
def test_good(): lib.good(X), lib.good(X.double())
def test_off(): lib.off(X)
def test_off_when_resized(): lib.off_when_resized(X)
def test_off_when_odd(): lib.off_when_odd(X)
def test_off_when_long(): lib.off_when_long(X)
def test_off_unless_square(): lib.off_unless_square(X[:, :4])
def test_both(): lib.off_when_both_are_long(X)
def test_attends(): lib.attends(torch.rand(2, 3, 5, 4), torch.ones(2, 1, 1, 5).bool())
def test_flips_at_times(): lib.flips_at_times(X)
def test_sorts(): lib.sorts(torch.arange(40))
def test_off_at_33(): lib.off_at_33(X)
def test_sorts_when_long(): lib.sorts_when_long(X)
def test_a_little(): lib.a_little_off_when_long(X)
def test_sorts_back(): lib.sorts_back_when_long(torch.arange(40))
def test_sums(): lib.sums(X)
def test_halved(): lib.off_when_halved(X)
def test_391(): lib.off_at_391(X)
def test_read(): lib.off_when_read(X)
def test_read_at_77(): lib.off_when_read_at_77(X)
def test_masks(): lib.masks_when_long(X, X + 3)
def test_broadcast(): lib.off_when_broadcast(X, X + 3)
def test_none(): lib.none_when_long(X)
def test_off_when_huge(): lib.off_when_huge(X)
def test_cast(): lib.off_when_cast(X)
def test_noisy(): lib.noisy(X)
def test_off_beside_noise(): lib.off_beside_noise(X)
def test_short_noise(): lib.short_noise(X)
def test_only_empty(compile_check): lib.only_empty(X[:0]), compile_check(lib.unused, [Call(X[:0])])
def test_caught(compile_check):
    with pytest.raises(AssertionError): compile_check(lib.caught, [Call(X)])
    compile_check(lib.good, [Call(None)])
def test_one_more(): lib.one_more(X)
def test_checked_well(compile_check): compile_check(lib.checked, [Call(X, False)])
def test_checked(compile_check):
    compile_check(lib.good, [Call(X)])
    compile_check(lib.checked, [Call(X, True)])
def test_beside(): lib.beside_a_crash(X)
def test_branches(): lib.branches(X)
def test_blurs(): lib.blurs(X), lib.blurs(X.double())
@pytest.mark.xfail
def test_expected(compile_check): compile_check(lambda x: lib.off(x), [Call(X)], name="expected")
def test_crashes(): lib.crashes(X), lib.beside_a_crash(X)
"""


@pytest.fixture(autouse=True)
def project(sandbox):
    for name, text in {"matrix.yaml": MATRIX, "lib.py": LIBRARY, "tests/test_it.py": TESTS}.items():
        sandbox.write(name, text)


@pytest.mark.nightly
def test_a_fault_at_another_size_gets_a_script_even_if_that_has_a_variable_of_its_name(sandbox):
    sandbox.write("lib.py", LIBRARY.replace("off_when_odd", "size"))
    sandbox.write("tests/test_it.py", TESTS.replace("off_when_odd", "size"))
    assert sandbox.cli("repro", "test_size", "--cell=onnx-dynamic", "--reduce=1").returncode == 0
    assert "import size as size2" in (sandbox.root / "compileci-repro" / "repro.py").read_text()


@pytest.mark.feature
def test_an_onnx_cell_tells_its_faults_apart_and_the_table_shows_each(sandbox):
    assert sandbox.cli("run", "onnx-dynamic", "--workers=1", "--out=out").returncode == 1
    judged = json.loads(sandbox.cli("report", "out", "--format=json").stdout)
    causes = {short(test): test["cause"] for test in judged["tests"]}
    assert causes.pop("test_crashes").startswith("crash (SIGABRT)")
    assert causes.pop("test_branches").startswith("DoesNotExport: ")
    assert causes.pop("test_checked").startswith("DoesNotExport: ")
    assert causes.pop("test_one_more").startswith("mismatch in lib.one_more: ")
    assert causes.pop("test_both").endswith("resized values off grossly")
    for name in ("a_little", "sorts_back", "halved", "391", "read", "masks", "broadcast", "none"):
        assert ": resized " in causes.pop(f"test_{name}")
    assert causes.pop("test_cast").endswith(": resized shape")
    assert causes.pop("test_caught").startswith("AttributeError")
    assert causes == {
        "test_off_when_long": "mismatch in lib.off_when_long: resized values off grossly",
        "test_off_unless_square": "mismatch in lib.off_unless_square: resized values off grossly",
        "test_off_at_33": "mismatch in lib.off_at_33: resized values off grossly",
        "test_off_beside_noise": "mismatch in lib.off_beside_noise: values off slightly",
        "test_short_noise": "mismatch in lib.short_noise: shape",
        "test_off": "mismatch in lib.off: values off slightly",
        "test_off_when_resized": "mismatch in lib.off_when_resized: resized values off grossly",
        "test_off_when_odd": "mismatch in lib.off_when_odd: resized values off grossly",
        "test_blurs": "NoKernel: ONNX Runtime has no Conv for float64",
    }

    rows = json.loads(sandbox.cli("support", "out", "--format=json").stdout)["functions"]
    squares = {row["function"]: row["cells"]["onnx-dynamic"] for row in rows}
    assert {name: (each["status"], each["dtypes"]) for name, each in squares.items()} == {
        "lib.good": ("works", ["float32", "float64"]),
        "lib.off": ("wrong", []),
        "lib.off_when_resized": ("wrong", []),
        "lib.off_when_odd": ("wrong", []),
        "lib.one_more": ("wrong", []),
        "lib.checked": ("fails", []),
        "lib.beside_a_crash": ("not_compared", []),
        "lib.branches": ("fails", []),
        "lib.blurs": ("fails", ["float32"]),
        "lib.crashes": ("fails", []),
        "lib.unused": ("not_compared", []),
        "expected": ("wrong", []),
        "lib.off_when_long": ("wrong", []),
        "lib.off_unless_square": ("wrong", []),
        "lib.off_at_33": ("wrong", []),
        "lib.sorts_when_long": ("works", ["float32"]),
        "lib.sorts": ("works", ["int64"]),
        "lib.off_when_both_are_long": ("wrong", []),
        "lib.attends": ("works", ["float32+bool"]),
        "lib.flips_at_times": ("not_compared", []),
        "lib.noisy": ("not_compared", []),
        "lib.off_beside_noise": ("wrong", []),
        "lib.short_noise": ("wrong", []),
        "lib.only_empty": ("not_compared", []),
        "lib.caught": ("wrong", []),
        "lib.a_little_off_when_long": ("wrong", []),
        "lib.sorts_back_when_long": ("wrong", []),
        "lib.sums": ("works", ["float32"]),
        "lib.off_when_halved": ("wrong", []),
        "lib.off_at_391": ("wrong", []),
        "lib.off_when_read": ("wrong", []),
        "lib.off_when_read_at_77": ("not_compared", []),
        "lib.masks_when_long": ("wrong", []),
        "lib.off_when_broadcast": ("wrong", []),
        "lib.none_when_long": ("wrong", []),
        "lib.off_when_cast": ("wrong", []),
        "lib.off_when_huge": ("not_compared", []),
    }
    assert squares["lib.branches"]["faults"][0]["place"] == "lib.py:10"
