"""Tests that share something: the compiled code of their group, or a fixture."""

import unittest

import pytest
import torch
from parameterized import parameterized

from planted import outside


def amplify(gain):
    outside.GAIN["now"] = gain
    outside.amplified(torch.ones(3))


def named(function, _number, case):
    return f"{function.__name__}_{case.args[0]}"


class TestExpanded(unittest.TestCase):
    @parameterized.expand([("first", 2), ("wrong_expanded", 5)], name_func=named)
    def test(self, _name, gain):
        amplify(gain)


def bare(function):
    return lambda: function()  # noqa: PLW0108 - a decorator without `functools.wraps`


@bare
def test_behind_a_decorator():
    amplify(3)


@bare
def test_behind_the_same_decorator():
    amplify(4)


class TestSetUp(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.made = outside.prepared(torch.ones(3), fault=1)

    def test_wrong_in_the_set_up_of_its_class(self):
        assert self.made.sum() == 6

    def test_wrong_there_for_a_later_test_too(self):
        pass


@pytest.fixture(scope="module")
def trained():
    weight = torch.ones(3, requires_grad=True)
    outside.prepared(weight).sum().backward()
    return weight


def test_after_a_fixture_of_its_module(trained):
    outside.prepared(trained).sum().backward()
    assert trained.grad.sum() == 12
