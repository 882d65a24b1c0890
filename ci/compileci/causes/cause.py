"""Reduce a failure to its causes. This happens on reading, so old reports get new rules."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from compileci.causes import messages, mismatch
from compileci.causes.scrub import file_name, normalize, scrub
from compileci.common.console import count
from compileci.protocol import sentences
from compileci.protocol.counts import OTHER_SIZES, OWN_COMPILE
from compileci.protocol.differences import MismatchRecord
from compileci.protocol.kinds import OWN_ERRORS
from compileci.results.cell_run import CellRun
from compileci.results.compile_counts import CallInTest, Repeats
from compileci.results.migrations import IN_THE_HARNESS, TRACING_THE_HARNESS
from compileci.results.outcomes import Error, FailedAttempt, Result

GRAPH_BREAK = "graph break: "
NO_LONGER_COMPARED = "no longer compared: "
RECOMPILE = "recompile: "
MORE_WORK = "more work to compile: "
#: The beginnings of the causes that a passing test can show.
SUBJECT_PREFIXES = (GRAPH_BREAK, NO_LONGER_COMPARED, RECOMPILE, MORE_WORK)
#: In the excerpt of a recompile, what comes before the guard.
FAILED_GUARD = "The guard that failed: "

_FRAME = re.compile(r'^\s+File "([^"\n]+)", line (\S+) in (.+)', re.MULTILINE)
_TEST_MACHINERY = re.compile(
    r"/(?:compileci/(?:harness|protocol)|_pytest|pluggy|xdist|execnet|pytest)/|^<|/runpy\.py"
)
_HARNESS_PATH = re.compile(r"/compileci/(?:harness|protocol)/")
_EXIT_CODE = re.compile(
    r"(?i)\b(?:exit(?:ed)?(?: with)?(?: non-zero)?[ _]?(?:code|status)|return ?code)"
    r"\W{0,3}-?\d+\W*$|died with <Signals"
)
#: Signs that the machine has failed or the eager pass has died, so that nothing was checked.
_NOT_CHECKED = re.compile(
    r"No space left on device|Disk quota exceeded|\[Errno (?:5|12|23|24|27|28|122)\]"
    r"|^(?:MemoryError|[\w.]*\.EagerPassError)\b"
)
_SAYS_NOTHING = re.compile(r"(?:assert (?:not )?(?:False|True|None|0|tensor\(False\)))?")


@dataclass(frozen=True)
class Cause:
    """A failure in words that stay the same from run to run.

    Equal texts mean the same fault, unless the cause is `generic`. `identity` has the looser rules.
    """

    text: str
    #: Whether any fault may lie behind it, as with a bare exit code or a full disk.
    generic: bool = False
    #: Whether it is a wrong result, which passing on a retry does not excuse.
    mismatch: bool = False
    death: bool = False
    #: What to show of the failure: its text, or the record for `render` to word.
    excerpt: str | MismatchRecord = field(default="", compare=False)
    #: The subject in which it showed, and a `file:line` in the user's code, if they are known.
    subject: str = field(default="", compare=False)
    place: str = field(default="", compare=False)
    #: The places of a failure among which `locate_cause` chooses, the outermost first.
    frames: tuple[str, ...] = field(default=(), compare=False)
    #: A digest of the call's arguments, if the error arose in a subject.
    signature: str = field(default="", compare=False)
    #: The error that the cause was made from. A death has none.
    error: Error | None = field(default=None, compare=False)
    #: The text of a plain `assert`, with pytest's printout of the values in place of the source.
    printout: str = field(default="", compare=False)
    #: The text before `scrub` has shortened it, if it has a place in the harness.
    unshortened: str = field(default="", compare=False)

    def without_details(self) -> Cause:
        """Return an equal cause that holds nothing of its failure."""
        return Cause(self.text, self.generic, self.mismatch, self.death)


def causes_of(result: Result) -> tuple[Cause, ...]:
    """Return the distinct causes of all attempts, those of the first attempt first."""
    return tuple(dict.fromkeys(every_cause_of(result)))


def every_cause_of(result: Result) -> Iterator[Cause]:
    """Yield a cause for each error, so one text may appear for two subjects."""
    return (cause for failure in result.failures for cause in _causes_of_failure(failure))


def compiled_causes_of(result: Result) -> tuple[Cause, ...]:
    """Return every cause, except those that the test has when nothing is compiled."""

    def is_eager(cause: Cause) -> bool:
        if cause.error and _NOT_CHECKED.search(cause.error.message):
            return False
        return result.fails_eagerly or bool(cause.error and cause.error.eager)

    return tuple(cause for cause in every_cause_of(result) if not is_eager(cause))


def is_never_flaky(causes: Iterable[Cause]) -> bool:
    """Return whether a cause is one that no pass excuses: a wrong result or a stackless death."""
    return any(cause.mismatch or (cause.death and cause.generic) for cause in causes)


def cause_of_error(error: Error) -> Cause:
    """Return the cause of an error that was raised outside a test."""
    return _cause_of_error(error, "", "")


@functools.lru_cache(maxsize=4096)
def cause_of_graph_break(reason: str, place: str = "", subject: str = "") -> Cause:
    """Return the cause that a new graph break counts as."""
    text = scrub(f"{GRAPH_BREAK}{messages.break_reason(reason)}")
    return Cause(text, excerpt=reason, subject=subject, place=messages.without_resume(place))


def cause_of_lost_coverage(subject: str, reason: str, excerpt: str, place: str) -> Cause:
    """Return the cause for a subject that the base compares and the change does not."""
    text = scrub(f"{NO_LONGER_COMPARED}{subject} ({reason})")
    return Cause(text, excerpt=excerpt, subject=subject, place=messages.without_resume(place))


def cause_of_recompile(call: Repeats) -> Cause:
    """Return the cause for a repeated call that compiled again."""
    if call.way == OTHER_SIZES:
        what = "makes a constant from a dynamic size, and compiled again for another size"
    else:
        what = (
            "was called again with the same arguments, and compiled again in "
            f"{call.recompiles} of {count(call.repeats, 'repeat')}"
        )
    return _cause_of_guard(call, what)


def cause_of_growth(call: CallInTest) -> Cause:
    """Return the cause for a test's call that needs a new graph, and did not on the base."""
    if call.number == OWN_COMPILE:
        return _cause_of_guard(
            call, f"was compiled {call.graphs} times by a torch.compile of the project"
        )
    return _cause_of_guard(call, "compiled again from one of the test's calls to the next")


def _cause_of_guard(call: Repeats | CallInTest, what: str) -> Cause:
    """Return the cause for a recompile: its guard without numbers."""
    guard = re.sub(r"(?<![\w.[])-?\d[\d.]*(?:e[-+]?\d+)?", "<n>", call.guard)
    excerpt = f"{call.subject} {what}.\n{FAILED_GUARD}{call.guard}"
    place = messages.without_resume(call.place)
    return Cause(scrub(f"{RECOMPILE}{guard}"), excerpt=excerpt, subject=call.subject, place=place)


def cause_of_more_work(subject: str) -> Cause:
    """Return the cause for a large rise in the work of compiling a subject."""
    return Cause(scrub(f"{MORE_WORK}{subject}"), subject=subject)


def locate_cause(cause: Cause, cell: CellRun) -> Cause:
    """Return a cause with its innermost line in the user's code, or else its subject's line."""
    definition = cell.definitions.get(cause.subject, "")
    place = cell.places.innermost([cause.place]) or cell.places.innermost(
        [definition, *cause.frames]
    )
    excerpt = cause.excerpt
    if isinstance(excerpt, str):
        excerpt = cell.places.in_text(excerpt)
    return replace(cause, place=place, excerpt=excerpt)


def join_causes(causes: Iterable[Cause]) -> str:
    """Return one text for a test that failed in several ways."""
    return " + ".join(sorted({cause.text for cause in causes}))


def _causes_of_failure(failure: FailedAttempt) -> list[Cause]:
    if failure.death:
        return [cause_of_death(failure)]
    if not any(error.message for error in failure.errors):
        return [Cause("failed without a message", generic=True)]
    line = _failing_line(failure.text)
    return [_cause_of_error(error, file_name(failure.file), line) for error in failure.errors]


@functools.lru_cache(maxsize=4096)
def _cause_of_error(error: Error, test_file: str, failing_line: str) -> Cause:
    """Word an error, and attach what is known of its call, its frames and its `assert`."""
    cause = _word_error(error, test_file, failing_line)
    if error.kind and isinstance(cause.excerpt, str):
        call = sentences.describe_call(error.subject, error.arguments)
        runner = f", {error.runner}" if error.runner else ""
        cause = replace(cause, excerpt=f"in the call {call}{runner}:\n{cause.excerpt}")
    is_a_mismatch = cause.mismatch or bool(error.comparisons)
    frames = (*map(messages.without_resume, error.frames), *messages.traced_frames(error.message))
    generic = cause.generic or bool(_NOT_CHECKED.search(error.message))
    if error.assertion and not cause.text.startswith("mismatch"):
        where = _place_raised(error, test_file)
        cause = replace(
            cause, text=scrub(f"AssertionError: {error.assertion}{where}"), printout=cause.text
        )
    return replace(cause, error=error, mismatch=is_a_mismatch, frames=frames, generic=generic)


def _word_error(error: Error, test_file: str, failing_line: str) -> Cause:
    """Choose the text of an error's cause, by the kind of error."""
    kind, whole = messages.unwrap(error.message)
    text = messages.without_trailer(whole)
    excerpt = f"{kind}: {text}" if kind else text
    where = _place_raised(error, test_file)

    if record := error.mismatch:
        shown = record if all(call.kind for call in record.calls) else text
        text = scrub(mismatch.describe_record(record))
        return Cause(text, mismatch=True, excerpt=shown, subject=record.subject)
    if close := mismatch.describe_assert_close(text):
        return Cause(close, mismatch=True, excerpt=text)
    if fake := messages.fake_tensor_error(whole):
        return Cause(scrub(fake), excerpt=fake, subject=error.subject, signature=error.signature)
    if kind in ("NotCompiled", "OverBudget", *OWN_ERRORS):  # raised by the harness
        text, where = re.sub(r"\nIt fails for tensors of .*", " at other sizes", text), ""
    elif "Developer debug context:" in text or kind in ("Unsupported", "UserError"):
        # Dynamo raises these from a few helpers of its own; what matters is the code it read.
        text, where = messages.break_reason(text), _place_traced(whole)
        excerpt = re.sub(r"(?m)^\s*(?:Hint:.*)?\n", "", excerpt)
    elif kind in ("CppCompileError", "CUDACompileError"):
        text, where = messages.compiler_error(text), ""
    elif not where and _SAYS_NOTHING.fullmatch(text) and failing_line:
        where = f" (at {failing_line})"
    is_in_the_harness = where in (IN_THE_HARNESS, TRACING_THE_HARNESS)
    if target := messages.failing_operator(whole):
        where = f" [{target}]{where}"
    says_nothing = where in ("", IN_THE_HARNESS, TRACING_THE_HARNESS) and not text
    wording = ": ".join(filter(None, [kind, text])) + where
    bare_exit = bool(_EXIT_CODE.search(text)) or (
        kind == "SystemExit" and not text.strip("-0123456789")
    )
    return Cause(
        scrub(wording),
        generic=bare_exit or says_nothing,
        unshortened=normalize(wording) if is_in_the_harness else "",
        mismatch=kind in ("", "AssertionError") and mismatch.is_comparison(text + failing_line),
        excerpt=excerpt,
        subject=error.subject,
        signature=error.signature,
    )


def _place_raised(error: Error, test_file: str) -> str:
    """Name the function that raised an error, unless that is in the test's own file.

    An error of torch's C++ code counts as raised by its caller, which may be the harness. Known
    failures quote causes, so they must not depend on how the harness is arranged.
    """
    if _HARNESS_PATH.search(error.path):
        return IN_THE_HARNESS
    file = file_name(error.path)
    place = "" if file in ("", test_file) else ":".join(filter(None, [file, error.function]))
    return f" (in {place})" if place else ""


def _place_traced(message: str) -> str:
    """Name the function that dynamo was reading when it raised an error."""
    if not (frames := messages.traced_frames(message)):
        return ""
    position, _, function = frames[-1].rpartition(" in ")
    return TRACING_THE_HARNESS if _HARNESS_PATH.search(position) else f" (tracing {function})"


def _failing_line(longrepr: str) -> str:
    """Return the source line above pytest's last `E` lines."""
    source = found = ""
    for line in longrepr.splitlines():
        if line.startswith("E "):
            found = source
        elif line.strip(" ^~"):
            source = line.lstrip("> ")
    return found


def cause_of_death(failure: FailedAttempt) -> Cause:
    """Return the cause of a crash or timeout: its innermost frame outside the test machinery."""
    kind = "timeout" if failure.death == "timeout" else f"crash ({failure.death})"
    threads = re.split(r"(?m)^(?=(?:Current thread|Thread) 0x)", failure.text)[1:]
    # A crash is in the current thread. The signal that asks for a stack may reach any of them.
    mark = "/_pytest/" if failure.death == "timeout" else "Current thread"
    thread = next((text for text in threads if mark in text), "".join(threads[-1:]))
    frames = [frame for frame in _FRAME.findall(thread) if not _TEST_MACHINERY.search(frame[0])]
    said = failure.text.partition(threads[0])[0] if threads else failure.text
    excerpt = "\n".join([*filter(None, said.splitlines()[-6:]), *thread.splitlines()[1:]])
    if not frames:
        return Cause(kind, generic=True, death=True, excerpt=excerpt)
    path, _, function = frames[0]
    return Cause(
        scrub(f"{kind} in {file_name(path)}:{function}"),
        death=True,
        excerpt=excerpt,
        frames=tuple("{}:{} in {}".format(*frame) for frame in reversed(frames)),
    )
