"""Of each pair, only the first does the work."""

import pytest

from lib import caches

twice = pytest.mark.parametrize("turn", [1, 2])


@twice
def test_lru(turn):
    assert caches.memoised()


@twice
def test_global(turn):
    assert caches.lazy_global()


@twice
def test_dict(turn):
    assert caches.by_key()


@twice
def test_closure(turn):
    assert caches.decorated()


@twice
def test_object(turn):
    assert caches.REGISTRY.get()


def test_first():
    from lib.late import OTHER

    assert OTHER


@twice
def test_late(turn):
    from lib.late import VALUE

    assert VALUE


@twice
def test_wide(turn, wide):
    assert wide is None


@twice
def test_shared(turn, shared):
    caches.fill(shared)
    assert shared
