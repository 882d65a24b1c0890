"""What passes under a project's plain pytest passes under ours."""

import json
import re

import pytest

from real import STABLE
from sandbox import MATRIX

OUTPUT = """
def test_bytes():
    sys.stdout.buffer.write(b"\\x89PNG")
    os.write(2, b"\\xff")
def test_a_child_inherits_stdout():
    subprocess.run(["echo"], stdout=sys.stdout, check=True)
def test_capfd(capfd):
    os.write(2, b"from C")
    assert capfd.readouterr().err == "from C"
def test_a_warning_of_its_own():
    class Local(UserWarning): pass
    with pytest.warns(Local):
        import warnings; warnings.warn("x", Local)
@pytest.mark.filterwarnings("always")
def test_a_warning_that_cannot_be_sent():
    class Local(UserWarning): pass
    import warnings; warnings.warn(os.fsdecode(b"\\xff"), Local)
"""


def needing(sandbox, *requirements, retries=0):
    suite = f"suite: {{path: tests, requirements: {list(requirements)}}}"
    suite += f"\nretry: {{times: {retries}}}"
    sandbox.write("matrix.yaml", MATRIX.replace("suite: tests", suite))


@pytest.mark.parametrize("wanted", ["pytest==7.4.0", "pytest==8.*", "pytest==9.*"])
def test_each_line_of_pytest_gives_passes_failures_and_crashes(sandbox, wanted):
    needing(sandbox, wanted)
    sandbox.write(
        "pytest.ini", "[pytest]\nfilterwarnings = error\naddopts = -x -p no:cacheprovider"
    )
    sandbox.tests(
        f"""{OUTPUT}
def test_version(): assert pytest.__version__.startswith("{wanted[8]}.")
def test_a_failure(): raise KeyError("planted")
def test_a_crash():
    os.write(2, b"last words\\n")
    os.abort()
"""
    )
    done = sandbox.run()
    assert sandbox.causes() == {
        "test_a_failure": "KeyError: 'planted'",
        "test_a_crash": "crash (SIGABRT) in test_it.py:test_a_crash",
    }
    assert (sandbox.fold()["problems"], sandbox.fold()["cells"][0]["passed"]) == ([], 6)
    assert "last words" in done.stdout


@pytest.mark.parametrize(
    ("wanted", "says"),
    [
        (["pytest==7.3.2"], "needs pytest 7.4 or later, and this is pytest 7.3.2"),
        (["pytest==7.4.4", "pluggy==1.0.0"], "needs pluggy 1.2 or later, and this is pluggy 1.0.0"),
    ],
)
def test_an_older_pytest_or_pluggy_is_refused_by_name(sandbox, wanted, says):
    needing(sandbox, *wanted)
    sandbox.tests("def test_it(): pass")
    done = sandbox.run()
    assert (done.returncode, says in done.stderr) == (2, True)


def test_plugins_and_options_that_are_meant_for_the_whole_suite(sandbox):
    needing(
        sandbox,
        "pytest-cov",
        "pytest-benchmark",
        "pytest-timeout",
        "pytest-xdist==3.5.0",
        "pyfakefs",
    )
    sandbox.write(
        "pytest.ini",
        """
        [pytest]
        filterwarnings = error
        addopts = --cov=lib --cov-report=xml -p no:xdist -p no:cacheprovider --strict-config
        session_timeout = 0.001
        """,
    )
    sandbox.write(".coveragerc", "[report]\nfail_under = 100")
    sandbox.write("lib.py", "def unused():\n    return 1")
    sandbox.write("coverage.xml", "the project's own")
    sandbox.tests(
        "import lib\ndef test_a(benchmark): benchmark(int)\ndef test_b(fs_module): pass\n"
        "def test_c(fs): pass"
    )
    done = sandbox.run()
    assert done.returncode == 0
    assert "the project's pin gives pytest-xdist==3.5.0; compileci keeps" in done.stderr
    assert (sandbox.root / "coverage.xml").read_text() == "the project's own"

    assert sandbox.run("--", "--cov=lib").returncode == 0
    assert "lib.py" in (sandbox.root / "coverage.xml").read_text()


@pytest.mark.torch
@pytest.mark.nightly
def test_its_timeout_and_its_warnings_are_for_its_own_code_on_real_torch(sandbox):
    sandbox.write(
        "matrix.yaml",
        """
        torch: {stable: 2.16.0}
        packages: [torchvision]
        configs: {backend: inductor, shapes: dynamic}
        retry: {times: 0}
        suite: {path: tests, compile: lib.*, requirements: [pytest==7.4.4, pytest-timeout]}
        """,
    )
    sandbox.write("pytest.ini", "[pytest]\ntimeout = 1\nfilterwarnings = error")
    sandbox.write(
        "lib.py",
        "import torch\ndef double(x): return x * 2\n"
        "def wrong(x): return x + torch.compiler.is_compiling()",
    )
    sandbox.write(
        "tests/test_it.py",
        """
        import time, warnings, torch, lib
        from compileci.harness import Call
        MADE = []
        def test_z_makes_it(): MADE.append(1)
        def test_a_needs_it(): assert MADE
        def test_watched(): lib.double(torch.ones(3))
        def test_checked(compile_check): compile_check(torch.sin, [Call(torch.ones(3))])
        def test_wrong(): lib.wrong(torch.ones(3))
        def test_warns(): warnings.warn("its own")
        def test_slow_after_a_check(compile_check):
            compile_check(torch.cos, [Call(torch.ones(3))])
            time.sleep(20)
        """,
    )
    sandbox.cli("run", "compile-inductor-dynamic", "--workers=1")
    assert {test: cause.split()[:2] for test, cause in sandbox.causes().items()} == {
        "test_wrong": ["mismatch", "in"],
        "test_warns": ["UserWarning:", "its"],
        "test_slow_after_a_check": ["Failed:", "Timeout"],
    }


@pytest.mark.parametrize(
    ("files", "says"),
    [
        (
            {
                "tests/test_a.py": "import sklearn, torch, cv2",
                "tests/test_b.py": "import not_here.sub",
            },
            "[not_here, opencv-python-headless, scikit-learn]` to `suite` at matrix.yaml:13",
        ),
        (
            {"tests/conftest.py": "import yaml", "tests/test_a.py": "import torchaudio"},
            "add torchaudio to `packages` at matrix.yaml:4",
        ),
        ({"pytest.ini": "[pytest]\naddopts = --cov-report=xml"}, "`requirements: [pytest-cov]`"),
        ({"tests/test_a.py": "def test_a(mocker): pass"}, "`requirements: [pytest-mock]`"),
        ({"src/lib/__init__.py": "", "tests/test_a.py": "import lib"}, "add the line `project: .`"),
    ],
)
@pytest.mark.feature
def test_a_run_says_what_is_missing_and_which_line_adds_it(sandbox, files, says):
    sandbox.configure("retry: {times: 0}")
    sandbox.tests("def test_it(): pass")
    for name, text in files.items():
        sandbox.write(name, text)
    done = sandbox.run()
    assert (done.returncode in (1, 3), says in done.stderr) == (True, True)
    assert all(says in problem["remedy"] for problem in sandbox.fold()["problems"])


def test_a_file_of_requirements_may_install_the_project_itself(sandbox):
    needing(sandbox, "requirements.txt", "helper @ ./tools/helper")
    sandbox.write("tools/helper/pyproject.toml", "[project]\nname = 'helper'\nversion = '1'")
    sandbox.write("tools/helper/helper.py", "")
    sandbox.write("requirements.txt", "-e .  # itself\n")
    sandbox.write("pyproject.toml", "[project]\nname = 'lib'\nversion = '1'")
    sandbox.write("src/lib/__init__.py", "")
    sandbox.tests("def test_it(): import lib, helper")
    assert sandbox.run().returncode == 0


@pytest.mark.nightly
def test_a_build_backend_without_editable_installs_gets_the_present_code(sandbox):
    sandbox.configure("project: {extras: test}\nretry: {times: 0}")
    sandbox.write(
        "pyproject.toml",
        """
        build-system = {requires = ["flit_core"], build-backend = "old", backend-path = ["."]}
        [project]
        name = "lib"
        description = "A library."
        dynamic = ["version"]
        optional-dependencies = {test = ["six"]}
        """,
    )
    sandbox.write("old.py", "from flit_core.buildapi import build_wheel")
    sandbox.write("src/lib/__init__.py", "__version__ = '1'")
    sandbox.tests("def test_it():\n    import lib, six\n    assert lib.__version__ == '1'")
    sandbox.commit()
    assert sandbox.run().returncode == 0
    sandbox.write("src/lib/__init__.py", "__version__ = '2'")
    sandbox.run("--against=HEAD")
    assert sandbox.verdicts() == {"test_it": "new"}


@pytest.mark.nightly
def test_tests_that_are_marked_as_resting_on_others_are_never_parted_from_them(sandbox):
    needing(sandbox, "pytest-dependency", retries=1)
    sandbox.write("tests/test_other.py", "def test_other(): pass")
    sandbox.tests(
        """
        @pytest.mark.dependency()
        def test_z_first(): pass
        @pytest.mark.parametrize("n", range(6))
        def test_between(n): pass
        @pytest.mark.dependency(depends=["test_z_first"])
        def test_a_last(): raise KeyError("planted")
        """
    )
    for _ in range(2):  # the second run would begin with the first one's failure
        done = sandbox.run(workers=2)
        assert sandbox.verdicts() == {"test_a_last": "unclassified"}
    assert " -- tests/test_it.py\n" in done.stdout
    sandbox.run("--shard=1/2")
    assert list(map(len, sandbox.report("shard-1-of-2")["compileci"]["planned"])) == [8, 1]


LOCKED = """
import os, time, pytest, torch, lib
@pytest.fixture(scope="module")
def server():
    os.mkdir(LOCK := os.environ["LOCKS"] + "/server")
    yield
    os.rmdir(LOCK)
@pytest.mark.xdist_group("one")
@pytest.mark.parametrize("n", range(2))
def test_locks(server, n):
    time.sleep(0.2)
    lib.branching(torch.ones(n + 1))
def test_free(): lib.slow_to_compile(torch.ones(1))
"""


@pytest.mark.torch
@pytest.mark.parametrize("limit", [[], pytest.param(["--minutes=0"], marks=pytest.mark.nightly)])
def test_its_xdist_groups_faulthandler_and_coverage_work_on_real_torch(sandbox, limit):
    sandbox.env["LOCKS"] = str(sandbox.folder)
    rest = "configs: {backend: slow, shapes: static}\nretry: {times: 0}\n"
    suite = "suite: {path: tests, compile: lib.*, requirements: pytest-cov}"
    sandbox.write("matrix.yaml", STABLE + rest + suite)
    sandbox.write(
        "pytest.ini", "[pytest]\nfaulthandler_timeout = 2\nfaulthandler_exit_on_timeout = 1"
    )
    sandbox.write(
        "conftest.py",
        """
        import time, torch._dynamo
        @torch._dynamo.register_backend
        def slow(graph, examples):
            time.sleep(2.5 * ("cosh" in graph.code))
            return graph
        """,
    )
    sandbox.write(
        "lib.py",
        """
        def branching(x):
            if len(x) > 1:
                return x * 2
            return x + 1
        def _helper(x):
            return x.cosh()
        def slow_to_compile(x):
            return _helper(x)
        """,
    )
    for name in "abc":
        sandbox.write(f"tests/test_{name}.py", LOCKED)
    sandbox.commit()
    sandbox.write("lib.py", (sandbox.root / "lib.py").read_text().replace("* 2", "* 3"))
    done = sandbox.run(
        *limit,
        "--",
        "--cov=lib",
        "--cov-branch",
        "--cov-report=json",
        cell="compile-slow-static",
        workers=2,
    )
    assert f"OK to merge: 9 passed, {1 if limit else 2} of 2 functions compared" in done.stdout
    assert "narrowed" not in done.stdout
    assert (
        json.loads((sandbox.root / "coverage.json").read_text())["totals"]["percent_covered"] == 100
    )


def test_a_faulthandler_timeout_is_a_timeout_with_its_stack(sandbox):
    sandbox.write(
        "pytest.ini", "[pytest]\nfaulthandler_timeout = 0.3\nfaulthandler_exit_on_timeout = 1"
    )
    sandbox.tests("def test_hangs(): time.sleep(20)")
    sandbox.run()
    assert re.match(r"timeout.*test_hangs", sandbox.causes()["test_hangs"])
