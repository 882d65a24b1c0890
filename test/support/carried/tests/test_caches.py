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


@twice
def test_default(turn):
    assert caches.by_default()


@twice
def test_context(turn):
    assert caches.in_context()


@twice
def test_singleton(turn):
    assert caches.Singleton()


@twice
def test_saved(turn, tmp_path_factory):
    if not (file := tmp_path_factory.getbasetemp() / "saved").exists():
        file.write_text(caches.for_file())
    assert file.read_text()
