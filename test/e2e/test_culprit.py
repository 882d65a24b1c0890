"""bisect on a loopback index with a stub for torch; blame, repro and graphs on real torch."""

import json
import signal

import pytest

from nightlies import DAYS, commit, planted, publish
from sandbox import CELL
from wheel_index import STUBS

MATRIX = """
torch: {stable: 2.16.0}
packages: [torchvision]
configs: {backend: [eager, inductor], shapes: dynamic}
suite: tests
"""
LIBRARY = """
import torch

def shift(x, by, loud=False):
    y = x + by
    if loud:
        print("shifted")
    return y + (torch.compiler.is_compiling() and by > 1)
"""


@pytest.mark.feature
def test_an_interrupted_bisection_goes_on_and_links_the_commits_of_main(sandbox, index):
    publish(index)
    for day in DAYS:
        message = f"{day} nightly release ({commit(day, 'main')})"
        index.files[f"/repos/pytorch/pytorch/commits/{commit(day)}"] = json.dumps(
            {"commit": {"message": message}}
        ).encode()
    sandbox.use_index(index)
    sandbox.env["GITHUB_API_URL"] = index.origin
    sandbox.tests(
        """
        def test_it():
            import torch
            with (MARKS / "runs").open("a") as runs:
                print(torch.NIGHT, len(list(MARKS.glob("cache/environments/*"))), file=runs)
            if 0 < torch.NIGHT < 59 and not (MARKS / "halfway").exists():
                (MARKS / "halfway").touch()
                time.sleep(100)
            if torch.NIGHT == 15:
                raise OSError("another fault")
            if torch.NIGHT >= 31:
                raise ValueError("planted")
        """
    )
    command = [
        "bisect",
        "tests/test_it.py::test_it",
        "--cell",
        CELL,
        "--good",
        DAYS[0],
        "--bad",
        DAYS[-1],
        "--json",
    ]
    process = sandbox.start(*command)
    sandbox.wait_for("halfway")
    process.send_signal(signal.SIGINT)
    process.communicate()
    assert process.returncode == 3

    found = json.loads(sandbox.cli(*command).stdout)
    assert (found["last_good"], found["first_bad"]) == planted(31)
    assert (len(found["skipped"]), found["also_changed"]) == (2, ["torchvision"])
    assert found["commits"].endswith(f"/{commit(DAYS[29], 'main')}...{commit(DAYS[32], 'main')}")
    runs = [line.split() for line in (sandbox.folder / "runs").read_text().splitlines()]
    assert [night for night, _ in runs].count("59") == 3
    assert len({night for night, _ in runs}) <= 2 + 6
    assert max(int(on_disk) for _, on_disk in runs) == 3


@pytest.fixture
def ask(sandbox):
    sandbox.write("matrix.yaml", MATRIX)
    sandbox.write("lib.py", LIBRARY)
    sandbox.write(
        "tests/test_it.py",
        """
        import torch
        from compileci.harness import Call
        from lib import shift

        def test_check(compile_check):
            image = torch.rand(3, 17, 37)
            compile_check(shift, [Call(image, by, loud=False) for by in (0.5, 1.5, 2.5)])

        def test_own():
            torch.compile(shift, backend="eager")(torch.rand(3), 0.5, loud=True)
        """,
    )
    return sandbox.cli


@pytest.mark.torch
@pytest.mark.feature
def test_graphs_shows_a_tests_own_graphs_and_the_line_that_breaks_them(ask):
    done = ask("graphs", "tests/test_it.py::test_own")
    assert done.returncode == 0
    assert "GRAPH 1\n  class GraphModule" in done.stdout
    assert ' at lib.py:7 in shift\n  > print("shifted")\n' in done.stdout
    assert ask("graphs", "no_such_test").returncode == 3


@pytest.mark.torch
@pytest.mark.feature
def test_repro_writes_a_reduced_script_that_fails_by_itself(ask, sandbox):
    faulty = (sandbox.root / "lib.py").read_text()
    sandbox.write("lib.py", faulty.replace("by > 1", "False"))
    base = sandbox.commit()
    sandbox.write("lib.py", faulty)
    head = sandbox.commit()
    done = ask("repro", "test_check", "--against=HEAD^")
    assert (done.returncode, f"{base[:12]} does NOT have this fault" in done.stderr) == (0, True)
    script = (sandbox.root / "compileci-repro/repro.py").read_text()
    assert "calls = [\n    (torch.rand((3, 4, 5)), [1.5], {}),\n]" in script
    assert "compileci" not in script
    draft = (sandbox.root / "compileci-repro/issue.md").read_text()
    assert all(part in draft for part in (script, "Tensor-likes are not close", "torch 2.16.0"))
    assert f"lib came from a checkout at commit {head}, not from a release." in draft
    assert "Without it, the script ends in another error: ModuleNotFoundError" in draft
    assert ask("repro", "test_check").returncode == 2


@pytest.mark.torch
@pytest.mark.feature
def test_blame_reaches_a_test_that_calls_torch_compile_itself(ask, sandbox):
    sandbox.write(
        "tests/test_it.py",
        """
        import torch
        from torch.fx.experimental.symbolic_shapes import has_static_value
        def size(x):
            return x * 2 if has_static_value(x.shape[0]) else x
        def test_own():
            x = torch.ones(3)
            compiled = torch.compile(size, dynamic=True, backend="eager")
            torch.testing.assert_close(compiled(x), size(x))
        """,
    )
    sandbox.commit()
    sandbox.write("unrelated.py", "")
    found = json.loads(ask("blame", "test_own", "--json", "--against=main").stdout)
    assert found["base"]["has_it"] is True
    assert (found["layer"], [each["name"] for each in found["workarounds"]]) == (
        "dynamo",
        ["static shapes"],
    )


def test_a_build_that_cannot_compile_at_all_is_not_a_bad_one(sandbox, index):
    broken = "def compile(f, **_):\n    raise ModuleNotFoundError('setuptools')"
    working = "def compile(f, **_):\n    return lambda x: x"
    for day, code in [(1, working), (2, broken), (3, broken)]:
        index.add_night(day, code=(STUBS / "torch/__init__.py").read_text() + code)
    sandbox.use_index(index)
    sandbox.tests("def test_it():\n    import torch\n    torch.compile(abs)(1)")
    done = sandbox.cli("bisect", "test_it", "--good=2026-12-01", "--bad=2026-12-03")
    assert (done.returncode, "cannot compile at all" in done.stderr) == (3, True)
