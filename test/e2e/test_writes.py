"""A write that fails is one line that names the file, and loses nothing."""

import shlex
import shutil
import subprocess
import sys

import pytest

from sandbox import CELL


def shell(sandbox, line):
    program = f'compileci() {{ {shlex.quote(sys.executable)} -m compileci "$@"; }}; {line}'
    return subprocess.run(
        ["bash", "-c", program],
        cwd=sandbox.root,
        env=sandbox.env,
        capture_output=True,
        text=True,
        check=False,
    )


@pytest.mark.parametrize("redirection", [">&-", "> /dev/full"])
def test_stdout(sandbox, redirection):
    done = shell(sandbox, f"compileci list {redirection}")
    [line] = done.stderr.splitlines()
    assert (done.returncode, line.startswith("error: stdout: ")) == (3, True)


def test_a_size_limit_leaves_the_known_failures_as_they_were(sandbox):
    sandbox.tests("def test_it(): raise KeyError")
    known = sandbox.write("tests/known_failures.yaml", "# Mine.\n")
    sandbox.run()
    done = shell(sandbox, "ulimit -f 0; compileci accept")
    assert done.stderr.splitlines()[-1] == f"error: {known}: File too large"
    assert (done.returncode, known.read_text()) == (3, "# Mine.\n")
    assert not list(known.parent.glob(".*.tmp"))


def test_timings_that_cannot_be_saved_are_a_warning_and_the_other_cells_run(sandbox):
    sandbox.tests("def test_it(): pass")
    sandbox.write("reports/.timings", "in the way")
    done = sandbox.run(cell="compile-eager-*-stable")
    assert (done.returncode, "warning: the timings could not be saved" in done.stderr) == (0, True)
    assert [cell["passed"] for cell in sandbox.fold()["cells"]] == [1, 1]


def test_an_oversized_matrix_is_refused_without_being_read(sandbox):
    done = shell(sandbox, "truncate -s 4G matrix.yaml; ulimit -v 3000000; compileci list")
    (sandbox.root / "matrix.yaml").unlink()
    assert (done.returncode, "larger than the limit of 1 MiB" in done.stderr) == (2, True)


@pytest.mark.feature
def test_the_rerun_command_runs_that_failure_alone_in_another_copy(sandbox, index, tmp_path):
    index.add_night(1)
    sandbox.use_index(index)
    sandbox.configure("retry: {times: 0}")
    sandbox.write("more/test_a.py", "def test_a(): raise KeyError\ndef test_b(): pass")
    sandbox.write("more/test_slow.py", "def test_slow(): pass")
    suite = sandbox.root / "more"
    arguments = ["--", suite, "--ignore", suite / "test_slow.py", f"--confcutdir={suite}"]
    done = sandbox.cli("run", CELL, "--workers=1", "--suite", suite, *arguments)
    command = done.stdout.split("rerun: ")[1].partition("\n")[0]
    assert str(sandbox.folder) not in command

    sandbox.root = shutil.move(sandbox.root, tmp_path / "elsewhere")
    assert shell(sandbox, command).returncode == 1
    assert sandbox.outcomes() == {"test_a": "failed"}


@pytest.mark.parametrize(
    ("typed", "kept"),
    [
        ("--data tests/sub", "--data tests/sub"),
        ("--slow tests --data=$PWD", "--slow --data=."),
        ("--data tests tests @more.txt", "--data tests -v"),
    ],
)
def test_the_rerun_command_knows_the_projects_own_options(sandbox, typed, kept):
    sandbox.configure("retry: {times: 0}")
    sandbox.write(
        "conftest.py",
        "def pytest_addoption(parser):\n"
        "    parser.addoption('--data'); parser.addoption('--slow', action='store_true')",
    )
    sandbox.write("more.txt", "-v\ntests/sub\n")
    sandbox.write("tests/sub/test_a.py", "def test_a(): raise KeyError")
    done = shell(sandbox, f"compileci {shlex.join(sandbox.run_arguments())} -- {typed}")
    assert f" -- {kept} tests/sub/test_a.py::test_a\n" in done.stdout
