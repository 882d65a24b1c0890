"""Decide whether two faults are the same. Every such rule of the controller is here.

The levels, from the strictest to the loosest:

same call
    One `Fault.key`, in the same call or statement. The base excuses a failure at this level, if
    `triage.against_base` also finds it no worse.
same cause
    Equal texts. A known failure, or a flake on trunk, excuses at this level.
same but for names
    Equal texts once private helpers have lost their names, so that renaming one makes no fault new.
alike
    Equal texts apart from their numbers. A hunt varies those, and its entries excuse at this level.
same error
    Alike wherever they arose, as in a script or a canary. This level excuses nothing.

`listing_key` only arranges a report. The harness has no causes, and uses `protocol.identity`.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING

from compileci.causes import messages, mismatch, plain_words
from compileci.causes.cause import (
    GRAPH_BREAK,
    RECOMPILE,
    Cause,
    cause_of_error,
    cause_of_graph_break,
    cause_of_recompile,
    causes_of,
)
from compileci.causes.scrub import MAX_LENGTH, scrub, shorten
from compileci.protocol.differences import CallKind
from compileci.protocol.kinds import OWN_ERRORS
from compileci.protocol.names import without_private
from compileci.results.compile_counts import Break, Repeats
from compileci.results.migrations import old_harness_places
from compileci.results.outcomes import Error, Result

if TYPE_CHECKING:
    from compileci.causes.faults import Fault

#: pytest shortens its explanation unless `CI` is set, and `scrub` shortens a cause.
_SHORTENED = re.compile(r"\.* ?\.\.\.Full output truncated.*|\.\.\. \([0-9a-f]{8}\)$")
#: A word without digits. A name with one may be made up, and differ in a script.
_WORD = re.compile(r"\b[A-Za-z]+\b")
_PLACE = re.compile(r" \((?:in|at|tracing) [^()]*\)$")
#: What shortening may have left of a place.
_CUT_PLACE = re.compile(r" \((?:(?:in|at|tracing) [^()]*|\w*)$")
_TRACING = re.compile(r" \(tracing [^()]*\)$")
_PRIVATE_FUNCTION = re.compile(r"(?<=<function )_(?!_)\w+|(?<![\w.])_(?!_)\w+(?=\(\))")
_PRIVATE_PLACE = re.compile(r"(?<=\.py:)_(?!_)\w+(?=\)?$)")
_FUNCTION_OF_PLACE = re.compile(r"(?:\.py:|\(tracing )(\w+)\)$")
#: A function as a graph break quotes it, such as a disabled helper.
_QUOTED_FUNCTION = re.compile(r"<function \S+ at ")
_OPENING = re.compile(r"[^:'\"`(\[<]+(?::[^:'\"`(\[<]*)?")
#: By a sign of it in a script's error, the check that has failed.
_CHECKS_OF_A_SCRIPT = {
    "stride()": "layout",
    "sharing memory": "alias",
    "'dtype'": "dtype",
    "'shape'": "shape",
}


# Same call


def is_same_call(fault: Fault, other: Fault) -> bool:
    """Return whether two faults have one subject, and equal dtypes, shapes and numbers."""
    mine, theirs = ((each.key[0], each.kind, each.arguments) for each in (fault, other))
    return fault.kind is not None and mine == theirs


def is_same_call_in_another_test(fault: Fault, other: Fault) -> bool:
    """Return whether two tests' faults are in the same call, by its signature too."""
    mine, theirs = ((each.kind, each.arguments, each.cause.signature) for each in (fault, other))
    return mine == theirs


def is_similar_call(mine: CallKind | None, theirs: CallKind | None) -> bool:
    """Return whether one kind of call may stand for another that the base does not make.

    A change may give a function one more flag or a module one more tensor, or take one away.
    """
    if mine is None or theirs is None:
        return True
    return (
        mine.grad_enabled == theirs.grad_enabled
        and _is_either_a_subsequence(mine.flags, theirs.flags)
        and _is_either_a_subsequence(mine.tensors, theirs.tensors)
    )


def is_same_statement(mine: str, theirs: str) -> bool:
    """Return whether two failures are at one statement. An unknown statement fits any."""
    return not (mine and theirs) or without_private(mine) == without_private(theirs)


def _is_either_a_subsequence(*both: Sequence[object]) -> bool:
    fewer, more = sorted(both, key=len)
    rest = iter(more)
    return all(each in rest for each in fewer)


# Same cause


def fails_with(result: Result | None, causes: Iterable[Cause]) -> bool:
    return has_causes(causes_of(result) if result else (), causes)


def has_causes(theirs: Collection[Cause], causes: Iterable[Cause]) -> bool:
    """Return whether a failure has every one of these causes. A generic cause matches nothing."""
    return bool(theirs) and all(not cause.generic and cause in theirs for cause in causes)


def is_quoted(cause: Cause, texts: Iterable[str]) -> bool:
    """Return whether one of these stored texts, such as a known failure's, is this cause."""
    return any(
        cause.text in (text, scrub(text))
        or (cause.unshortened and text in _old_wordings(cause.unshortened))
        or (cause.printout and _is_printout(scrub(text), cause.printout))
        for text in texts
    )


def _is_printout(text: str, printout: str) -> bool:
    """Return whether a text is pytest's printout of an `assert`, which older entries quote."""
    both = [text, printout]
    shorter, longer = sorted((_SHORTENED.sub("", each) for each in both), key=len)
    is_cut = any(map(_SHORTENED.search, both))
    return longer.startswith(shorter) if is_cut else longer == shorter


@functools.lru_cache(maxsize=64)
def _old_wordings(unshortened: str) -> frozenset[str]:
    """Return the shortened texts that earlier releases may have given a cause in the harness.

    Such a text has its place only inside its closing hash, so reading it cannot migrate it.
    """
    wordings = (
        unshortened.removesuffix(new) + old
        for old, new in old_harness_places().items()
        if unshortened.endswith(new)
    )
    return frozenset(shorten(each) for each in wordings if len(each) > MAX_LENGTH)


# Same but for names


def without_helpers(cause: Cause, text: str | None = None) -> str:
    """Return a cause's text, or another wording of it, without the project's helpers."""
    text = _PRIVATE_FUNCTION.sub("_", _TRACING.sub("", cause.text if text is None else text))
    is_in_torch = cause.error and "/torch/" in cause.error.path
    return text if is_in_torch else _PRIVATE_PLACE.sub("_", text)


def is_renamed_from(cause: Cause, text: str) -> bool:
    """Return whether a cause would have that other text if only a helper had its earlier name."""
    is_same = text != cause.text and without_helpers(cause, scrub(text)) == without_helpers(cause)
    return is_same and not _names_a_neighbour(text, cause)


def are_in_two_helpers(cause: Cause, other: Cause) -> bool:
    """Return whether two causes name different functions, and both commits have both.

    Otherwise a helper may have been renamed, split off or merged into its caller.
    """
    return _names_a_neighbour(other.text, cause) and _names_a_neighbour(cause.text, other)


def graph_break_key(found: Break) -> str:
    """Return what a graph break keeps when its code moves or a helper is renamed."""
    if messages.break_kind(found.reason) == messages.BRANCHING:
        return messages.BRANCHING
    return _QUOTED_FUNCTION.sub("<function at ", cause_of_graph_break(found.reason).text)


def recompile_key(call: Repeats) -> str:
    """Return the guard that has failed in a repeated call, without numbers and private names."""
    return without_private(cause_of_recompile(call).text)


def _names_a_neighbour(text: str, cause: Cause) -> bool:
    """Return whether a text names another function than a cause does, in that cause's file."""
    theirs, mine = (_FUNCTION_OF_PLACE.findall(each) for each in (text, cause.text))
    return theirs != mine and bool(cause.error and cause.error.functions & set(theirs))


# Alike


def is_alike(text: str, other: str) -> bool:
    """Return whether two causes are equal apart from their numbers, as far as both are shown."""
    one, another = without_numbers(text), without_numbers(other)
    return (
        one == another
        or (bool(_SHORTENED.search(text)) and another.startswith(one))
        or (bool(_SHORTENED.search(other)) and one.startswith(another))
    )


def without_numbers(text: str) -> str:
    """Return a cause without an error's numbers, or without how far a result's values are off."""
    if text.startswith("mismatch in "):
        return mismatch.without_grades(text)
    if _SHORTENED.search(text):
        text = _CUT_PLACE.sub("", _SHORTENED.sub("", text))
    return re.sub(r"\b\d+\b", "", text)


# Same error


def is_same_error(cause: Cause, other: Cause) -> bool:
    """Return whether two causes are alike apart from where they arose."""
    return is_alike(_PLACE.sub("", cause.text), _PLACE.sub("", other.text))


def error_fingerprint(cause: Cause) -> str:
    """Return a text that one error shares in all subjects and projects.

    A wrong result has none, and nor has a cause that any fault may lie behind.
    """
    is_vague = cause.generic or (cause.error and cause.error.assertion)
    if cause.mismatch and (lost := cause.text.partition(", where eager raises ")[2]):
        return lost
    if cause.mismatch or is_vague:
        return ""
    return without_numbers(cause.text if cause.death else _PLACE.sub("", cause.text))


def is_reproduced(cause: Cause, error: str) -> bool:
    """Return whether a script's last error shows a cause.

    A script words a wrong result as torch.testing does, and has in full the errors that a runner
    only quotes.
    """
    other = cause_of_error(Error(error))
    if cause.mismatch:
        values = other.text.partition("mismatch: ")[2]
        checks = [check for sign, check in _CHECKS_OF_A_SCRIPT.items() if sign in error]
        is_of_a_number = "Scalars are not" in error and re.search(r"\bvalue\b", cause.text)
        return bool(is_of_a_number) or any(c in cause.text for c in filter(None, [values, *checks]))
    kind, text = messages.unwrap(cause.error.message if cause.error else cause.text)
    if kind in OWN_ERRORS:
        quoted = text.rpartition("\nCaused by: ")[2].partition("\n")[0]
        return set(_WORD.findall(quoted)) <= set(_WORD.findall(error))
    return is_same_error(cause, other)


def is_confirmed(cause: Cause, error: str) -> bool:
    """Return whether a script's last error confirms an error that a hunt has found.

    A finding that is not confirmed is dropped, and a script may choose other names than the test.
    So the type and the first clause are enough, up to anything that is quoted.
    """
    mine, theirs = (_OPENING.match(each.text) for each in (cause, cause_of_error(Error(error))))
    if mine and theirs and is_alike(mine[0].strip(), theirs[0].strip()):
        return True
    return is_reproduced(cause, error)


# Listing


def listing_key(cause: Cause) -> object:
    """Return what a subject's causes share if a report lists them as one entry."""
    if cause.mismatch:
        return "mismatch", cause.subject
    if cause.text.startswith(GRAPH_BREAK):
        return messages.break_kind(str(cause.excerpt)), cause.place
    if cause.text.startswith(RECOMPILE):
        # Each subject that comes to the line has its own name for the tensor.
        return re.sub(r"tensor '[^']*'", "tensor", cause.text), cause.place
    return plain_words.readable(cause.text)
