"""Whose turn it is in a hunt, what the next hunt remembers, and a finding's text."""

from unittest import mock

import pytest

from compileci.causes import known
from compileci.causes.accepting import accept_findings
from compileci.causes.cause import Cause
from compileci.common.errors import UnreadableError
from compileci.protocol.saved import CallOnDisk, Round
from compileci.render.hunt import section
from compileci.results.hunts import Hunt, HuntFinding, SubjectEffort
from compileci.running.stop import Stop
from compileci.tools.hunt.findings import FindingRecorder
from compileci.tools.hunt.suspects import Suspect, Suspects
from compileci.tools.hunt.turns import Turns

CALLS = {name: [CallOnDisk(name, "t", file=f"{name}.py", code="c")] for name in "abcd"}
FINDING = HuntFinding(
    function="f", cause="@team <b>", cell="c", torch="2.16.0", test="t", script="s.py"
)


def order(turns, seconds=lambda name: 1.0, count=4):
    found = []
    for _ in range(count):
        wanted, _ = turns.next_round()
        turns.finish_round(wanted.subject, seconds(wanted.subject), compared=1, has_failed=False)
        found.append(wanted.subject)
    return "".join(found)


def test_the_changed_go_first_then_the_never_hunted_and_then_the_least():
    code = Turns(CALLS, {}, 0).subjects["a"].hunted.code
    earlier = {"a": (code, 90.0), "b": (code, 5.0), "c": ("other code", 500.0)}
    assert {order(Turns(CALLS, earlier, seed)) for seed in range(10)} == {"cdba"}


def test_a_slow_subject_gets_fewer_rounds_and_a_hopeless_one_is_given_up():
    rounds = order(Turns(CALLS, {}, 1), lambda name: 10.0 if name == "a" else 1.0, count=31)
    assert (rounds.count("a"), rounds.count("b")) == (1, 10)
    turns = Turns({"a": CALLS["a"]}, {}, 1)
    while turns.next_round():
        turns.finish_round("a", 1.0, compared=0, has_failed=True)
    assert turns.subjects["a"].rounds == 4


def test_the_same_seed_begins_where_the_last_hunt_began_and_another_where_it_ended(tmp_path):
    last = Hunt(
        seed=1, findings=[FINDING], functions={"c": {"f": SubjectEffort(code="x", seconds=7)}}
    )
    (tmp_path / "hunt.json").write_text(last.model_dump_json())
    assert Hunt.next_in_folder(tmp_path, 1).before == last.before
    memory = Hunt.next_in_folder(tmp_path, 2).before
    assert (memory.subjects, memory.findings) == ({"c": {"f": ("x", 7)}}, [("f", "@team <b>")])
    (tmp_path / "hunt.json").write_text('{"mine": 1}')
    with pytest.raises(UnreadableError, match="cannot be read as a hunt"):
        Hunt.next_in_folder(tmp_path, 1)


def test_a_findings_text_stays_text():
    assert "`@team <b>`" in section(Hunt(seed=1, findings=[FINDING]), None)


@pytest.mark.parametrize(
    ("cause", "is_known"),
    [
        ("mismatch in a: values off slightly", True),
        ("mismatch in a: values off grossly, with NaN or infinity", False),
        ("AssertionError: stride 9 at dim=2", True),
        ("AssertionError: size 9 at dim=2", False),
    ],
)
def test_an_accepted_finding_is_known_whatever_its_numbers(cause, is_known, tmp_path):
    accepted = [
        FINDING.model_copy(update={"function": "a", "cause": text})
        for text in ("mismatch in a: values off grossly", "AssertionError: stride 3 at dim=1")
    ]
    content = accept_findings(tmp_path / "known.yaml", b"", accepted, "A fault of torch.").content
    assert accept_findings(tmp_path / "known.yaml", content, accepted, "Again.").content == content

    target = mock.Mock(root=tmp_path)
    saved = mock.Mock(by_subject=CALLS, target_of=lambda _: target)
    saved.cell.name, saved.build.torch = "c", "2.16.0"
    hunt = Hunt(seed=1, functions={"c": {"a": SubjectEffort(code="")}})
    suspects = Suspects(60)
    findings = FindingRecorder(saved, hunt, known.parse("", content), tmp_path, Stop(), suspects)
    findings.note(suspect_of("a", cause))
    assert (len(hunt.known), len(suspects.waiting)) == (is_known, not is_known)


def suspect_of(subject, cause):
    return Suspect(Round(subject, [], 1, 0), CALLS[subject][0], [], Cause(cause))


def test_confirming_takes_unlike_suspects_first_and_stops_when_its_time_is_spent():
    suspects = Suspects(60)
    for subject, check in ["ax", "ay", "bx", "cz"]:
        suspects.add(suspect_of(subject, f"mismatch in {subject}: {check}"))

    def take(is_late):
        taken = suspects.take(is_late=is_late)
        return taken and taken.cause.text[-4:]

    assert [take(is_late=False) for _ in range(3)] == ["a: x", "c: z", None]
    assert take(is_late=True) == "a: y"
    suspects.spend(60)
    assert (take(is_late=True), len(suspects.waiting)) == (None, 1)
