"""Check a chosen call on its saved copy: for a config that cannot run in place, or past mocks."""

from __future__ import annotations

import functools
from collections.abc import Collection
from typing import Any

import torch

from compileci.harness.calls import noise, other_sizes
from compileci.harness.calls.comparison import Comparison
from compileci.harness.calls.outcome import Part
from compileci.harness.calls.paired_call import EagerError, PairedCall
from compileci.harness.capture.compiled import follow_up
from compileci.harness.capture.compiled.chosen_call import ChosenCall
from compileci.harness.capture.compiled.saved_calls import NotSavedError, SavedCall
from compileci.harness.runners.base import NotApplicable
from compileci.harness.spec import NotCompiled
from compileci.protocol.differences import Difference


def run(chosen: ChosenCall) -> Any:
    """Check a call on its copy, now or later, and give the test the result of an eager call."""
    __tracebackhide__ = True
    if chosen.note.outcome.error:
        chosen.count(raised=1)
    elif not _can_be_expressed(chosen):
        chosen.count(not_saved=1)
    else:
        chosen.save()
        if chosen.compiler.real_builtins.are_replaced:
            postpone(chosen)
        else:
            _check_and_count(chosen)
    return chosen.run_eagerly()


def postpone(chosen: ChosenCall) -> None:
    """Put off the check until the test's mocks of `open`, the clock and their like are gone."""
    chosen.findings.postponed.append(functools.partial(_check_and_count, chosen))


def check_gradients(chosen: ChosenCall) -> None:
    """Compare the gradients of a call that has run in place, where none could be taken.

    Only then does the call count as compared.
    """
    saved, count = chosen.saved, "compared"
    if chosen.subject.name not in chosen.findings.differing:
        with chosen.compiling():
            is_usable = saved and saved.repeats_its_note
            parts = [Part.GRADIENTS]
            count = _check_saved_call(chosen, saved, parts) if saved and is_usable else "not_saved"
    chosen.count(**{count: 1})


def _can_be_expressed(chosen: ChosenCall) -> bool:
    """Return whether the config can compile such a call at all.

    A graph needs a tensor to take. TorchScript takes functions and modules, but no methods.
    """
    contents, function = chosen.observation.contents, chosen.function
    if not chosen.compiler.config.traits.takes_methods:
        is_method = "." in function.__qualname__ and "self" in contents.roots
        is_modules = function is torch.nn.Module.__call__ or function.__name__ == "forward"
        if is_method and not is_modules:
            return False
    return bool(contents.tensors) or chosen.compiler.config.traits.uses_dynamo


def _check_and_count(chosen: ChosenCall) -> None:
    activity, saved = chosen.compiler.activity, chosen.saved
    graphs = activity.graphs
    with chosen.compiling():
        is_usable = saved and not chosen.note.outcome.error and saved.repeats_its_note
        count = _check_saved_call(chosen, saved) if saved and is_usable else "not_saved"
    if is_usable:
        chosen.findings.checker.stats["calls"] += 1
    chosen.count(graphs=activity.graphs - graphs, **{count: 1})


def _check_saved_call(chosen: ChosenCall, saved: SavedCall, parts: Collection[Part] = ()) -> str:
    """Check a copy under each runner, and return the field of `SubjectCounts` for the call."""
    compiler, counts, call = chosen.compiler, set(), saved.copy().call
    ran_well, has_compiled = None, False
    for runner in compiler.runners(chosen.subject, chosen.function, call):
        pair = PairedCall(
            runner,
            call,
            number=chosen.number,
            device_type=chosen.context.device,
            tolerance=chosen.tolerance,
        )
        graphs, runs = compiler.activity.graphs, compiler.activity.graph_runs
        try:
            recording = chosen.recording(runner.name, runner.label)
            with recording, compiler.settings(runner), saved.original_state():
                comparison = pair.run_and_compare(parts or pair.promised_parts)
                noise.drop_unrepeatable(comparison, pair)
                found = _first_differences(comparison) or other_sizes.find_differences(pair)
        except NotSavedError:
            counts.add("not_saved")
        except EagerError:
            counts.add("not_in_this_mode" if compiler.config.has_own_modes else "not_saved")
        except NotApplicable:
            counts.add("not_saved" if chosen.note.outcome.products else "no_operator")
        except Exception as error:
            may_break = compiler.config.traits.uses_dynamo and not compiler.config.fullgraph
            if may_break and isinstance(error, NotCompiled):
                counts.add("left_to_eager")
            elif chosen.is_caused_by_test_code(error):
                counts.add("own_break")
            else:
                counts.add("failed")
                chosen.record_error(error, runner.label, pair.record.other_shapes)
        else:
            if (comparison.has_other_draws or pair.record.has_untried_sizes) and not found:
                counts.add("other_draws" if comparison.has_other_draws else "untried_sizes")
                continue
            ran = not compiler.config.traits.uses_dynamo or compiler.activity.graph_runs > runs
            count = "compared" if ran and chosen.note.outcome.products else "no_operator"
            counts.add("unrepeatable" if comparison.has_dropped_every_tensor else count)
            if found:
                chosen.record_differences(found, runner.label, pair.record.other_shapes)
            ran_well, has_compiled = runner, compiler.activity.graphs > graphs
    if not parts:
        follow_up.postpone(chosen, ran_well, has_compiled=has_compiled)
    return min(counts, key=lambda count: (count != "compared", count))


def _first_differences(comparison: Comparison) -> list[Difference]:
    """Return the first differences: a wrong result makes wrong gradients, which add nothing."""
    return (
        comparison.differences(Part.RESULT, Part.INPUTS)
        or comparison.differences(Part.ALIASING, Part.GLOBALS)
        or comparison.differences(Part.GRADIENTS)
    )
