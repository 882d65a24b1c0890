"""Recompiles show without a test that repeats its call, each with its guard and its line."""

import inspect

import pytest
import torch

from compileci.harness import Call
from compileci.harness.values import resizing
from compileci.protocol.counts import OTHER_SIZES, SAME_ARGUMENTS
from planting import checker


class Lazy(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = None

    def forward(self, x):
        if self.table is None:  # here
            self.table = torch.ones(())
        return x * self.table


class Counting(torch.nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1  # here
        return x * self.calls


def lists_its_rows(x):
    y = x + 1
    return y * torch.tensor(list(range(x.shape[0])))[:, None]  # here


def lists_half_its_rows(x):
    return x + torch.tensor(list(range(x.shape[0] // 2))).sum()  # here


def stacks_its_rows(x):
    return torch.stack([row * 2 for row in x])  # here


def arranges_its_rows(x):
    return x * torch.arange(x.shape[0])[:, None]


def has_a_small_case(x):
    return x * 2 if x.shape[0] == 3 else x * 3


def needs_three_rows(x):
    return x + torch.ones(3, 1)


def tosses_a_coin(x):
    return x * 2 if torch.rand(()) < 0.5 else x.sin()


def measure(function, *sizes, shapes="dynamic"):
    checked = checker(shapes=shapes)
    checked(function, [Call(torch.ones(size, 5)) for size in sizes or [3]])
    return checked.stats["repeated"]


@pytest.mark.parametrize(
    ("function", "way", "recompiles", "guard"),
    [
        (Lazy(), SAME_ARGUMENTS, 1, "self.table is None"),
        (Counting(), SAME_ARGUMENTS, 2, "self.calls == 1"),
        (lists_its_rows, OTHER_SIZES, 1, "size mismatch at index 0"),
        (lists_half_its_rows, OTHER_SIZES, 1, "x.size()[0]"),
        (stacks_its_rows, OTHER_SIZES, 1, "size mismatch at index 0"),
    ],
)
def test_one_call_shows_a_recompile_with_its_guard_and_line(function, way, recompiles, guard):
    [found] = [each for each in measure(function) if each["recompiles"]]
    lines, first = inspect.getsourcelines(getattr(function, "forward", function))
    line = first + next(n for n, text in enumerate(lines) if "# here" in text)
    assert (found["way"], found["recompiles"]) == (way, recompiles)
    assert guard in found["guard"]
    assert found["where"].startswith(f"{__file__}:{line} in ")


@pytest.mark.parametrize(
    ("function", "sizes"),
    [(arranges_its_rows, 2), (has_a_small_case, 2), (needs_three_rows, 1), (tosses_a_coin, 2)],
)
def test_a_sound_function_is_measured_at_each_size_that_eager_accepts(function, sizes):
    found = [(each["way"], each["recompiles"]) for each in measure(function)]
    assert found == [(SAME_ARGUMENTS, 0), *[(OTHER_SIZES, 0)] * sizes]


def test_a_graph_that_the_test_has_already_made_hides_no_recompile():
    assert any(each["recompiles"] for each in measure(lists_its_rows, 3, 6, 9)[:3])


def test_a_size_that_only_the_backend_fixes_is_a_constant_too():
    def pools(x):
        return torch.nn.functional.adaptive_avg_pool2d(x, (3, 3))

    for backend, recompiles in [("eager", False), ("inductor", True)]:
        checked = checker(backend, shapes="dynamic")
        checked(pools, [Call(torch.ones(2, 7, 7))])
        assert any(each["recompiles"] for each in checked.stats["repeated"]) == recompiles


def test_a_call_that_reshapes_its_argument_in_place_is_repeated_on_a_new_one():
    checked = checker()
    checked(lambda x: x.unsqueeze_(0) * 2, [Call(torch.ones(3))], mutates=True)
    assert [each["recompiles"] for each in checked.stats["repeated"]] == [0]


def test_a_repeat_that_eager_cannot_make_does_not_count():
    class Steps(torch.nn.Module):
        step = 0

        def forward(self, x):
            self.step += 1
            return x * (1.0, 2.0)[self.step - 1]

    [found] = measure(Steps(), shapes="static")
    assert (found["repeats"], found["recompiles"]) == (1, 1)


def test_static_shapes_are_given_no_other_size():
    assert [each["way"] for each in measure(lists_its_rows, shapes="static")] == [SAME_ARGUMENTS]


def test_equal_sizes_change_together_and_keep_their_layout():
    image = torch.rand(1, 3, 4, 4).contiguous(memory_format=torch.channels_last)
    call = Call(image, torch.arange(4), torch.nn.Parameter(torch.ones(4)))
    channels, side = resizing.list_sizes(call, has_a_self=False)
    image, labels, weight = side.change(call, side.others[0]).args
    assert (channels.value, image.shape, weight.shape) == (3, (1, 3, 8, 8), (4,))
    assert image.is_contiguous(memory_format=torch.channels_last)
    assert labels.tolist() == [0, 1, 2, 3] * 2
    [large] = resizing.list_sizes(Call(torch.empty(2048, 2048)), has_a_self=False)
    assert large.others == (1024,)
