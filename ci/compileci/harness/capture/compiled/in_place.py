"""Run a chosen call compiled, inside its test, and compare it with the eager pass's note."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Iterator
from typing import Any

from torch._dynamo.exc import Unsupported

from compileci.harness.calls.comparison import Comparison, Rules, compare
from compileci.harness.calls.outcome import GLOBAL, RESULT, Outcome, describe_error, unequal_paths
from compileci.harness.capture import handover
from compileci.harness.capture.compiled import follow_up, from_copy, judging
from compileci.harness.capture.compiled.chosen_call import ChosenCall
from compileci.harness.capture.notes import CallBehaviour, ShownWarning
from compileci.harness.runners import dynamo_hooks, graph_breaks
from compileci.harness.runners.base import Runner
from compileci.harness.runtime import randomness, torch_settings
from compileci.harness.spec import NotCompiled
from compileci.harness.values.copying import Inputs
from compileci.protocol.differences import Difference


class InPlaceCall:
    """One compiled call inside its test, which gets eager's result or error whatever happens."""

    def __init__(self, chosen: ChosenCall) -> None:
        self._chosen = chosen
        self._note = note = chosen.note
        self._compiler = chosen.compiler
        self._unequal_paths = unequal_paths(chosen.observation.before, note.before)
        self._generators = randomness.default_generators() | chosen.observation.contents.generators
        self._generators |= randomness.generators_in_modules(note.modules)
        if note.drawn:
            randomness.restore(self._generators, note.drawn[0])
        self._states = randomness.states(self._generators)
        chosen.save()
        raises = bool(note.outcome.error)
        [self._runner] = self._compiler.runners(
            chosen.subject, chosen.function, chosen.call, raises=raises
        )
        self._outcome: Outcome | None = None
        self._error: Exception | None = None
        self._swallowed: list[Exception] = []
        self._graph_ran = self._has_breaks = False
        #: The filters of warnings that the call has set, while the test's own were out of force.
        self._new_filters: list[Any] = []

    def run(self) -> Any:
        """Make the call compiled, record how it differs, and return or raise what eager did."""
        __tracebackhide__ = True
        chosen = self._chosen
        if self._compiler.real_builtins.clock_is_replaced:
            from_copy.postpone(chosen)
            return chosen.run_eagerly()
        with chosen.compiling():
            self._run_compiled()
            if self._outcome:
                self._compare_and_hand_over(self._outcome)
            elif self._note.outcome.error:
                self._compare_errors()
            elif self._error:
                self._attribute_error(self._error)
        if self._outcome and not self._note.outcome.error:
            self._restore_eager_state()
            return chosen.observation.contents.roots[RESULT]
        if self._error and self._should_reraise(self._error):
            self._restore_eager_state()
            raise self._error
        randomness.restore(self._generators, self._states)
        return chosen.run_eagerly()

    def _run_compiled(self) -> None:
        chosen, compiler, activity = self._chosen, self._compiler, self._compiler.activity
        checker, observation = chosen.findings.checker, chosen.observation
        graphs, runs = activity.graphs, activity.graph_runs
        # On its way to an error a call may break the graph, which no user would mind.
        raises, name = self._note.outcome.error, chosen.subject.name
        recording = activity.watching() if raises else chosen.recording(name)
        with recording, compiler.settings(self._runner):
            try:
                compiled = self._runner.prepare(lambda: Inputs(chosen.call))
                filters = list(warnings.filters)
                with dynamo_hooks.collecting_compiler_errors() as self._swallowed:
                    result = compiled(*chosen.call.args, **chosen.call.kwargs)
                self._new_filters = [each for each in warnings.filters if each not in filters]
                self._graph_ran = activity.graph_runs > runs or type(self._runner) is Runner
                self._assert_traced()
                outcome = observation.end(result)
                observation.add_gradients(
                    outcome,
                    self._note.outcome.differentiated,
                    retain=compiler.retains,
                    around=compiler.real_builtins.real(),
                )
                self._outcome = outcome
            except Exception as error:
                self._error = error
            except BaseException:  # such as a callback's `pytest.fail`, which ends the test
                chosen.count(failed=1)
                raise
            self._has_breaks = bool(graph_breaks.make_records())
            if self._outcome and not raises:
                self._record_signature(activity.graph_runs - runs)
        if not raises:
            checker.stats["calls"] += 1
        chosen.count(graphs=activity.graphs - graphs)
        ran_well = self._runner if raises or (self._outcome and not self._swallowed) else None
        follow_up.postpone(chosen, ran_well, has_compiled=activity.graphs > graphs)

    def _compare_errors(self) -> None:
        """Count a call that has raised in both passes, and compare torch's settings after it."""
        chosen = self._chosen
        chosen.count(raised=1)
        actual = Outcome(error=describe_error(self._error))
        chosen.observation.add_settings(actual)
        if found := compare(actual, self._note.outcome, Rules()).differences():
            chosen.record_differences(found)
        self._hand_over_settings(actual)

    def _hand_over_settings(self, actual: Outcome) -> None:
        """Leave the settings that either run has changed as eager left them."""
        expected = self._note.outcome
        names = actual.changed_settings | expected.changed_settings
        torch_settings.write({name: expected.settings[name] for name in names})

    def _record_signature(self, graph_runs: int) -> None:
        """Record whether the call ran as one graph, if this run can tell.

        A break that dynamo's cache holds is not seen again, unless a second graph shows it.
        """
        chosen = self._chosen
        if self._has_breaks:
            if any(not found["warms_up"] for found in chosen.graph_breaks("")):
                chosen.record_signature(is_whole=False)
        elif graph_runs > 1:
            chosen.record_signature(is_whole=False)
        elif dynamo_hooks.has_traced(self._runner.function):
            chosen.record_signature(is_whole=True)

    def _assert_traced(self) -> None:
        """Raise NotCompiled if a full graph is required, and dynamo has never seen the function."""
        if self._graph_ran or dynamo_hooks.has_traced_any_frame():
            self._compiler.traced.add(self._runner)
        if self._compiler.config.fullgraph and self._runner not in self._compiler.traced:
            raise NotCompiled(f"dynamo never traced {self._runner.name}; is compiling turned off?")

    def _compare_and_hand_over(self, actual: Outcome) -> None:
        chosen, store = self._chosen, self._chosen.context.store
        astray = self._generators_in_other_states()
        rules = Rules(tolerance=chosen.tolerance, ignored=self._unequal_paths, store=store)
        comparison, is_lost = judging.judge(actual, self._note, chosen.saved, rules)
        count = "lost" if is_lost else self._ledger_field_for(comparison)
        # Other numbers are as good as eager's, unless the call has asked for certain ones.
        seeded = chosen.saved.list_seeded(astray) if astray and chosen.saved else []
        if comparison.found and any(astray[name] for name in astray.keys() - seeded):
            comparison.drop(list(comparison.found))
            count = "lost" if is_lost else "other_draws"
        for name in seeded:
            words = "another state", "the one that the call's seed gives"
            comparison.found[GLOBAL + name] = [
                Difference("global setting", *words, f"the generator of {name}")
            ]
        if found := comparison.differences():
            chosen.record_differences(found)
        if self._swallowed:
            self._attribute_error(self._swallowed[0])
        elif count == "compared" and self._note.lacks_gradients and not found:
            chosen.findings.postponed.append(functools.partial(from_copy.check_gradients, chosen))
        else:
            chosen.count(**{count: 1})
        expected, dropped = comparison.expected, comparison.dropped
        only_values_differ = all(d.size for d in found) and actual.detached == expected.detached
        if is_lost or dropped & set(actual.products) or not only_values_differ:
            chosen.findings.is_in_step = False
        handover.hand_over(chosen.observation.contents, actual, expected, store, dropped)
        self._hand_over_settings(actual)

    def _generators_in_other_states(self) -> dict[str, bool]:
        """Return the generators that eager has drawn from, and that have ended otherwise here.

        Each comes with whether the compiled call has drawn from it too.
        """
        before, after = self._note.drawn or ({}, {})
        now = randomness.states(self._generators) if after else {}
        return {
            name: now[name] != self._states[name]
            for name in now.keys() & after.keys()
            if before.get(name) != after[name] != now[name]
        }

    def _ledger_field_for(self, comparison: Comparison) -> str:
        """Return the field of `SubjectCounts` that a call which has returned counts under."""
        expected = comparison.expected
        products = expected.products
        if expected.error:
            return "raised"
        if comparison.has_dropped_every_tensor:
            return "unrepeatable"
        if self._graph_ran:
            return "compared" if products else "no_operator"
        makes_tensors = set(products) - {result for result, _ in expected.aliases}
        return "left_to_eager" if makes_tensors or self._has_breaks else "no_operator"

    def _attribute_error(self, error: Exception) -> None:
        """Record a compiler's error as a failure, unless the test or its arguments explain it."""
        chosen = self._chosen
        is_a_break = isinstance(error, Unsupported)
        if chosen.is_caused_by_test_code(error):
            chosen.count(own_break=1)
        elif self._compiler.real_builtins.are_replaced and not is_a_break:
            from_copy.postpone(chosen)  # the test's mocks may have broken the compiler
        elif self._unequal_paths and chosen.saved and chosen.saved.first is None:
            chosen.count(lost=1)  # with these arguments eager raises too
        else:
            chosen.count(failed=1)
            chosen.record_error(error)
            chosen.findings.is_in_step = False

    def _should_reraise(self, error: Exception) -> bool:
        """Return whether the test gets this error, in place of an eager call.

        That is so if the error is eager's own, or if another call might repeat an effect.
        """
        if noted := self._note.outcome.error:
            return noted == describe_error(error)
        has_effects = self._note.behaviour & (CallBehaviour.EFFECTS | CallBehaviour.CALLS_A_MOCK)
        may_have_begun = not self._compiler.config.fullgraph
        return bool(has_effects and may_have_begun and not self._chosen.findings.is_in_step)

    def _restore_eager_state(self) -> None:
        """Leave the generators and the warnings as eager left them."""
        drawn = self._note.drawn
        randomness.restore(self._generators, self._states | drawn[1] if drawn else self._states)
        for shown in self._note.warnings:
            _show_warning(shown)
        kept = (each for each in warnings.filters if each not in self._new_filters)
        warnings.filters[:] = [*self._new_filters, *kept]  # type: ignore[index]


def _show_warning(shown: ShownWarning) -> None:
    wanted = shown.module, shown.category
    kinds = (k for k in _subclasses(Warning) if (k.__module__, k.__name__) == wanted)
    kind = next(kinds, UserWarning)
    warnings.showwarning(Warning.__new__(kind, shown.text), kind, shown.filename, shown.lineno)


def _subclasses(kind: type[Warning]) -> Iterator[type[Warning]]:
    yield kind
    for child in reversed(kind.__subclasses__()):
        yield from _subclasses(child)
