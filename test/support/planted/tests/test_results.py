import contextlib
import os
import threading
import unittest
import warnings
from unittest import mock

import pytest
import torch

from planted import results


class Image(torch.Tensor):
    pass


def test_wrong_slot(x):
    results.slotted(x)


def test_container_subclass(x):
    results.batch(x)


def test_wrong_container_subclass(x):
    results.batch(x, 1.0)


def test_wrong_tensor_subclass(x):
    results.scaled(x.as_subclass(Image), 1.0)


def test_timestamp(x):
    results.stamped(x)


def test_wrong_beside_a_timestamp(x):
    results.stamped(x, 1.0)


@pytest.mark.parametrize("name", ["proxied", "viewed", "measured"])
def test_other_results(x, name):
    getattr(results, name)(x)


@pytest.mark.parametrize("name", ["proxied", "viewed"])
def test_wrong_in_a_view_of_a_dict(x, name):
    getattr(results, name)(x, 1.0)


def test_wrong_order(x):
    results.reordered(x)


def test_wrong_file_name(x, tmp_path):
    results.named(x, str(tmp_path))


def test_wrong_beside_a_duration(x):
    results.measured(x, 1)


def test_unique_keys(x):
    results.remembered(x, {})


def test_wrong_beside_unique_keys(x):
    results.remembered(x, {}, 1.0)


def test_callback_is_called_once(x):
    seen = []
    results.reported(x * 0 + 1, seen.append, 1e-6)
    assert len(seen) == 1


def test_wrong_for_a_callback(x):
    results.reported(x, [].append, 1.0)


def test_wrong_for_a_mock(x):
    results.reported(x, mock.Mock(), 1.0)


def test_wrong_to_require_a_gradient(x):
    results.target(x.requires_grad_())


def test_wrong_tensor_of_its_class(x):
    results.Shared().add(x)


def test_wrong_argument(x):
    results.collect(x, [])


def test_state(x):
    counter = results.Counter()
    for _ in range(3):
        counter(x)
    assert counter.steps == 3


def test_wrong_plain_attribute(x):
    results.Counter(fault=1)(x)


def test_wrong_with_state_in_its_class(x):
    results.Numbered()(x)


def test_wrong_alias(x):
    results.view(x.flatten())


def test_raises(x):
    with pytest.raises(ValueError, match="two dimensions"):
        results.strict(x[0])
    results.strict(x)


def test_wrong_not_to_raise(x):
    with pytest.raises(ValueError, match="two dimensions"):
        results.validated(x[0])


def test_wrong_though_the_test_swallows_it(x):
    with contextlib.suppress(Exception):
        results.brittle(x)


def test_wrong_though_the_library_swallows_it(x):
    results.forgiving(x)


@pytest.mark.xfail
def test_wrong_and_expected_to_fail(x):
    results.scaled(x, 1.0)
    raise AssertionError


def test_wrong_and_then_skipped(x):
    results.scaled(x, 1.0)
    pytest.skip("too late")


class TestOldStyle(unittest.TestCase):
    def test_wrong_in_unittest(self):
        results.scaled(torch.ones(3), 1.0)


def test_warning(x):
    with pytest.warns(DeprecationWarning, match="use another"):
        results.deprecated(x)


def test_wrong_gradient_without_a_backward(x):
    results.steep(x.requires_grad_() * 2)


def test_wrong_gradient_behind_a_hook(x):
    seen = []
    x.requires_grad_().register_hook(seen.append)
    results.steep(x).sum().backward()
    assert len(seen) == 1


def test_gradient_behind_a_hook_without_a_saved_call(x):
    x.requires_grad_().register_hook(lambda _: None)
    results.announced(x, mock.Mock())


def test_filter_of_warnings(x):
    results.quieting(x)
    assert warnings.filters[0][2] is BytesWarning


def test_hook_of_its_own(x):
    results.reversed_gradient(x.requires_grad_())


def test_wrong_hook_of_its_own(x):
    results.reversed_gradient(x.requires_grad_(), fault=1)


def test_cache_that_differs_between_the_passes(x):
    results.remember(x, torch.full((64, 3), float(os.getpid())))


def test_wrong_write_to_such_a_cache(x):
    results.remember(x, torch.full((64, 3), float(os.getpid())), fault=1)


def test_wrong_backward_inside(x):
    results.train_step(torch.nn.Linear(3, 3), x)


def test_no_gradient_is_left_behind(x):
    results.softened(x.requires_grad_())
    assert x.grad is None


def test_a_backward_for_each_result(x):
    for result in results.both(x.clone().requires_grad_(), x.clone().requires_grad_()):
        result.sum().backward()


def test_gradcheck(x):
    assert torch.autograd.gradcheck(results.softened, x.double().requires_grad_())


def test_gradgradcheck(x):
    assert torch.autograd.gradgradcheck(results.softened, x.double().requires_grad_())


def test_the_test_is_handed_eagers_values(x):
    assert torch.equal(results.scaled(x, 1e-6), x * 2)


def test_thread(x):
    found = []
    thread = threading.Thread(target=lambda: found.append(results.scaled(x)))
    thread.start()
    thread.join()
    assert torch.equal(found[0], results.scaled(x))


def test_wrong_only_for_a_late_kind_of_call():
    for size in range(2, 200):
        results.scaled(torch.ones(size))
    results.scaled(torch.ones(3).double(), 1.0)
