"""A fleet without torch: its file, what counts as a regression, its shards and its summary."""

import dataclasses
import json
import random
import subprocess

import pytest

import fakes
from compileci.common.errors import SetupError
from compileci.project.git import Checkout
from compileci.results.fleets import ProjectResult, Settings, Sighting
from compileci.tools.fleet import folding, listing
from compileci.tools.fleet.checkouts import Clone
from compileci.tools.fleet.comparing import find_losses, list_uncompared
from fakes import CELL, calling, compared, died, differing, failed, noted, ours, passed, wrong

BUILDS = ["--old=2.14.1", "--new=2.16.0"]
SETTINGS = Settings(old="2.14.1", new="2.16.0", cell=CELL)


def right(*breaks):
    return compared(passed("t"), "lib.f", breaks=breaks)


def off(gap=200, **call):
    return compared(wrong("t", function="lib.f", calls=[differing(gap, **call)]), "lib.f")


def many_off(numbers):
    calls = [dataclasses.replace(differing(200, arguments=(str(n),)), number=n) for n in numbers]
    return compared(wrong("t", function="lib.f", calls=calls), "lib.f")


def raising(message, dtype="uint8"):
    entry = noted(failed("t", message), subject="lib.f", kind=differing(dtype=dtype).kind)
    return calling(entry, "lib.f", failed=1)


def eagerly(message="AttributeError: gone"):
    return failed("t", message) | {"metadata": {"compileci_eager": True}}


LEFT_OUT = passed("t") | {"metadata": {"compileci_left_out": True}}
CHANGES = {
    "a wrong result": (right(), off(), ["wrong"]),
    "an error": (right(), raising("OSError: no"), ["error"]),
    "a crash": (right(), died("t"), ["error"]),
    "in eager": (right(), eagerly(), ["eager"]),
    "in eager, with no time to compile": (LEFT_OUT, eagerly(), ["eager"]),
    "a break": (right(), right(("aten.nonzero", 7)), ["break"]),
    "values beside an old layout": (off(check="layout"), off(), ["wrong"]),
    "an error beside an old layout": (off(check="layout"), raising("OSError: no"), ["error"]),
    "another dtype": (off(), off(dtype="float32"), ["wrong"]),
    "another size": (off(arguments=("uint8[1]",)), off(arguments=("uint8[4]",)), ["wrong"]),
    "an early call beside a long record": (
        many_off(range(2, 12)),
        many_off(range(1, 12)),
        ["wrong"],
    ),
    "a call that a long record may lack": (many_off(range(1, 9)), many_off(range(1, 10)), []),
    "a hundred times worse": (off(2), off(250), ["wrong"]),
    "another id": (right() | {"nodeid": "f::t[a]"}, eagerly() | {"nodeid": "f::t[b]"}, ["eager"]),
    "rounding that has moved": (off(1, arguments=("a",)), off(1, arguments=("b",)), []),
    "rounding that has grown": (off(0.01, dtype="float32"), off(dtype="float32"), ["wrong"]),
    "the same wrong result": (off(100), off(200), []),
    "an error in other words": (raising("OSError: no"), raising("TypeError: nor"), []),
    "wrong where it raised": (raising("OSError: no"), off(), []),
    "a break in other words": (right(("aten.old", 7)), right(("aten.new", 7)), []),
    "a break where it raised": (raising("OSError: no"), right(("aten.nonzero", 7)), []),
    "a break that mends a result": (off(), right(("aten.nonzero", 7)), []),
    "a break in a call that was lost": (
        calling(passed("t"), "lib.f", compared=1, lost=1),
        right(("aten.nonzero", 7)),
        [],
    ),
    "not compiled before": (LEFT_OUT, off(), []),
    "failed in eager before": (eagerly("OSError: other"), eagerly(), []),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_regression_is_only_what_the_old_build_got_right(name):
    old, new, kinds = CHANGES[name]
    good, bad = (
        fakes.run(ours(entry, torch=torch, watched=["lib.f"])).cells[CELL]
        for entry, torch in [(old, "2.14.1"), (new, "2.16.0")]
    )
    assert [loss.kind for loss in find_losses(good, bad)] == kinds


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (right(), fakes.skipped("t"), "t is skipped"),
        (right(), passed("t"), "lib.f is not compared in t"),
        (raising("OSError: no"), off(), "t fails on the new build, and was not checked"),
        (eagerly(), off(), "lib.f in "),
        (LEFT_OUT, off(), "lib.f in "),
        (fakes.skipped("t"), eagerly(), "not checked on the old: AttributeError: gone"),
        (off(), failed("t", "AssertionError: its own"), "t fails on the new build"),
        (eagerly("AssertionError: no"), eagerly(), "AttributeError: gone"),
        (compared(passed("t"), "lib.f", "int64", "uint8"), right(), "lib.f for int64 is not"),
        (compared(eagerly(), "lib.f"), eagerly(), "lib.f is not compared in t"),
    ],
)
def test_what_is_no_regression_and_was_not_found_right_is_named(old, new, words):
    same = compared(passed("u"), "lib.f")
    runs = (fakes.run(ours(each, same, watched=["lib.f"])).cells[CELL] for each in (old, new))
    assert words in "\n".join(list_uncompared(*runs))


@pytest.mark.parametrize("result", [right(), off(), raising("OSError: no"), eagerly(), died("t")])
def test_what_is_the_same_on_both_builds_is_not_listed(result):
    run = fakes.run(ours(result, watched=["lib.f"])).cells[CELL]
    assert (find_losses(run, run), list(list_uncompared(run, run))) == ([], [])


@pytest.fixture
def fleet(tmp_path):
    def write(*entries):
        (path := tmp_path / "fleet.yaml").write_text("projects:\n" + "".join(entries))
        return path

    return write


def entry(name, more=""):
    return f"  - {{name: {name}, repo: {name}, ref: v1{more}}}\n"


@pytest.mark.parametrize(
    ("entries", "options", "words"),
    [
        ([entry("a"), entry("A")], [], "fleet.yaml:3: projects[1].name: another project has"),
        ([entry("../a")], [], "projects[0].name"),
        ([entry("a").replace("v1", "--upload-pack=x")], [], "start with a dash"),
        ([entry("a").replace(", ref: v1", "")], [], "projects[0].ref: this key is required"),
        ([entry("a", ", suite: {max_compile: 2}")], [], "Did you mean 'max_compiles'"),
        ([entry("a")], ["--cell=compile-inducter-dynamic"], "compile-inductor-dynamic"),
        ([entry("a")], ["--new=newest"], "--new: 'newest' is no"),
        ([entry("a")], ["--only=b"], "has no project 'b'"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(cli, fleet, tmp_path, entries, options, words):
    code, _, said = cli("fleet", fleet(*entries), *BUILDS, "--out", tmp_path / "out", *options)
    assert (code, words in said, (tmp_path / "out").exists()) == (2, True, False), said


def test_an_entry_goes_over_the_guesses_key_by_key(fleet, tmp_path):
    for name in ("lib/__init__.py", "tests/test_it.py", "tests/part/test_part.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("import lib\ndef test_it(): pass\n")
    mores = ["", ", suite: tests/part", ", suite: {max_compiles: 2}"]
    members = listing.read_members(fleet(*map(entry, "abc", mores)))
    suites = [member.write_matrix(tmp_path, CELL).file.named_suites for member in members]
    assert [(s.path, s.compile, s.max_compiles) for each in suites for s in each.values()] == [
        ("tests", ["lib.*"], 8),
        ("tests/part", ["lib.*"], 8),
        ("tests", ["lib.*"], 2),
    ]


def test_a_ref_is_checked_out_clean_however_it_is_spelt(tmp_path):
    commit = "git add . && git -c user.name=a -c user.email=a@b commit -qm"
    steps = (
        f"git init -qb main && echo 1 > f && {commit} 1 && git tag v1 && echo 2 > f && {commit} 2"
    )
    (source := tmp_path / "source").mkdir()
    subprocess.run(steps, shell=True, cwd=source, check=True)
    first, copy = Checkout(source).commit("v1"), tmp_path / "copy"
    for ref, text in [("main", "2"), (first[:8], "1"), ("main", "2"), ("v1", "1"), (first, "1")]:
        Clone(copy).check_out(str(source), ref)
        assert ((copy / "f").read_text().strip(), (copy / "left").exists()) == (text, False)
        (copy / "left").touch()
        (copy / "f").write_text("edited")
    with pytest.raises(SetupError, match="'v2' is no commit, tag or branch"):
        Clone(copy).check_out(str(source), "v2")
    (inner := source / "inner").mkdir()
    (source / "f").write_text("the user's own edit")
    with pytest.raises(SetupError):
        Clone(inner).clean()
    assert (source / "f").read_text() == "the user's own edit"


def test_shards_share_out_every_project_once_by_its_measured_time(fleet, tmp_path):
    members, rng = listing.read_members(fleet(*map(entry, "abcdefg"))), random.Random(0)
    for shards in range(1, 9):
        times = {name: rng.uniform(1, 99) for name in rng.sample("abcdefg", 5)}
        (tmp_path / "times.json").write_text(json.dumps(times))
        parts = [folding.choose_shard(members, tmp_path, (i + 1, shards)) for i in range(shards)]
        assert sorted(each.name for part in parts for each in part) == list("abcdefg")
    (tmp_path / "times.json").write_text(json.dumps(dict.fromkeys("abcdef", 1) | {"g": 9}))
    assert [each.name for each in folding.choose_shard(members, tmp_path, (1, 2))] == ["g"]


def test_folding_merges_a_cause_and_no_missing_result_passes(cli, fleet, tmp_path):
    path, hostile = fleet(*map(entry, "abcd")), "<script>@team `x` [a](https://evil.test)"

    def write(member, *causes, settings=SETTINGS):
        found = [
            Sighting(project=member.name, kind="error", cause=c, fingerprint=c) for c in causes
        ]
        result = ProjectResult(name=member.name, settings=settings, entry=member.digest)
        result.model_copy(update={"regressions": found}).write(tmp_path)

    def fold():
        code, out, _ = cli("fleet", path, *BUILDS, "--fold", "--out", tmp_path, "--json")
        return code, json.loads(out)

    a, b, c, d = listing.read_members(path)
    write(a), write(b), write(c, settings=SETTINGS.model_copy(update={"new": "2.15.0"}))
    assert (fold()[0], fold()[1]["broken"]) == (3, ["c", "d"])
    write(c), write(d)
    assert fold()[0] == 0
    ProjectResult.read(tmp_path, "c").model_copy(update={"uncompared": ["skipped"]}).write(tmp_path)
    ProjectResult.set_aside(tmp_path, "d")  # as a run does that is killed before it gets there
    assert (fold()[0], fold()[1]["broken"]) == (3, ["c", "d"])
    write(a, "alone", hostile), write(b, hostile)
    code, found = fold()
    assert (code, [each["projects"] for each in found["regressions"]]) == (1, [["a", "b"], ["a"]])
    assert "<script>" not in (tmp_path / "index.html").read_text()
    assert f"`` {hostile} ``" in (tmp_path / "summary.md").read_text()
