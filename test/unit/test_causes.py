import json
from collections import defaultdict
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compileci.causes import logs
from compileci.causes.cause import causes_of
from compileci.causes.scrub import scrub
from compileci.results.outcomes import result_of
from fakes import failed, passed, stage, wrong


def cause(entry):
    [found] = causes_of(result_of(entry))
    return found


def text(message, **options):
    return cause(failed("t.py::t", message, **options)).text


def test_real_failures_have_one_cause_for_each_fault_across_tests_and_releases():
    """The data is what the kernel suite raised on torch 2.14.1, 2.15.0 and 2.16.0."""
    kernels, versions = defaultdict(set), defaultdict(set)
    for line in (Path(__file__).parent / "data/real_failures.jsonl").read_text().splitlines():
        row = json.loads(line)
        found = cause(
            passed("t") | {"outcome": "failed", "call": stage("failed", crash=row["crash"])}
        )
        kernels[found.text].add(row["test"].partition("-")[0])
        versions[found.text].add(row["torch"])
    expected = {
        "image.encode_jpeg fails on fake tensors": {"jpeg_image", "jpeg_video"},
        "qualname: warn (tracing _warn_deprecated)": {"jpeg_image", "jpeg_video"},
        "AttributeError: type object 'TensorReferenceAnalysis' has no": {"rotate_image"},
        "aten.linalg_lstsq.default": {"perspective_image", "perspective_keypoints"},
        "isinstance() arg 2 must be a type": {"affine_image", "rotate_keypoints"},
        "NotCompiled: rotate_keypoints": {"rotate_keypoints"},
        "mismatch in adjust_saturation_image: values off grossly": {"adjust_saturation_image"},
        "mismatch in pad_image: layout": {"pad_image"},
        "Unsupported ndarray attribute access": {"to_pil_image"},
    }
    assert len(kernels) == len(expected)
    assert {
        part: tests for part in expected for full, tests in kernels.items() if part in full
    } == expected
    assert next(found for full, found in versions.items() if "lstsq" in full) == {
        "2.14.1",
        "2.15.0",
        "2.16.0",
    }


@pytest.mark.parametrize(
    "wrapped",
    [
        "torch._dynamo.exc.BackendCompilerFailed: backend='inductor' raised:\n"
        "KeyError: 'x'\n\nSet TORCH_LOGS=1",
        "torch._inductor.exc.InductorError: KeyError: 'x'",
        "torch._dynamo.exc.InternalTorchDynamoError: KeyError: 'x'\n\nfrom user code:\n File ...",
        "InductorError: SubprocException: In a subprocess:\nTraceback:\n  File ...\nKeyError: 'x'",
    ],
)
def test_wrappers_are_looked_through(wrapped):
    assert text(wrapped) == text("KeyError: 'x'") == "KeyError: 'x' (in ops.py)"


CPP = (
    "InductorError: CppCompileError: C++ compile error\n\nCommand:\ng++ {0}"
    "\n\nOutput:\n{0}:9:1: error: {1}"
)
LOWERING = "InductorError: LoweringException: AssertionError: \n  target: {}\n  args[0]: {}"
CLOSE = (
    "AssertionError: Tensor-likes are not close!\n\nMismatched elements: {} / 561"
    "\nGreatest absolute difference: {} at index (0,)"
)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("OSError: at 0x7f3a1c000b10", "OSError: at 0x55d0e2aa0010"),
        (
            "OSError: /tmp/torchinductor_a/ab/cab12xk.so",
            "OSError: /tmp/torchinductor_b/zz/czz99qq.so",
        ),
        ("OSError: /home/a/lib/data.txt", "OSError: /cache/base/data.txt"),
        ("RuntimeError: guard on Eq(s77*u0, zf3)", "RuntimeError: guard on Eq(s21*u4, zf12)"),
        (
            "RuntimeError: at Foo.cpp:12, tried 2.00 GiB",
            "RuntimeError: at Foo.cpp:99, tried 512 MiB",
        ),
        (CLOSE.format(3, 213), CLOSE.format(500, 190)),
        (
            CPP.format("/tmp/a/c1.cpp", "'tmp3' was not declared"),
            CPP.format("/tmp/b/c2.cpp", "'tmp8' was not declared"),
        ),
        (LOWERING.format("aten.add.Tensor", "buf0"), LOWERING.format("aten.add.Tensor", "other")),
    ],
)
def test_one_fault_keeps_its_cause(one, other):
    assert text(one) == text(other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("KeyError: 'a'", "KeyError: 'b'"),
        ("KeyError: 'a'", "IndexError: 'a'"),
        ("assert 1 == 2", "assert 1 == 3"),
        ("RuntimeError: failed:\n one", "RuntimeError: failed:\n two"),
        (f"OSError: {'x ' * 500}one", f"OSError: {'x ' * 500}two"),
        (CLOSE.format(3, 1), CLOSE.format(3, 255)),
        (CLOSE.format(3, "2e-05"), CLOSE.format(3, 0.9)),
        (CPP.format("a.cpp", "no match for 'operator+'"), CPP.format("a.cpp", "expected ';'")),
        (LOWERING.format("aten.add.Tensor", "x"), LOWERING.format("aten.mul.Tensor", "x")),
    ],
    ids=range(9),
)
def test_two_faults_never_share_one(one, other):
    assert text(one) != text(other)


def test_where_it_was_raised_tells_vague_errors_apart():
    assert text("AssertionError", path="/a/ir.py") != text("AssertionError", path="/a/cpp.py")
    one, other = (
        {"path": "t.py", "longrepr": f">   assert {name}\nE   assert False"} for name in "ab"
    )
    assert text("assert False", **one) != text("assert False", **other)


def test_a_mismatch_says_how_bad_it_is_and_lists_every_check():
    assert [cause(wrong("t", gap)).text.partition("off ")[2] for gap in (1, 5, 200)] == [
        "by one level",
        "slightly",
        "grossly",
    ]
    both = "Mismatch: f differs from eager\ncall 1: f()\n  [layout] x\ncall 2: f()\n  [dtype] y"
    assert text(both) == "mismatch in f: dtype, layout"


@pytest.mark.parametrize(
    "message",
    [
        "SystemExit: 1",
        "RuntimeError: Process completed with exit code 1.",
        "CalledProcessError: Command 'x' returned non-zero exit status 2.",
        "",
    ],
)
def test_a_bare_exit_code_is_generic(message):
    assert cause(failed("t", message)).generic


@given(
    st.lists(
        st.sampled_from(
            ["/tmp/a1/b2.so", "/x/y.py:3", "0xabcdef12", "s0", " ", "\n", "é", "a" * 90]
        )
    )
)
def test_a_cause_copied_from_a_report_still_matches_after_scrubbing(pieces):
    once = scrub(" ".join(pieces))
    assert scrub(once) == once
    assert len(once) <= 280


@pytest.mark.parametrize(
    ("log", "rule"),
    [
        ("error: Failed to install: torch.whl\n  Caused by: No space left on device", "disk full"),
        ("g++: fatal error: Killed signal terminated program cc1plus", "out of memory"),
        ("error: Failed to fetch: `https://index.example/torch/`", "index unreachable"),
        ("No solution found when resolving dependencies", "no such build"),
        ("InvalidCxxCompiler: No working C++ compiler found", "no C++ compiler"),
        ("Automatic merge failed; fix conflicts", "merge conflict"),
        ("Process completed with exit code 1.", None),
    ],
)
def test_failures_outside_the_tests(log, rule):
    found = logs.recognise(f"starting\n{log}\nbye")
    assert (found and found[0].name) == rule


@pytest.mark.parametrize(
    ("log", "error"),
    [
        (
            "ImportError while loading conftest\ntests/conftest.py:1: in <module>\n    import lib\n"
            "lib/env.py:7: in read\n    os.environ['A']\n../lib/python3.11/os.py:679: in get\n"
            "    raise KeyError(key)\nE   KeyError: 'A'\n=== 1 error in 0.1s ===",
            "lib/env.py:7: in read\n    os.environ['A']\nE   KeyError: 'A'",
        ),
        (
            'Traceback (most recent call last):\n  File "/p/plug.py", line 2, in f\n    g()\n'
            '  File "/v/site-packages/x.py", line 3, in g\n    raise Bad\nx.Bad: no\nbye now',
            'File "/p/plug.py", line 2, in f\n    g()\nx.Bad: no',
        ),
        ('Thread 0x1:\n  File "/p/a.py", line 2 in f\n\nExtension modules: numpy', None),
    ],
)
def test_of_a_traceback_only_the_error_and_the_users_own_frame_are_shown(log, error):
    assert logs.find_last_error(log) == error
