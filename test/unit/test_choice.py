"""Which calls of a test group are compiled."""

from hypothesis import given, settings
from hypothesis import strategies as st

from compileci.harness.capture.choice import CallProfile, RecordingBudget, choose_calls

CALLS = st.builds(
    lambda lines, flag, size: CallProfile(lines | {"def"}, (lines, flag), size),
    st.frozensets(st.integers(0, 12), max_size=2),
    st.integers(0, 3),
    st.integers(0, 3),
)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(CALLS, max_size=60), st.integers(1, 8))
def test_every_feature_is_compiled_and_the_budget_bounds_only_the_rest(calls, compiles):
    budget, noted, seen, novel = RecordingBudget(compiles), [], set(), set()
    for place, call in enumerate(calls):
        if budget.admits(call):
            budget.add(call)
            noted.append((call, place))
        novel |= set() if call.features <= seen else {call}
        seen |= call.features
    places = choose_calls(noted, compiles)
    chosen = [calls[place] for place in places]
    assert len(set(places)) == len(places)
    assert novel <= set(chosen)
    assert len(set(chosen) - novel) == min(compiles, len(set(calls) - novel))
    kinds = len({call.kind for call in calls})
    assert len({call.kind for call in chosen}) == min(len(novel) + compiles, kinds)
    assert all(chosen.count(call) >= min(2, calls.count(call)) for call in chosen)
