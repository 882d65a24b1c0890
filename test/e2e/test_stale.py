"""A result counts only for the code that made it, and only the test's own process gives it."""

import pytest

TESTS = """
    import mylib
    def test_it():
        with open(MARKS / "runs", "a") as log: log.write("x")
        assert mylib.value() == "1"
"""
READER = "import pathlib\ndef value(): return pathlib.Path(%r).read_text()[-1]\n"


@pytest.mark.parametrize(
    ("file", "has_git"),
    [("lib/k.py", False), ("sub/k.py", True), ("sub/new.py", True), ("mylib/ignored.dat", True)],
)
def test_resume_knows_the_code_that_ran(sandbox, tmp_path, file, has_git):
    sandbox.configure("retry: {times: 0}")
    sandbox.tests(TESTS)
    sandbox.write("mylib/__init__.py", READER % file)
    sandbox.write("mylib/.gitignore", "*.dat")
    if has_git:
        inner = type(sandbox)(tmp_path / "inner")
        inner.write("k.py", "")
        inner.commit()
        sandbox.commit()
        sandbox.git(
            "-c", "protocol.file.allow=always", "submodule", "add", inner.root.as_uri(), "sub"
        )
        sandbox.commit()
    sandbox.write(file, "# 1")
    assert [sandbox.run().returncode, sandbox.run("--resume").returncode] == [0, 0]
    assert (sandbox.folder / "runs").read_text() == "x"
    sandbox.write(file, "# 2")
    assert sandbox.run("--resume").returncode == 1


@pytest.mark.feature
def test_cells_of_two_working_trees_are_not_one_run(sandbox):
    sandbox.tests("def test_it(): pass")
    sandbox.commit()
    for edit, cell in enumerate(["compile-eager-static", "compile-eager-dynamic"]):
        sandbox.write("mylib.py", f"# {edit}")
        sandbox.run(cell=cell)
    [problem] = sandbox.fold()["problems"]
    assert (problem["cell"], "stale" in problem["message"]) == ("compile-eager-static", True)
    sandbox.run()
    assert sandbox.fold()["conclusion"] == "success"


def test_a_child_that_a_test_forks_reports_nothing_and_runs_nothing(sandbox):
    sandbox.configure("retry: {times: 0}")
    sandbox.tests("""
        def test_parent_fails():
            if os.fork():
                os.wait()
                raise OSError("the parent")
        def test_child_exits():
            if not os.fork():
                sys.exit(7)
            assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
        @pytest.fixture
        def forking():
            return os.fork()
        def test_once(forking):
            with open(MARKS / "runs", "a") as log: log.write("x")
            os.wait()
    """)
    assert sandbox.run().returncode == 1
    assert list(sandbox.verdicts()) == ["test_parent_fails"]
    assert (sandbox.folder / "runs").read_text() == "x"


def test_a_tree_that_git_cannot_read_is_not_taken_for_a_clean_one(sandbox):
    sandbox.tests("def test_it(): pass")
    sandbox.commit()
    (sandbox.root / ".git" / "index").write_bytes(b"damaged")
    done = sandbox.run()
    assert (done.returncode, "`git diff` failed" in done.stderr) == (3, True)
