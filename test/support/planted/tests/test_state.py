import gc
import weakref

import pytest
import torch

from planted import state


def test_a_variable_is_written_once_for_each_call(x):
    before = len(state.HISTORY)
    state.logged(x)
    assert len(state.HISTORY) == before + 1


def test_wrong_variable(x):
    state.logged(x, 1.0)


def test_error(x):
    with pytest.raises(ValueError, match="refused"):
        state.refusing(x)


def test_wrong_variable_before_an_error(x):
    with pytest.raises(ValueError, match="refused"):
        state.refusing(x, fault=1.0)


def test_wrong_setting_after_an_error(x):
    with pytest.raises(ValueError, match="refused"):
        state.refusing(x, setting=1.0)
    assert torch.is_grad_enabled()


def test_operator(x):
    state.bumped(x, 0.0)


def test_wrong_schema(x):
    state.bumped(x, 1.0)


def test_public_operator(x):
    state.halved(x, is_wide=False)


def test_wrong_fake_kernel(x):
    state.halved(x, is_wide=True)


@pytest.mark.parametrize("number", range(3))
def test_nothing_else_advances_a_count(x, number):
    assert state.numbered(x)[1] == number
    assert state.deepened(x)[1] == (number + 1, number + 1)


def test_wrong_variable_beside_logging(x):
    state.deepened(x, 1.0)


def test_a_result_is_freed(x):
    result = weakref.ref(state.logged(x))
    gc.collect()
    assert result() is None
