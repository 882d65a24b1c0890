import os

import hypothesis
import hypothesis.strategies as st
import pytest
import torch

from planted import chance, results

AT_IMPORT = torch.rand(3)


def test_of_process():
    for _ in range(3):
        chance.of_process(torch.rand(3) + AT_IMPORT)


def test_wrong_beside_randomness(x):
    chance.of_process(x, 1.0)


@pytest.mark.parametrize("name", ["of_own_python", "of_own_numpy", "of_own_torch", "of_the_system"])
def test_own_generator(x, name):
    for _ in range(6):
        getattr(chance, name)(x)


def test_wrong_beside_its_own_generator(x):
    chance.of_own_torch(x, 1.0)


def test_wrong_to_draw(x):
    chance.jitter_in_eval(x)


def test_other_draws(x):
    chance.twice(x)


def test_uninitialised():
    chance.blank(1000)


@hypothesis.given(st.integers(2, 50))
def test_hypothesis(size):
    results.total(torch.ones(size, 2))


def test_other_arguments():
    results.softened(torch.tensor(list(os.urandom(8))) / 255)


def test_wrong_with_other_arguments():
    results.scaled(torch.tensor(list(os.urandom(8))) / 255, 1.0)


def test_seeded(x):
    chance.seeded(x)


def test_wrong_though_seeded(x):
    chance.seeded(x, 1.0)
