"""What is looked at inside a call's arguments and results."""

import collections

import pytest
import torch

from compileci.harness import Call
from compileci.harness.values.contents import Contents
from planting import checker, record_of

compiling = torch.compiler.is_compiling


class Slotted:
    __slots__ = ("held",)

    def __init__(self, held):
        self.held = held


def paths(value):
    return set(Contents({"x": value}).leaves)


@pytest.mark.parametrize(
    ("wrap", "unwrap"),
    [(Slotted, lambda box: box.held), (lambda x: collections.deque([x]), lambda box: box[0])],
)
def test_a_write_to_a_tensor_in_a_slot_or_a_deque_is_caught(wrap, unwrap):
    def writes(box):
        return unwrap(box).add_(int(compiling())) * 0

    [call] = record_of(checker(), writes, [Call(wrap(torch.ones(3)))]).calls
    assert [each.check for each in call.differences] == ["input values"]


def test_a_right_result_in_a_slot_passes():
    checker()(lambda x: Slotted(x * 2), [Call(torch.ones(3))])


def test_integer_keys_count_unless_they_are_the_ids_of_hooks():
    assert paths(collections.OrderedDict({1: 0})) != paths(collections.OrderedDict({7: 0}))
    modules = torch.nn.ReLU(), torch.nn.ReLU()
    for module in modules:
        module.register_forward_hook(print)
    assert paths(modules[0]) == paths(modules[1])


def test_only_dynamos_own_attributes_are_skipped():
    module = torch.nn.ReLU()
    module.dynamometer = module._dynamo_forbidden = 1
    assert {path for path in paths(module) if "dynamo" in path} == {"x.dynamometer"}
