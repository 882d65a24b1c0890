"""Which tests are cases of one test function, though their ids differ in more than parameters."""

from compileci.harness.capture.grouping import find_groups

pytest_plugins = ["pytester"]

SOURCE = """
import unittest, pytest
class Mixin:
    def test_a(self): pass
    def test_b(self): pass
class TestOne(Mixin): pass
class Two(Mixin, unittest.TestCase):
    def test_b(self): pass
class WithSetUp(Mixin, unittest.TestCase):
    @classmethod
    def setUpClass(cls): pass
class TestWithSetUp(Mixin):
    @classmethod
    def setup_class(cls): pass
@pytest.mark.parametrize("n", [1, 2])
def test_marked(n): pass
"""


def test_classes_share_the_groups_of_their_mixin_unless_they_have_a_set_up(pytester):
    pytester.makepyfile(test_it=SOURCE)
    items, _ = pytester.inline_genitems()
    assert find_groups(items) == {
        "test_it.py::TestOne::test_a": "test_it.py::Mixin::test_a",
        "test_it.py::Two::test_a": "test_it.py::Mixin::test_a",
    }
