"""The loops with which a script may end, in place of comparing results within a tolerance.

Each has the script's `calls()`, `run(function, args, kwargs)` and `compiled` to work with.
"""

#: What PyTorch's issue form asks for: default tolerances, and eager in float64 as the baseline.
AGAINST_FLOAT64 = """\
def in_float64(value):
    if isinstance(value, torch.nn.Module):
        return value.double()
    if torch.is_tensor(value) and value.is_floating_point():
        return value.detach().double().requires_grad_(value.requires_grad)
    return value

for call, same_call, third_call in zip(calls(), calls(), calls()):
    expected = run({function}, *call)
    actual = run(compiled, *same_call)
    baseline = run({function}, *tree_map(in_float64, third_call))
    if not torch._dynamo.utils.same({compared}):
        torch.testing.assert_close(actual, expected, equal_nan=True)"""
SIDES = "expected, actual, baseline"
#: `same` passes whatever has NaN on both sides.
FINITE_SIDES = f"*tree_map(lambda x: x.nan_to_num(1e3, 1e4, -1e4), ({SIDES}))"

MISSING_ERROR = """\
def error_of(function, call):
    try:
        run(function, *call)
    except Exception as error:
        return error

for call, same_call in zip(calls(), calls()):
    expected, actual = error_of({function}, call), error_of(compiled, same_call)
    assert actual or not expected, f"differs from eager, which raises {{expected!r}}\""""

SAME_DRAW = """\
def count_draws(function):
    copies = [calls()[-1] for _ in range(20)]
    draws = [leaves(function(*args, **kwargs), []) for args, kwargs in copies]
    as_text = lambda each: str(each.tolist() if torch.is_tensor(each) else each)
    return [len(set(map(as_text, column))) for column in zip(*draws)]

expected, actual = count_draws({function}), count_draws(compiled)
is_frozen = any(mine == 1 < theirs for mine, theirs in zip(actual, expected))
assert not is_frozen, f"differs from eager: 20 calls give {{actual}} draws, not {{expected}}\""""

#: The controller writes the numbers of another build in place of the zeros.
COUNTS = """\
MOST_GRAPHS, MOST_BREAKS = 0, 0
for call in calls() * 3:  # the same objects, which may keep state
    run(compiled, *call)
counters = torch._dynamo.utils.counters
graphs, breaks = counters["stats"]["unique_graphs"], sum(counters["graph_break"].values())
print(*counters["graph_break"], sep="\\n")
assert graphs <= MOST_GRAPHS and breaks <= MOST_BREAKS, f"{graphs} graphs, {breaks} breaks\""""
