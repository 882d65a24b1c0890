import fnmatch
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compileci.common import cache, files, wildcard
from compileci.common.errors import UsageError
from compileci.github.history_ref import RemoteHistory


@pytest.fixture
def entries(tmp_path, monkeypatch):
    """Three compile caches of 1 MB, the oldest first."""
    monkeypatch.setenv("COMPILECI_CACHE_DIR", str(tmp_path))
    made = [cache.CacheEntry("compiled", name) for name in "abc"]
    for age, entry in enumerate(made):
        with entry.in_use() as folder:
            files.replace(folder / "binary", bytes(1_000_000))
        os.utime(entry.lock_file("use"), (age, age))
    return made


def left():
    return sorted(entry.name for entry in cache.list_entries("compiled"))


def test_the_cap_removes_the_least_recently_used(entries, monkeypatch):
    monkeypatch.setenv("COMPILECI_COMPILED_GB", "0.0025")
    cache.trim("compiled")
    assert left() == ["b", "c"]


def test_clean_shows_and_frees_all_that_is_not_in_use(entries, cli):
    assert cli("clean", "--dry-run")[1].count(" 1 MB") == len(left()) == 3
    with entries[0].in_use():
        assert "freed 2 MB" in cli("clean")[1]
    assert left() == ["a"]


def test_a_write_that_fails_leaves_the_old_file(tmp_path):
    files.replace(tmp_path / "report", b"old")
    with pytest.raises(TypeError):
        files.replace(tmp_path / "report", "not bytes")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"report": b"old"}


@given(st.text("ab*", max_size=6), st.text("ab", max_size=6))
def test_a_star_stands_for_anything(pattern, text):
    assert wildcard.matches(pattern, text) == fnmatch.fnmatchcase(text, pattern)


def test_a_folder_of_the_users_in_the_cache_is_never_freed(entries, cli, tmp_path):
    own = tmp_path / "environments" / "my-env"
    own.mkdir(parents=True)
    cli("clean", "--all")
    assert (own.exists(), left()) == (True, [])


def test_the_history_branch_never_replaces_a_folder_of_the_users(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(UsageError, match="not compileci's to replace"):
        RemoteHistory("unused", "token", tmp_path, "refs/unused").fetch()
    assert (tmp_path / "notes.txt").exists()


def test_a_replaced_file_keeps_its_mode_and_a_link_to_it(tmp_path):
    (tmp_path / "file").touch(0o600)
    (tmp_path / "link").symlink_to("file")
    files.replace(tmp_path / "link", b"new")
    assert (tmp_path / "link").is_symlink()
    assert ((tmp_path / "file").read_bytes(), (tmp_path / "file").stat().st_mode) == (
        b"new",
        0o100600,
    )
