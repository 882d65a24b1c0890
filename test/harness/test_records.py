"""What a mismatch tells the controller."""

import dataclasses
import json

import pytest
import torch

from compileci.harness import Call, Mismatch
from compileci.harness.worker import entries
from compileci.protocol.differences import CallKind, TensorKind
from compileci.protocol.encoding import to_json
from planting import checker, record_of, spoiling


@dataclasses.dataclass
class Box:
    label: str
    held: list


def test_a_difference_has_its_check_path_and_size():
    def nested(x):
        off = torch.compiler.is_compiling()
        return x + 0, {"same": x * 2, "box": Box("a", [x * 3, x + 3 * off]), "count": 1 + off}

    [call] = record_of(checker(), nested, [Call(torch.ones(4, dtype=torch.uint8))]).calls
    values, count = call.differences
    assert (values.check, values.path) == ("values", "[1]['box'].held[1]")
    assert (values.size.gap, values.size.span, values.size.wrong) == (3, 255, 4)
    assert (count.check, count.path, count.got, count.expected) == (
        "value",
        "[1]['count']",
        "2",
        "1",
    )


def test_calls_that_differ_only_in_sizes_and_numbers_are_of_one_kind():
    def scale(x, by, *, mode="a"):
        return x * by

    image = torch.rand(2, 3, 4, 5)
    calls = [
        Call(image, 2.0),
        Call(torch.rand(3, 4, 5, 6), 3.0),
        Call(image.double(), 2.0),
        Call(image[0], 2.0),
        Call(image.contiguous(memory_format=torch.channels_last), 2.0),
        Call(image, 2.0, mode="b"),
    ]
    kinds = [call.kind for call in record_of(checker(spoiling(torch.neg)), scale, calls).calls]
    with torch.no_grad():
        kinds.append(record_of(checker(spoiling(torch.neg)), scale, calls[:1]).calls[0].kind)
    tensor = TensorKind(dtype="float32", rank=4, layout="contiguous", requires_grad=False)
    assert kinds[0] == kinds[1] == CallKind(tensors=(tensor,), flags=(), grad_enabled=True)
    assert len(set(kinds)) == len(kinds) - 1


def test_a_clipped_message_loses_no_evidence():
    calls = [Call(torch.zeros(5, dtype=torch.uint8), torch.tensor(1)) for _ in range(201)]
    calls[100] = Call(torch.zeros(5, dtype=torch.uint8), torch.tensor(200))
    record = record_of(checker(), lambda x, off: x + off * torch.compiler.is_compiling(), calls)
    crash = entries.crash_of(Mismatch.from_record(record))
    assert "up to 200" not in crash["message"]
    kept = {call.number: call.differences[0].size.gap for call in crash["mismatch"].calls}
    assert kept == dict.fromkeys(range(1, 9), 1) | {101: 200}


def test_a_nan_is_stored_as_json_that_any_program_can_read():
    record = record_of(checker(spoiling(lambda t: t * torch.nan)), torch.neg, [Call(torch.ones(3))])
    json.dumps(json.loads(to_json(record)), allow_nan=False)
    assert record.differences[0].size.distance == float("inf")


def test_an_error_in_a_finally_does_not_hide_a_mismatch():
    with pytest.raises(KeyError) as raised:  # noqa: PT012
        try:
            checker(spoiling(torch.neg))(torch.exp, [Call(torch.ones(3))])
        finally:
            {}.pop("cleanup")
    assert [type(error) for error in entries.errors_behind(raised.value)] == [Mismatch]
