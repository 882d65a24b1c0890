"""After a test's body has run, look again at its chosen calls, on their saved copies.

That shows what one run cannot: faulty custom operators, writes to global variables, recompiles.
"""

from __future__ import annotations

import contextvars
import functools
from contextlib import suppress

from compileci.harness.calls import variables
from compileci.harness.calls.repeatable import RepeatableCall
from compileci.harness.capture.compiled.chosen_call import ChosenCall
from compileci.harness.capture.compiled.saved_calls import NotSavedError, SavedCall
from compileci.harness.checks import repeats
from compileci.harness.checks.operators import CustomOperators
from compileci.harness.checks.repeats import CallName
from compileci.harness.runners.base import Runner


def postpone(chosen: ChosenCall, runner: Runner | None, *, has_compiled: bool) -> None:
    """Have a call followed up once the test cannot notice.

    `runner` is given if the call ran compiled without an error of the compiler, and `has_compiled`
    says whether it needed a new graph.
    """
    if saved := chosen.saved:
        follow_up = functools.partial(_follow_up, chosen, saved, runner, has_compiled=has_compiled)
        in_its_context = functools.partial(contextvars.copy_context().run, follow_up)
        chosen.findings.postponed.append(in_its_context)


def _follow_up(
    chosen: ChosenCall, saved: SavedCall, runner: Runner | None, *, has_compiled: bool
) -> None:
    compiler, returns = chosen.compiler, not chosen.note.outcome.error
    found = []
    with chosen.compiling(), suppress(NotSavedError), saved.original_state():
        if returns:
            operators = CustomOperators()
            with suppress(Exception):  # those that ran before it are checked all the same
                saved.rerun(chosen.note.outcome, saved.copy(), lambda: operators)
            found += operators.find_faults()
        if runner and compiler.config.traits.uses_dynamo:
            device = chosen.context.device
            call = RepeatableCall(runner, saved.copy, saved.globals, device, saved.has_a_self)
            with compiler.settings(runner), call.repeating():
                if not chosen.has_failed:  # a wrong value in a variable would only follow from that
                    found += variables.find_differences(call, chosen.tolerance)
                # A call that an old graph serves would show what that graph's first call has.
                if returns and (has_compiled or chosen.subject not in compiler.repeated):
                    known = compiler.repeated.setdefault(chosen.subject, {})
                    stats = chosen.findings.checker.stats
                    name = CallName(chosen.subject.name, chosen.digest, chosen.in_its_test)
                    repeats.measure(call, name, stats, known)
    if found:
        chosen.record_differences(found)
