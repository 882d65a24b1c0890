"""Which calls of a test group are compiled."""

from hypothesis import given, settings
from hypothesis import strategies as st

from compileci.harness.capture.choice import Room, choose

CALLS = st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), max_size=60)


@settings(derandomize=True, database=None, deadline=None)
@given(CALLS, st.integers(1, 8))
def test_kinds_come_first_then_signatures_then_repeats(calls, budget):
    room = Room(budget)
    noted = [(*call, place) for place, call in enumerate(calls) if room.admits(*call)]
    places = choose(noted, budget)
    chosen = [calls[place] for place in places]
    assert len(set(places)) == len(places) <= 2 * budget
    assert len({kind for kind, _ in chosen}) == min(budget, len({kind for kind, _ in calls}))
    assert len(set(chosen)) == min(budget, len(set(calls)))
    assert all(chosen.count(call) >= min(2, calls.count(call)) for call in chosen)
