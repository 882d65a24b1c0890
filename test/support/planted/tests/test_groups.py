"""Each fault needs a second case of the same group."""

import unittest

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
