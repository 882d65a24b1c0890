"""What earlier releases have stored matches today's results, and excuses no other fault."""

import json

import pytest

from compileci.causes.cause import causes_of
from compileci.causes.known import KnownFailure
from compileci.causes.scrub import scrub
from compileci.results.hunts import Hunt
from compileci.results.outcomes import result_of
from fakes import failed, noted

HARNESS = "/scratch/compileci/harness/any/module.py"
LONG = "RuntimeError: " + "word " * 80
TRACED = 'Unsupported: no\n\nfrom user code:\n  File "{}", line 3, in {}\n'


def cause(message, path=HARNESS, function="anything"):
    [found] = causes_of(result_of(noted(failed("t.py::t", message, path), function=function)))
    return found


def is_excused(found, by):
    return KnownFailure(tests="*", cause=by, reason="old").fits("t.py::t", found)


def test_a_cause_does_not_depend_on_how_the_harness_is_arranged():
    assert cause("KeyError: 'x'").text == "KeyError: 'x' (in the harness)"
    assert cause(TRACED.format(HARNESS, "call")).text == "Unsupported: no (tracing the harness)"


@pytest.mark.parametrize("place", ["tensors.py:given_to", "runners.py:<lambda>", "check.py"])
@pytest.mark.parametrize("length", [20, 258, 262, 266, 400])
def test_an_entry_that_names_an_old_harness_still_fits(place, length):
    message = LONG[: length - 1] + "!"
    assert is_excused(cause(message), by=scrub(f"{message} (in {place})"))
    assert not is_excused(cause(f"{message}!"), by=scrub(f"{message} (in {place})"))


def test_so_does_one_for_a_wrapper_that_dynamo_was_reading():
    found = cause(TRACED.format(HARNESS, "call"))
    assert is_excused(found, by="Unsupported: no (tracing call_module)")
    assert not is_excused(found, by="Unsupported: no (tracing resize)")


@pytest.mark.parametrize("message", ["KeyError: 'x'", LONG], ids=["short", "long"])
def test_the_harness_is_told_apart_from_the_library_and_the_test(message):
    assert not is_excused(cause(message), by=scrub(f"{message} (in tensors.py:resize)"))
    assert not is_excused(cause(message), by=scrub(message))
    old = scrub(f"{message} (in tensors.py:given_to)")
    assert not is_excused(cause(message, "/lib/ops.py"), by=old)
    assert not is_excused(cause(message, "/project/t.py"), by=old)
    assert is_excused(cause(message, "/lib/tensors.py", "given_to"), by=old)


def test_an_error_of_the_harness_without_a_message_is_too_vague_to_match():
    assert cause("AssertionError").generic
    assert not cause("AssertionError", "/lib/ops.py").generic


def test_a_hunt_remembers_a_finding_that_names_an_old_harness(tmp_path):
    before = {"findings": [["lib.f", "KeyError: 'x' (in tensors.py:given_to)"]]}
    (tmp_path / "hunt.json").write_text(json.dumps({"format": 1, "seed": 1, "before": before}))
    remembered = Hunt.read(tmp_path / "hunt.json").next_memory.findings
    assert ("lib.f", cause("KeyError: 'x'").text) in remembered
