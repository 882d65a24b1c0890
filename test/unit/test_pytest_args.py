"""The one reader of pytest's arguments, and the rerun command that rests on it."""

import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compileci.common import pytest_args
from compileci.render import commands
from compileci.triage.classify_run import judge
from fakes import failed, ours, run

TEST = "tests/test_it.py::test_a"
WORDS = ["-k", "-xk", "-kx", "--ignore", "--own", "--own=1", "-v", "a", "tests/a.py", "-", ""]


@given(st.lists(st.sampled_from(WORDS)))
def test_no_word_is_lost_or_moved(words):
    assert pytest_args.to_words(pytest_args.parse(words)) == words


@pytest.mark.parametrize(
    ("typed", "kept"),
    [
        ("--ignore tests/test_slow.py", ""),
        ("--ignore=tests/test_slow.py --deselect tests/test_it.py::test_b -v", "-v"),
        ("tests -k resize", ""),
        ("-xk resize ./tests/ -kcrop", ""),
        ("--runslow tests --device cpu", "--runslow --device cpu"),
        ("-p tests/plugin.py -m 'full or not full'", "-p tests/plugin.py -m 'full or not full'"),
        ("--junitxml /runner/out.xml tests/test_it.py", ""),
    ],
)
def test_the_rerun_command_selects_the_failing_test_and_no_other(typed, kept):
    judgement = judge(run(ours(failed(TEST), pytest_args=shlex.split(typed))))
    command = shlex.split(commands.rerun(judgement.cells[0].header, judgement.findings[0]))
    assert command[command.index("--") + 1 :] == [*shlex.split(kept), TEST]
