"""The looser levels at which two faults are the same. test_excuses.py has the strict ones."""

import pytest

from compileci.causes import identity
from compileci.causes.cause import cause_of_error
from compileci.protocol.differences import Difference
from compileci.protocol.identity import error_signature, mismatch_signature
from compileci.results.outcomes import Error

WORDS = "word " * 40
CLOSE = "Tensor-likes are not close!\n\nGreatest absolute difference: {} at index (0,)"


def cause(message, path="/lib/ops.py"):
    return cause_of_error(Error(message, path, "resize"))


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        ("RuntimeError: size 3", "RuntimeError: size 150000", True),
        ("RuntimeError: no float16", "RuntimeError: no float64", False),
        (f"RuntimeError: {WORDS}stride", f"RuntimeError: {WORDS}dtype", False),
        (f"RuntimeError: 3 {WORDS * 2}", f"RuntimeError: 150000 {WORDS * 2}", True),
        (f"RuntimeError: {WORDS}a {WORDS}", f"RuntimeError: {WORDS}b {WORDS}", False),
    ],
    ids=range(5),
)
def test_causes_are_alike_if_only_their_numbers_differ(one, other, expected):
    one, other = cause(one).text, cause(other).text
    assert identity.is_alike(one, other) == identity.is_alike(other, one) == expected


def test_a_short_cause_is_not_like_a_long_one_that_begins_with_it():
    assert not identity.is_alike("RuntimeError: word", cause(f"RuntimeError: {WORDS * 2}").text)


def test_wrong_results_are_alike_however_far_off_they_are():
    text = "mismatch in f: values off {}".format
    assert identity.is_alike(text("slightly"), text("grossly"))
    assert not identity.is_alike(text("slightly"), text("slightly, with NaN or infinity"))


@pytest.mark.parametrize("length", range(250, 290, 3))
def test_the_same_error_may_arise_anywhere_however_long_it_is(length):
    message = f"RuntimeError: {WORDS * 2}"[:length].strip()
    assert identity.is_same_error(cause(message), cause(message, "/torch/ir.py"))
    assert identity.is_reproduced(cause(message), message)
    assert not identity.is_reproduced(cause(message), f"{message[:230]}x{message[230:]}")


def test_alike_causes_arise_in_one_place():
    message = "RuntimeError: no"
    assert not identity.is_alike(cause(message).text, cause(message, "/torch/ir.py").text)


def test_a_reduced_script_may_quote_other_sizes():
    found = cause("RuntimeError: shape '[7]' is invalid for input of size 300")
    assert identity.is_reproduced(found, "RuntimeError: shape '[7]' is invalid for input of size 4")


def test_a_script_confirms_a_finding_though_it_has_other_names():
    found = cause("RuntimeError: cannot guard on L['image'] here")
    renamed = "RuntimeError: cannot guard on L['args'][0] here"
    assert identity.is_confirmed(found, renamed)
    assert not identity.is_reproduced(found, renamed)
    for other in ("RuntimeError: out of memory", "NameError: cannot guard on L['image'] here", ""):
        assert not identity.is_confirmed(found, other)


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        ("size 3 at 0x7fab in /tmp/ab/x.cpp", "size 40 at 0x55cd in /tmp/cd/y.cpp", True),
        ("call view(*(FakeTensor(a),)", "call view(*(FakeTensor(b),)", True),
        ("one\ntwo\nthree", "one\ntwo\nfour", True),
        (f"{WORDS * 2}stride", f"{WORDS * 2}dtype", False),
        (CLOSE.format(200), CLOSE.format(13), True),
        (CLOSE.format(200), CLOSE.format(12), False),
        (CLOSE.format(0.9), CLOSE.format("2e-05"), False),
    ],
    ids=range(7),
)
def test_a_signature_leaves_out_what_depends_on_the_inputs(one, other, expected):
    assert (error_signature(OSError(one)) == error_signature(OSError(other))) == expected


def test_a_signature_begins_with_the_type_or_lists_the_checks():
    assert error_signature(ValueError("size 3")) == "ValueError size "
    checks = [Difference("values", "1"), Difference("dtype"), Difference("values", "2")]
    assert mismatch_signature(checks) == "dtype, values"
