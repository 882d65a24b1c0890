"""Carrying results over. Trunk's run is real, and most edits are then judged in this process."""

import gzip
import json
import shutil

import pytest

from compileci.affected.change import Change, EverythingAffected
from compileci.affected.owners import Circumstances, affected
from compileci.common import files
from compileci.project.git import Checkout
from compileci.results.dependencies import footprints_of
from compileci.results.history import History
from real import ROOT, call
from sandbox import CELL, Sandbox

CARRYING = ("--affected", "--history=history")
PLAIN, CACHES, TESTS = "lib/plain.py", "lib/caches.py", "tests/test_plain.py"
CACHED = [
    "lru",
    "global",
    "dict",
    "closure",
    "object",
    "shared",
    "default",
    "context",
    "singleton",
    "saved",
]
#: They start processes, or hide which file they open.
ALWAYS = {"process", "fork", "mocked"}
TOTAL = 45
#: A file, a text in it, what takes its place, and the tests that must run or why all must.
EDITS = {
    "prose": ("README.md", "library", "package", []),
    "comment": (PLAIN, "def add(", "# a comment\n\n\ndef add(", []),
    "docstring": (PLAIN, "Adds.", "Adds up.", []),
    "body": (PLAIN, "x + amount", "x - amount", ["add"]),
    "unused function": (PLAIN, '"never"', '"ever"', []),
    "new function": (PLAIN, "def add(", "def fresh(): ...\ndef add(", []),
    "default": (PLAIN, "amount=1", "amount=2", ["add"]),
    "decorator": (PLAIN, "def shift", "@staticmethod\ndef shift", ["shift"]),
    "constant": (PLAIN, "OFFSET = 1", "OFFSET = 2", ["shift"]),
    "constant behind two names": ("lib/constants.py", "BASE = 2", "BASE = 3", ["scale", "lookup"]),
    "found by name": ("lib/constants.py", "SPARE = 1", "SPARE = 2", ["lookup"]),
    "import": (PLAIN, "SCALE as", "BASE as", ["scale"]),
    "base's attribute": (PLAIN, "size = 3", "size = 4", ["child"]),
    "override": (PLAIN, 'colour = "red"', "def area(self): return 0", ["child"]),
    "no generator": (PLAIN, "yield 1", "return 1", ["generator"]),
    "order": (PLAIN, "FIRST_LEVEL = level\nlevel = 2", "level = 2\nFIRST_LEVEL = level", ["order"]),
    "thread": (PLAIN, '"threaded"', "1 / 0", ["thread"]),
    "only in the source": (PLAIN, '"scripted"', "1 / 0", ["source"]),
    "decorator that compiles": (PLAIN, '"inside a kernel"', "1 / 0", ["kernel"]),
    "data": ("lib/data.json", "1", "2", ["file"]),
    "optional module": ("lib/speedups.py", "", "FAST = True", ["optional"]),
    "fixture": ("tests/conftest.py", '"narrow"', '""', ["fixture"]),
    "parameters": (TESTS, "[1, 2]", "[1, 3]", ["cases[a]", "cases[b]"]),
    "new test": (TESTS, "def test_add", "import math\ndef test_new(): ...\ndef test_add", []),
    **{
        f"work of the first: {name}": (CACHES, f'"{name}"', '""', [f"{name}[1]", f"{name}[2]"])
        for name in CACHED
    },
    "late import": (CACHES, '"late"', '""', ["first", "late[1]", "late[2]"]),
    "beside a late import": ("tests/test_caches.py", "assert OTHER", "assert not OTHER", ["first"]),
    "wide fixture": (CACHES, '"fixture"', "1 / 0", ["wide[1]", "wide[2]"]),
    "its teardown": (CACHES, '"teardown"', "1 / 0", ["wide[1]", "wide[2]"]),
    "only choosing tests": (PLAIN, '"supported"', "True", []),
    "run on import": (PLAIN, '"early"', '"late"', "on_import at lib/plain.py:28 runs on import"),
    "effect": (PLAIN, "OFFSET = 1", "OFFSET = 1\nos.chdir('/')", "runs on import has changed"),
    "autouse": ("tests/conftest.py", "fixture\n", "fixture(autouse=True)\n", "runs on import"),
    "new conftest": ("conftest.py", "", "", "conftest.py has changed"),
    "image": ("lib/picture.png", "not", "", "lib/picture.png has changed"),
    "extension": ("lib/ops.cpp", "", "int f();", "lib/ops.cpp has changed"),
    "build file": ("setup.py", "", "", "setup.py has changed"),
    "no Python": (PLAIN, "def add(", "def (", "cannot be parsed"),
}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    sandbox = Sandbox(tmp_path_factory.mktemp("carried").resolve())
    shutil.copytree(ROOT / "test/support/carried", sandbox.root, dirs_exist_ok=True)
    sandbox.configure("retry: {times: 0}\naffected: true")
    sandbox.commit()
    assert sandbox.run().returncode == 0
    assert sandbox.cli("record", "reports", "--history=history").returncode == 0
    return sandbox


@pytest.fixture
def trunk(recorded):
    commit = recorded.git("rev-parse", "HEAD")
    yield recorded
    recorded.git("reset", "--quiet", "--hard", commit)
    recorded.git("clean", "--quiet", "--force")


def edit(sandbox, file, old, new):
    path = sandbox.root / file
    text = path.read_text() if old else ""
    assert old in text
    path.write_text(text.replace(old, new, 1))


def to_run(sandbox, **circumstances):
    record = next(History(sandbox.root / "history").records(CELL))
    [shard] = record.dependencies
    change = Change(Checkout(sandbox.root), record.commit, shard.files, shard.texts)
    change.require_known_kinds(shard.files.keys(), [])
    tests = {test: test.partition("::")[0] for test in record.run.results}
    given = Circumstances(files=tests, modules=(shard.modules, shard.modules), **circumstances)
    found = affected(change, footprints_of([shard]), given) & tests.keys()
    return {test.partition("::test_")[2] for test in found}


def test_an_edit_reaches_just_the_tests_that_rest_on_it(trunk, subtests):
    for name, (file, old, new, expected) in EDITS.items():
        with subtests.test(name):
            edit(trunk, file, old, new)
            if isinstance(expected, str):
                with pytest.raises(EverythingAffected, match=expected):
                    to_run(trunk)
            else:
                assert to_run(trunk) == {*ALWAYS, *expected}
        trunk.git("checkout", "--quiet", ".")
        trunk.git("clean", "--quiet", "--force")
    assert to_run(trunk, variables=["LIB_FLAVOUR"]) == {*ALWAYS, "variable"}
    edit(trunk, TESTS, "CASES = ", "pytestmark = pytest.mark.xfail\nCASES = ")
    assert {"add", "child"} <= to_run(trunk) - {"lru[1]"} == to_run(trunk)


def test_a_pull_request_runs_what_it_breaks_and_shows_the_rest_as_carried(trunk):
    base = trunk.git("rev-parse", "HEAD")
    edit(trunk, PLAIN, "x + amount", "x - amount")
    trunk.commit()
    done = trunk.run(*CARRYING, f"--against={base}")
    assert done.returncode == 1
    assert f"4 of {TOTAL} tests to run" in done.stderr
    assert f"CARRIED: {TOTAL - 4} of {TOTAL} results cannot be affected" in done.stdout
    found = trunk.fold()
    assert (found["carried"], trunk.verdicts()) == (TOTAL - 4, {"test_add": "new"})
    assert set(found["cells"][0]["carried_from"].values()) == {base}
    assert len(trunk.outcomes()) == TOTAL
    for form in ("markdown", "html"):
        assert (
            f"{TOTAL - 4} results carried over"
            in trunk.cli("report", "reports", f"--format={form}").stdout
        )
    refusal = trunk.cli("record", "reports", "--history=history")
    assert (refusal.returncode, "has carried results over" in refusal.stderr) == (3, True)


def test_in_doubt_every_test_runs_and_the_report_says_why(trunk, monkeypatch):
    def why_none(*options):
        trunk.run(*CARRYING, *options, "--", "-k", "test_add")
        found = trunk.fold()
        assert (found["carried"], found["cells"][0]["passed"]) == (0, 1)
        return found["cells"][0]["why_none_carried"]

    assert "the suite's settings differ" in why_none("--timeout=99")
    with monkeypatch.context() as patch:
        patch.setitem(trunk.env, "GITHUB_EVENT_NAME", "push")
        assert why_none() == "trunk and the schedule run every test"
    (installed := trunk.site / "helper-1.0.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: helper\nVersion: 1.0\n")
    assert "the installed packages differ" in why_none()
    shutil.rmtree(installed)
    assert trunk.cli("run", CELL, "--affected").returncode == 2


def test_neither_a_record_of_the_first_release_nor_the_changes_own_run_is_used(trunk, tmp_path):
    def why_none(history, *options):
        trunk.run("--affected", f"--history={history}", *options, "--", "-k", "test_add")
        return trunk.fold()["cells"][0]["why_none_carried"]

    [path] = (trunk.root / "history").glob("*/*.json.gz")
    record = json.loads(gzip.decompress(path.read_bytes()))
    del record["reports"][0]["compileci_dependencies"]
    files.replace(tmp_path / "old" / CELL / path.name, gzip.compress(json.dumps(record).encode()))
    assert "has no record of what its tests use" in why_none(tmp_path / "old")

    edit(trunk, PLAIN, "x + amount", "amount + x")
    trunk.commit()
    trunk.run("--", "-k", "test_add")
    assert trunk.cli("record", "reports", f"--history={tmp_path / 'own'}").returncode == 0
    assert "a commit of the change itself" in why_none(tmp_path / "own", "--against=HEAD^")


def test_trunk_says_when_it_fails_a_test_that_was_carried(sandbox):
    """Asking whether a file exists is not seen."""
    sandbox.tests("""
        def test_unseen(): assert os.path.exists("NOTES.md")
        def test_known(): raise ValueError("old")
        def test_skipped(): pytest.skip()
    """)
    known = "failures: [{tests: '*known', cause: 'ValueError: old', reason: old}]"
    sandbox.write("tests/known_failures.yaml", known)
    sandbox.configure("retry: {times: 0}\naffected: true")
    notes = sandbox.write("NOTES.md", "")
    base = sandbox.commit()
    assert sandbox.run().returncode == 0
    sandbox.cli("record", "reports", "--history=history")
    notes.unlink()
    edit(sandbox, "tests/test_it.py", "import", "# two lines\n# further down\nimport")
    sandbox.commit()
    plan = {"event": "pull_request", "commit": sandbox.git("rev-parse", "HEAD")}
    build = {"packages": {"torch": "2.16.0"}, "python": "3.11", "source": "existing"}
    cells = [{"name": CELL, "build": build, "shards": 1}]
    sandbox.write("plan.json", json.dumps(plan | {"cells": cells}))
    assert sandbox.run("--plan=plan.json", "--history=history").returncode == 0
    found = sandbox.fold()
    assert (found["carried"], found["tests"][0]["carried_from"]) == (2, base)
    assert found["tests"][0]["places"] == ["tests/test_it.py:7 in test_known"]
    sandbox.env["GITHUB_EVENT_NAME"] = "push"
    done = sandbox.run("--history=history")
    assert done.returncode == 1
    assert f"its pull request has carried its result over from {base[:12]}" in done.stdout


def test_the_base_is_set_up_only_if_it_may_have_other_tests(trunk):
    edit(trunk, PLAIN, "x + amount", "amount + x")
    assert "on the base" not in trunk.run("--against=HEAD").stderr
    assert len(trunk.report()["compileci"]["base"]["collected"]) == TOTAL
    edit(trunk, TESTS, "def test_add", "def check_add")
    assert "on the base" in trunk.run("--against=HEAD").stderr
    assert trunk.verdicts() == {"test_add": "removed"}


def test_seeded_mutations_get_the_same_verdicts_with_real_torch(sandbox):
    sandbox.write(
        "matrix.yaml",
        """
        torch: {stable: 2.16.0}
        packages: [torchvision]
        configs: {backend: eager, shapes: static}
        retry: {times: 0}
        suite: {path: test_tiny.py, compile: tiny.*}
        """,
    )
    sandbox.write(
        "tiny.py",
        """
        import torch
        from torch import abs as magnitude

        def broken(x, amount=1):
            torch._dynamo.graph_break()
            return magnitude(x) + amount

        def double(x):
            return x * 2

        def half(x):
            return x / 2

        class Scale(torch.nn.Module):
            factor = 3

            def forward(self, x):
                return x * self.factor
        """,
    )
    sandbox.write(
        "conftest.py", "import pytest, torch\n@pytest.fixture\ndef x(): return torch.ones(2)"
    )
    sandbox.write(
        "test_tiny.py",
        """
        import tiny

        def test_broken(x): assert tiny.broken(x)[0] == 2
        def test_double(x): assert tiny.double(x)[0] == 2
        def test_half(x): assert tiny.half(x)[0] == 0.5
        def test_scale(x): assert tiny.Scale()(x)[0] == 3
        """,
    )
    sandbox.commit()
    script = ROOT / "scripts" / "benchmark_mutations.py"
    options = ["--count=3", "--seed=45", "--workers=1"]
    done = call(script, sandbox.root, CELL, "tiny.py", *options)
    assert done.returncode == 0
    for kind in ("only compiled", "data file"):
        assert f"{kind}: 1 mutations, 1 blocking, 1 with some carried" in done.stdout
