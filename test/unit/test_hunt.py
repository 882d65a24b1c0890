"""Whose turn it is in a hunt, what the next hunt remembers, and a finding's text."""

import pytest

from compileci.common.errors import UnreadableError
from compileci.hunt.turns import Turns
from compileci.protocol.saved import CallOnDisk
from compileci.render.hunt import section
from compileci.results.hunts import Finding, Hunt, Hunted

CALLS = {name: [CallOnDisk(name, "t", file=f"{name}.py", code="c")] for name in "abcd"}
FINDING = Finding(
    function="f", cause="@team <b>", cell="c", torch="2.16.0", test="t", script="s.py"
)


def order(turns, seconds=lambda name: 1.0, count=4):
    found = []
    for _ in range(count):
        wanted, _ = turns.next()
        turns.done(wanted.subject, seconds(wanted.subject), compared=1, has_failed=False)
        found.append(wanted.subject)
    return "".join(found)


def test_the_changed_go_first_then_the_never_hunted_and_then_the_least():
    code = Turns(CALLS, {}, 0).quarries["a"].hunted.code
    earlier = {"a": (code, 90.0), "b": (code, 5.0), "c": ("other code", 500.0)}
    assert {order(Turns(CALLS, earlier, seed)) for seed in range(10)} == {"cdba"}


def test_a_slow_subject_gets_fewer_rounds_and_a_hopeless_one_is_given_up():
    rounds = order(Turns(CALLS, {}, 1), lambda name: 10.0 if name == "a" else 1.0, count=31)
    assert (rounds.count("a"), rounds.count("b")) == (1, 10)
    turns = Turns({"a": CALLS["a"]}, {}, 1)
    while turns.next():
        turns.done("a", 1.0, compared=0, has_failed=True)
    assert turns.quarries["a"].rounds == 4


def test_the_same_seed_begins_where_the_last_hunt_began_and_another_where_it_ended(tmp_path):
    last = Hunt(seed=1, findings=[FINDING], functions={"c": {"f": Hunted(code="x", seconds=7)}})
    (tmp_path / "hunt.json").write_text(last.model_dump_json())
    assert Hunt.after_that_in(tmp_path, 1).before == last.before
    memory = Hunt.after_that_in(tmp_path, 2).before
    assert (memory.subjects, memory.findings) == ({"c": {"f": ("x", 7)}}, [("f", "@team <b>")])
    (tmp_path / "hunt.json").write_text('{"mine": 1}')
    with pytest.raises(UnreadableError, match="cannot be read as a hunt"):
        Hunt.after_that_in(tmp_path, 1)


def test_a_findings_text_stays_text():
    assert "`@team <b>`" in section(Hunt(seed=1, findings=[FINDING]), None)
