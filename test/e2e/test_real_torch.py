"""The shipped suites and the checks, on real torch."""

import json
import re
import shutil
import sys

import pytest

from real import ROOT, STABLE
from sandbox import short

pytestmark = pytest.mark.torch


def copy_this_project(sandbox, more_settings=""):
    """Copy this repository's matrix and its two suites."""
    for suite in ("test/kernels", "test/operators"):
        shutil.copytree(ROOT / suite, sandbox.root / suite)
    sandbox.write("matrix.yaml", (ROOT / "matrix.yaml").read_text() + more_settings)


@pytest.mark.feature
def test_the_main_session_runs_kernels_and_its_report_folds_into_a_comment(sandbox, tmp_path):
    kernels = "saturation_image-float32 or jpeg_image-uint8 or perspective_key or get_size_mask"
    some = f"(test_kernel[ and ({kernels})) or an_entry or test_backward[flip-function-float32]"
    session = ["-m", "nox", "-f", ROOT / "noxfile.py", "-s", "compile-inductor-dynamic-stable"]
    done = sandbox.call(
        sys.executable, *session, "--", "--workers=1", "--out", tmp_path, "-k", some
    )
    assert done.returncode == 0

    report = json.loads(
        (tmp_path / "compile-inductor-dynamic-stable/shard-1-of-1.json").read_text()
    )
    assert report["compileci"]["build"]["packages"]["torch"].startswith("2.16.0")
    assert report["compileci"]["machine"]["cpu_capability"]
    stats = {short(test): test.get("metadata", {}).get("compileci") for test in report["tests"]}
    saturation = stats["test_kernel[adjust_saturation_image-float32]"]
    assert (saturation["calls"], saturation["graphs"] >= 1) == (4, True)
    repeats = {(call["way"], call["recompiles"]) for call in saturation["repeated"]}
    assert repeats == {("same arguments", 0), ("other sizes", 0)}
    assert stats["test_kernel[perspective_keypoints-float32]"]["graph_breaks"]

    comment = sandbox.call(sys.executable, ROOT / "scripts/fold_reports.py", tmp_path).stdout
    assert comment.startswith("## ✅ OK to merge: 1 known failure, 5 passed, in a narrowed run\n")
    assert "encode_jpeg" in comment


@pytest.mark.nightly
def test_the_silently_wrong_kernels_of_2_14_1_are_caught_and_a_retry_does_not_excuse_them(sandbox):
    copy_this_project(sandbox, sandbox.use_other_python())
    (sandbox.root / "test/kernels/known_failures.yaml").unlink()
    selection = "test_kernel[ and (saturation_image-float32 or contrast_image-float32)"
    options = ["--suite=test/kernels", "--", "-k", selection]
    assert sandbox.run(*options, cell="compile-inductor-dynamic-oldest").returncode == 1
    assert {(test["verdict"], test["cause"]) for test in sandbox.fold()["tests"]} == {
        ("unclassified", f"mismatch in adjust_{name}_image: values off grossly")
        for name in ("contrast", "saturation")
    }


def test_one_gross_error_among_200_small_ones_is_not_excused_as_one_level(sandbox):
    sandbox.write(
        "tests/test_it.py",
        """
        import pytest, torch
        from compileci.harness import Call
        def shift(x, by):
            return x + by * torch.compiler.is_compiling()
        @pytest.mark.parametrize("middle", [1, 200])
        def test_it(compile_check, middle):
            image = torch.zeros(3, 17, 37, dtype=torch.uint8)
            offsets = torch.tensor([1] * 100 + [middle] + [1] * 100, dtype=torch.uint8)
            compile_check(shift, [Call(image, by.clone()) for by in offsets])
        """,
    )
    sandbox.write(
        "tests/known_failures.yaml",
        "failures: [{tests: '*', cause: 'mismatch in shift: values off by one level', reason: r}]",
    )
    sandbox.configure("retry: {times: 0}")
    done = sandbox.run(cell="compile-eager-static-stable")
    assert sandbox.verdicts() == {"test_it[1]": "known", "test_it[200]": "unclassified"}
    assert "shift differs from eager\n    | call 101: shift(" in done.stdout


@pytest.mark.nightly
def test_torchscript_cells_run_both_suites_and_say_why_a_newer_torch_cannot(sandbox):
    copy_this_project(sandbox, sandbox.use_other_python())
    some = "(test_hue and 0.25-uint8) or crop_mask or (test_operators and clamp-)"
    assert sandbox.run("--", "-k", some, cell="script-oldest").returncode == 0
    report = sandbox.report(cell="script-oldest")
    passed = {
        short(test).partition("[")[0] for test in report["tests"] if test["outcome"] == "passed"
    }
    assert passed >= {
        "test_torchscript_agrees_with_eager",
        "test_shapes_by_torchscript",
        "test_backward",
    }
    for refused in (sandbox.run(cell="script-stable"), sandbox.run("--torch=2.16.0", cell="trace")):
        assert (refused.returncode, "2.16 has removed torch.jit" in refused.stderr) == (2, True)


def copy_the_kernels(sandbox):
    """Make the kernel suite the project's only one, and return its folder."""
    settings = "suite: suite\nretry: {times: 0}\nconfigs: {backend: eager, shapes: static}"
    sandbox.write("matrix.yaml", STABLE + settings)
    return shutil.copytree(ROOT / "test/kernels", sandbox.root / "suite")


def test_a_kernel_without_an_entry_fails_and_so_does_an_entry_without_its_kernel(sandbox):
    suite = copy_the_kernels(sandbox)
    (suite / "conftest.py").write_text(
        "from torchvision.transforms.v2 import functional\n"
        "functional.sharpen_image = functional.invert_image\n"
        "del functional.invert_video\n"
    )
    chosen = "an_entry or test_kernel[invert_video-uint8]"
    done = sandbox.run("--", "-k", chosen)
    causes = sorted(failure["cause"] for failure in sandbox.fold()["tests"])
    assert ("sharpen_image" in causes[0], "has no invert_video" in causes[1]) == (True, True)
    assert 'kernel_catalogue/color.py: Kernel("sharpen_image"),' in done.stdout
    assert re.search(r"The entry is at \S*kernel_catalogue/color.py:\d+", done.stdout)


def test_an_entry_that_cannot_be_understood_is_named_with_its_line(sandbox):
    suite = copy_the_kernels(sandbox)
    (suite / "kernel_catalogue/augment.py").write_text(
        "from kernel_catalogue.entry import Kernel\nKERNELS = [Kernel('fade_audio')]\n"
    )
    done = sandbox.run()
    said = "augment.py:2: the name of the entry 'fade_audio' must end in one of image, video"
    assert (done.returncode, said in done.stdout) == (3, True)


@pytest.mark.parametrize(
    ("suite", "conftest", "reason"),
    [
        (
            "more",
            "import os; os.environ['TORCHDYNAMO_DISABLE'] = '1'",
            "(set: TORCHDYNAMO_DISABLE=1)",
        ),
        (
            "tests",
            "import torch; torch.isclose = lambda a, *_, **__: a == a",
            "wrong on purpose was not",
        ),
    ],
)
def test_no_test_runs_where_the_checks_could_not_fail(sandbox, suite, conftest, reason):
    matrix = (sandbox.root / "matrix.yaml").read_text()
    sandbox.write("matrix.yaml", matrix.replace("suite: tests", "suites: {a: tests, b: more}"))
    sandbox.write(f"{suite}/conftest.py", conftest)
    sandbox.write("more/test_more.py", "def test_more(): pass")
    sandbox.write("tests/test_it.py", "def test_it(): pass")
    done = sandbox.run(cell="compile-eager-static-stable", workers=2)
    assert (done.returncode, reason in done.stdout, sandbox.fold()["cells"][0]["passed"]) == (
        3,
        True,
        0,
    )


def test_a_new_graph_break_or_a_worse_result_is_new_and_an_old_one_is_not(sandbox):
    source = """
        import torch
        from compileci.harness import Call
        def old(x):
            torch._dynamo.graph_break()
            return x + 1
        def changed(x):
            x = x + 1
            pass
            return x * 2
        def test_old(compile_check): compile_check(old, [Call(torch.rand(3))])
        def test_changed(compile_check): compile_check(changed, [Call(torch.rand(3))])

        WORSE = 0
        X = torch.zeros(5000)
        def off(worse):
            return X.index_fill(0, torch.arange(100, 101 + 4000 * worse), 1)
        def test_same_allclose(): assert torch.allclose(off(0), X * 2)
        def test_worse_allclose(): assert torch.allclose(off(WORSE), (X + 1).clamp(max=0))
        def test_worse_message(): torch.testing.assert_close(off(WORSE), X, msg="mine")
        def test_worse_item(): torch.testing.assert_close((off(0), X + WORSE), (X, X))
        def test_worse_call(compile_check):
            def shift(x, by):
                return x + torch.compiler.is_compiling() * (by > 1 or WORSE)
            compile_check(shift, [Call(X, 0.5), Call(X, 1.5)])
        def test_worse_lambda(compile_check):
            compile_check(lambda x: x + WORSE * torch.compiler.is_compiling(), [Call(X)])
            compile_check(lambda x: x + torch.compiler.is_compiling(), [Call(X)])
    """
    sandbox.configure("retry: {times: 0}")
    sandbox.write("tests/test_it.py", source)
    sandbox.commit()
    changed = source.replace("pass", "print(x)").replace("WORSE = 0", "WORSE = 1")
    sandbox.write("tests/test_it.py", changed)
    done = sandbox.run("--against=main", cell="compile-eager-static-stable")
    assert done.returncode == 1
    worse = [f"test_worse_{name}" for name in ("allclose", "message", "item", "call", "lambda")]
    expected = dict.fromkeys(["test_changed", *worse], "new")
    assert sandbox.verdicts() == expected | {"test_same_allclose": "broken_trunk"}
    assert "at: tests/test_it.py:9 in changed" in done.stdout
    assert "changed: graphs 1 → 2, graph breaks 0 → 1" in done.stdout
