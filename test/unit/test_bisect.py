"""The search, and the row of nightlies that it is given."""

import itertools
import json
import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from compileci.causes.cause import Cause
from compileci.pipeline.single_test import Attempt
from compileci.results.header import InstalledBuild, Problem
from compileci.tools.culprit import bisect, search
from compileci.tools.culprit.search import BuildTally
from nightlies import BROKEN, DAYS, GAPS, OTHER_FAULT, planted, publish, version


def searched(size, outcome):
    row = [BuildTally(passes=1), *(BuildTally() for _ in range(size - 2)), BuildTally()]
    while row[-1].passes + row[-1].failures < 3 or not row[-1].failures:
        outcome(size - 1, row[-1])
    while (index := search.next_to_try(row)) is not None:
        outcome(index, row[index])
    return row


@given(st.data(), st.integers(2, 200))
def test_it_finds_any_change_in_about_log_n_builds_stepping_over_unusable_ones(data, size):
    first_bad = data.draw(st.integers(1, size - 1))
    unusable = data.draw(st.sets(st.integers(1, size), max_size=6)) - {size - 1}

    def outcome(index, tried):
        if index in unusable:
            tried.skipped = "it does not install"
        else:
            tried.passes, tried.failures = (
                tried.passes + (index < first_bad),
                tried.failures + (index >= first_bad),
            )

    row = searched(size, outcome)
    good, bad = search.find_bounds(row)
    assert good < first_bad <= bad
    assert set(range(good + 1, bad)) <= unusable
    assert sum(t.state in ("good", "bad") for t in row) <= 2 + size.bit_length() + len(unusable)


def test_a_test_that_fails_only_half_the_time_rarely_misleads_it():
    right = 0
    for seed in range(300):
        chance = random.Random(seed)
        first_bad = chance.randrange(1, 60)

        def outcome(index, tried, chance=chance, first_bad=first_bad):
            fails = index >= first_bad and chance.random() < 0.5
            tried.passes, tried.failures = tried.passes + (not fails), tried.failures + fails

        right += search.find_bounds(searched(60, outcome))[1] == first_bad
    assert right >= 290


@pytest.fixture
def ask(sandbox, index, cli, monkeypatch):
    """The command on the index's 60 nights, with only the run of the test itself made up."""
    publish(index)
    sandbox.tests("def test_it(): pass")
    monkeypatch.chdir(sandbox.root)
    monkeypatch.setenv("COMPILECI_CACHE_DIR", sandbox.env["COMPILECI_CACHE_DIR"])

    def bisected(is_bad, good=DAYS[0], bad=DAYS[-1]):
        def attempt(request, job, stop):
            night = [version(day) for day in DAYS].index(request.torch)
            if night in BROKEN or isinstance(job.build, Exception):
                return Attempt(problem=Problem(message="it does not install"))
            outcome = "another" if night in OTHER_FAULT else is_bad(night)
            causes = ["other"] if outcome == "another" else ["planted"] * outcome
            build = InstalledBuild(packages=job.build.packages, python="3.11")
            return Attempt(tuple(map(Cause, causes)), build=build)

        monkeypatch.setattr(bisect, "run_single_test", attempt)
        code, out, err = cli("bisect", "test_it", "--good", good, "--bad", bad, "--json")
        return json.loads(out) if code == 0 else (code, err)

    return bisected


@pytest.mark.thorough
def test_over_sixty_nightlies_a_break_is_found_at_the_ends_at_gaps_and_in_between(ask):
    near_gaps = (gap + step for gap in GAPS for step in (0, 1))
    for night in {*range(1, len(DAYS), 7), *near_gaps, len(DAYS) - 1}:
        found = ask(lambda tried, night=night: tried >= night)
        assert (found["last_good"], found["first_bad"]) == planted(night)


def test_another_failure_of_a_bad_build_is_no_pass(ask):
    runs = itertools.count()
    found = ask(lambda night: night >= 40 and (next(runs) != 1 or "another"))
    assert (found["first_bad"], found["flaky"]) == (planted(40)[1], False)


def test_it_looks_for_the_fix_when_good_is_the_newer(ask):
    found = ask(lambda night: night < 40, good=DAYS[-1], bad=DAYS[0])
    assert (found["looked_for"], found["last_bad"], found["first_good"]) == ("fix", *planted(40))


def test_a_day_without_a_nightly_widens_the_range(ask):
    found = ask(lambda night: night > GAPS[0], good=DAYS[GAPS[0]], bad=DAYS[GAPS[1]])
    assert (found["last_good"], found["first_bad"]) == planted(GAPS[0] + 1)


@pytest.mark.parametrize(
    ("is_bad", "says"),
    [
        (lambda _: False, "--bad: the test passed 8 times"),
        (lambda _: True, "--good: .* fails in the same way"),
    ],
)
def test_both_ends_are_checked_first(ask, is_bad, says):
    code, message = ask(is_bad)
    assert (code, bool(re.search(says, message))) == (2, True)
