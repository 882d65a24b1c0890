"""No false green, leak or loss under the defaults, in real processes."""

import gzip

import pytest

from sandbox import CELL, short

TOKEN = "hf_Zq81kLmXw7Rt5Yp3Vn9Bc2Df4Gh6"
MATRIX = """
torch: {stable: 2.16.0}
packages: [torchvision]
configs: [{backend: eager, shapes: static}]
suite: {path: tests, compile: "lib.*", max_compiles: 1, eager_failures: report}
"""
LIBRARY = """
import torch
off = torch.compiler.is_compiling
def double(x): return x + x + (x.dtype == torch.bfloat16 and off())
def pool(x, how):
    if how == "last":
        return x.amax() + off()
    return x.sum() * len(how)
def either(x, text): return x.sum() * len(text) + (torch.is_tensor(x) and off())
def plain(x): return x * 3
class Scale(torch.autograd.Function):
    def forward(ctx, x, k):
        ctx.k, ctx.off = k, off()
        return x * k
    def backward(ctx, g):
        if ctx.k > 8:
            return g * ctx.k + ctx.off, None
        return g * ctx.k, None
def scale(x, k): return Scale.apply(x, k)
class Client:
    def __init__(self, token): self.token = token
    def scale(self, x, token): return x * len(token + self.token) * (1 + off())
"""
TESTS = """
import os, sys, threading, pytest, torch, lib
@pytest.mark.parametrize("dtype", [torch.int8, torch.int, torch.half, torch.float, torch.bfloat16])
def test_dtype(dtype): lib.double(torch.ones(3, dtype=dtype))
def test_line():
    for how in [*"abcde", "last"]: lib.pool(torch.ones(3), how)
def test_numpy_first():
    for x in (torch.ones(3).numpy(), torch.ones(3)):
        for text in "abcde": lib.either(x, text)
def test_backward():
    for k in range(2, 10): lib.scale(torch.ones(3, requires_grad=True), k)
def test_thread():
    lib.plain(torch.ones(3))
    (thread := threading.Thread(target=lib.plain, args=[torch.ones(3)])).start()
    thread.join()
def test_profiler(): sys.setprofile(None); lib.plain(torch.ones(3))
def test_token():
    lib.Client(os.environ["HF_TOKEN"]).scale(torch.ones(3), "Bearer " + os.environ["HF_TOKEN"])
"""


def everything_in(folder):
    found = (path for path in folder.rglob("*") if path.is_file())
    return b"".join(
        gzip.decompress(p.read_bytes()) if p.suffix == ".gz" else p.read_bytes() for p in found
    )


@pytest.mark.torch
def test_each_line_and_dtype_is_compiled_and_a_script_reads_a_secret(sandbox):
    sandbox.env["HF_TOKEN"] = TOKEN
    sandbox.write("matrix.yaml", MATRIX)
    sandbox.write("lib.py", LIBRARY)
    sandbox.write("tests/test_it.py", TESTS)
    assert sandbox.cli("run", CELL, "--workers=1").returncode == 1
    found = sandbox.fold()
    assert {short(test) for test in found["tests"]} == {
        *("test_dtype[dtype4]", "test_line", "test_numpy_first", "test_backward", "test_token")
    }
    functions = found["cells"][0]["functions"]
    assert (functions["lib.pool"]["compared"], functions["lib.pool"]["over_budget"]) == (3, 3)
    assert (functions["lib.plain"]["other_thread"], found["problems"]) == (1, [])
    unwatched = [
        t for t in sandbox.report()["tests"] if "compileci_unwatched" in t.get("metadata", {})
    ]
    assert list(map(short, unwatched)) == ["test_profiler"]
    assert not sandbox.report()["compileci"]["attempts"]  # no retry could excuse a wrong result

    test = "tests/test_it.py::test_token"
    assert sandbox.cli("repro", test, "--reduce=1").returncode == 0
    for folder in ("reports", "compileci-repro"):
        assert TOKEN[:10].encode() not in everything_in(sandbox.root / folder)
    assert "Tensor-likes are not close" in sandbox.run_script("compileci-repro/repro.py").stderr


@pytest.mark.feature
def test_no_secret_is_in_a_report_a_log_the_comment_the_page_or_history(sandbox):
    sandbox.env |= {"HF_TOKEN": TOKEN, "DATABASE_URL": "postgres://me:Tr0ub4dor@db.invalid/x"}
    sandbox.write("tests/conftest.py", "import os; os.environ['LATE_SECRET'] = 'L4te' * 3")
    sandbox.tests("""
        TOKEN = os.environ["HF_TOKEN"]
        def test_error(): raise OSError(f"401 for {TOKEN} at {os.environ['DATABASE_URL']}")
        def test_shortened(): assert TOKEN * 3 == "other"
        def test_late(): raise KeyError(os.environ["LATE_SECRET"])
        @pytest.mark.parametrize("token", [TOKEN])
        def test_id(token): print(token); assert not token
        def test_crash(): os.write(2, TOKEN.encode() + b"\\n"); os.abort()
    """)
    sandbox.configure("retry: {times: 0}")
    sandbox.commit()
    # This process would remember a secret that another test has shown it.
    arguments = sandbox.run_arguments("--", "-k", f"not {TOKEN[:-1]}x")
    assert sandbox.cli_in_new_process(*arguments).returncode == 1
    assert len(sandbox.causes()) == 5
    assert sandbox.causes()["test_id[<HF_TOKEN>]"] == "AssertionError: assert not token"
    sandbox.cli("record", "reports", "--history=history")
    pages = (
        sandbox.cli("report", "reports", f"--format={each}").stdout for each in ("markdown", "html")
    )
    published = everything_in(sandbox.root / "reports") + everything_in(sandbox.root / "history")
    published += "".join(pages).encode()
    assert not [
        part
        for part in (TOKEN[:10], TOKEN[-10:], "Tr0ub4dor", "L4teL4te")
        if part.encode() in published
    ]


@pytest.mark.parametrize("file", ["conftest.py", "test_other.py"])
def test_nor_is_one_that_is_loaded_just_before_an_import_fails(sandbox, file):
    sandbox.tests("def test_it(): pass")
    text = "import os\nos.environ['LATE_SECRET'] = 'L4te' * 3\nraise OSError('L4te' * 3)"
    sandbox.write(f"tests/{file}", text)
    assert sandbox.cli_in_new_process(*sandbox.run_arguments()).returncode == 3
    published = everything_in(sandbox.root / "reports")
    assert (b"L4teL4te" in published, b"<LATE_SECRET>" in published) == (False, True)


def test_a_subtest_that_skips_itself_is_noted(sandbox):
    sandbox.tests("""
        def test_it(subtests):
            with subtests.test(): pytest.skip("not here")
    """)
    assert sandbox.run().returncode == 0
    assert sandbox.report()["tests"][0]["metadata"]["compileci_skips_a_subtest"]


def test_a_rerun_of_one_test_loses_no_other_failure(sandbox):
    def rerun(name, *failing):
        sandbox.tests("".join(f"def test_{n}(): assert {n not in failing}\n" for n in "abc"))
        code = sandbox.run(*["--", f"tests/test_it.py::test_{name}"] * bool(name)).returncode
        return code, set(sandbox.verdicts())

    sandbox.configure("retry: {times: 0}")
    assert rerun("", "a", "b") == (1, {"test_a", "test_b"})
    assert rerun("a", "b") == (0, {"test_b"})
    assert "test_b" in sandbox.cli("report", "reports", "--format=html").stdout
    assert rerun("b") == (0, set())
    assert rerun("", "c") == (1, {"test_c"})
    assert not list(sandbox.root.glob("reports/*/.earlier"))


def test_a_failed_assert_is_known_whatever_its_values_until_the_base_passes(sandbox):
    sandbox.configure("retry: {times: 1}")
    sandbox.tests("def test_it(): assert [os.getpid()] * 40 == [0] * 40")
    sandbox.env.pop("CI", None)
    sandbox.run()
    sandbox.cli("accept", "--reason=Old.")
    sandbox.env["CI"] = "true"
    broken = sandbox.commit()
    sandbox.write("README", "edited")
    sandbox.commit()
    assert sandbox.run("--against", broken).returncode == 0

    sandbox.tests("def test_it(): pass")
    mended = sandbox.commit()
    sandbox.git("checkout", broken, "tests")
    assert sandbox.run("--against", mended).returncode == 1
    sandbox.cli("accept", "--reason=It is back.")
    done = sandbox.run("--against", mended)
    assert (done.returncode, "1 known failure added" in done.stdout) == (0, True)
