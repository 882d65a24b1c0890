"""Make one variation eagerly and compiled, and keep only a failure that is worth reading."""

from __future__ import annotations

import dataclasses
import faulthandler
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import torch

from compileci.harness.calls import draws, nudging
from compileci.harness.calls.outcome import GRADIENT, Outcome, Part
from compileci.harness.calls.paired_call import CallRun, EagerError, PairedCall
from compileci.harness.calls.replay import Around
from compileci.harness.calls.undefined import OperatorWatch
from compileci.harness.checks import results
from compileci.harness.checks.request import CheckRequest
from compileci.harness.runners.base import NotApplicable, Runner
from compileci.harness.runners.compile import NO_RECOMPILE_LIMIT
from compileci.harness.runtime import isolation
from compileci.harness.spec import Mismatch, NotCompiled
from compileci.harness.standalone import trying
from compileci.harness.standalone.script import ScriptWriter
from compileci.harness.values.arrays import Array
from compileci.harness.values.copying import Inputs
from compileci.harness.values.replacing import given_tensors
from compileci.protocol.config import CompileConfig
from compileci.protocol.differences import SAME_DRAW, Difference, MismatchRecord
from compileci.protocol.identity import error_signature, mismatch_signature

_NUDGES = 8
#: A variation that eager needs longer for ends the process, and is dropped.
_EAGER_SECONDS = 30
#: Eager's errors that say only that it cannot do something, and not that the call is wrong.
_NO_CHECK = re.compile(
    r"(?i)NotImplemented|MemoryError|RecursionError|not implemented|not (?:yet )?support"
    r"|unsupported|allocate memory|view size is not compatible|single memory location"
)


@dataclass(frozen=True)
class TrialFailure:
    """An error of the compiled call, or the differences in one of its parts."""

    error: BaseException
    part: Part
    differences: tuple[Difference, ...] = ()
    #: What is extreme about the inputs of a wrong result. It keeps this from hiding an ordinary
    #: fault.
    circumstance: str = ""
    #: The paths that differ.
    paths: tuple[str, ...] = ()

    @property
    def kind(self) -> str:
        """Return the checks that have failed, or the error without its numbers."""
        return mismatch_signature(self.differences) or error_signature(self.error)

    @property
    def key(self) -> str:
        """Return a text that the variations of one fault share. The controller finds the cause."""
        return f"{self.kind} {self.circumstance}"


@contextmanager
def fresh_compiler(runner: Runner) -> Iterator[None]:
    """Let a runner compile from nothing, as often as it needs, with the draws that users get."""
    with (
        isolation.fresh_compiler(),
        isolation.isolated(),
        runner.settings(),
        torch._dynamo.config.patch(NO_RECOMPILE_LIMIT),
        torch._inductor.config.patch(fallback_random=False),
        runner.activity.watching(),
    ):
        yield


def make_script(
    request: CheckRequest,
    config: CompileConfig,
    device: str,
    failure: TrialFailure,
    runner: str = "",
    times: int = 1,
) -> ScriptWriter:
    """Return the writer of a failure's script.

    Where default tolerances do not show the fault, the script allows half of the gap.
    """
    sizes = [difference.size for difference in failure.differences if difference.size]
    worst = max(sizes, key=lambda size: size.severity, default=None)
    atol = None
    if worst:
        atol = float(f"{worst.span / 10 if worst.gap is None else worst.gap / 2:.2g}")
    request = dataclasses.replace(request, differences=failure.differences)
    return trying.with_a_float64_baseline(
        ScriptWriter(
            request,
            config,
            device,
            failure.part,
            runner,
            atol=atol,
            times=times,
            draws_its_own=True,
        )
    )


@dataclass
class VariationTrial:
    """Runs one variation on both sides. Call `is_valid`, and then one of the `find_` methods."""

    pair: PairedCall
    #: Whether strides count, which torch does not promise.
    with_layout: bool = False
    #: Whether to see if repeated calls draw anew, which takes a few more.
    with_repeats: bool = False
    #: The error with which eager has found the variation wrong, without its numbers.
    refusal: str = ""
    #: Whether a difference was dropped as rounding, or as undefined.
    has_dropped: bool = False
    is_accepted: bool = False
    is_compared: bool = False
    _expected: CallRun = field(init=False)
    _actual: CallRun = field(init=False)

    def is_valid(self) -> bool:
        """Run the variation eagerly, and return whether eager accepts it."""
        try:
            with _time_limit():
                self._expected = self.pair.eager(with_gradients=True)
        except EagerError as error:
            cause = error.__cause__ or error
            if not (isinstance(cause, OSError) or _NO_CHECK.search(repr(cause))):
                self.refusal = " ".join(error_signature(cause).split()[:12])
            return False
        outcome = self._expected.outcome
        # Beside a NaN or an infinity, a gradient depends on how each formula is written.
        if outcome.differentiated:
            arrays = (each.values() for each in outcome.values.values() if isinstance(each, Array))
            if not all(each is None or each.isfinite().all() for each in arrays):
                outcome.differentiated = []
        self.is_accepted = True
        return True

    def find_failure(self, found: Collection[str] = ()) -> TrialFailure | None:
        """Return the first failure that is not noise, or whose key is already in `found`."""
        for failure in self._list_failures():
            if failure.key in found or self._is_real(failure):
                return failure
            self.has_dropped = True
        return None

    def find_missing_error(self) -> TrialFailure | None:
        """Return a failure if compiled code takes a variation for which there is a `refusal`."""
        with suppress(EagerError):
            pair = dataclasses.replace(self.pair, call=self.pair.call.raising())
            # A check of a random number may pass at another draw.
            if all(self._is_refused(pair.number + turn) for turn in range(1, _NUDGES)) and (
                found := results.check_raises(pair)
            ):
                where = f"where eager raises {self.refusal}"
                return TrialFailure(self._make_mismatch(found), Part.RESULT, tuple(found), where)
        return None

    def _is_refused(self, seed: int) -> bool:
        return not VariationTrial(dataclasses.replace(self.pair, number=seed)).is_valid()

    def is_defined(self) -> bool:
        """Return whether PyTorch says what the variation should give."""
        return not self._watch_operators(Part.GRADIENTS).reason

    def _list_failures(self) -> Iterator[TrialFailure]:
        """Run the compiled side, and yield its error or the differences of each part."""
        pair, expected, part = self.pair, self._expected, Part.RESULT
        try:
            self._actual = actual = pair.compiled()
            self.is_compared, part = True, Part.GRADIENTS
            actual.differentiate_like(expected)
        except (NotApplicable, NotCompiled):
            return
        except Exception as error:
            yield TrialFailure(error, part)
            return
        for part in (Part.RESULT, Part.INPUTS, Part.ALIASING, Part.GRADIENTS):
            lacks_it = part == Part.GRADIENTS and not expected.outcome.differentiated
            if part in pair.promised_parts and not lacks_it:
                comparison = pair.compare(actual, expected, [part], layout=self.with_layout)
                found = comparison.differences()
                of_form = [each for each in found if not _is_of_values(each)]
                if kept := of_form or found:
                    circumstance = "" if of_form else self._describe_circumstance()
                    wrong = self._make_mismatch(kept)
                    yield TrialFailure(wrong, part, tuple(kept), circumstance, (*comparison.found,))
        if (
            self.with_repeats
            and actual.function
            and (found := draws.find_frozen(pair, actual.function))
        ):
            yield TrialFailure(self._make_mismatch(found), Part.RESULT, tuple(found))

    def _make_mismatch(self, found: list[Difference]) -> Mismatch:
        label = self.pair.label
        record = MismatchRecord(label.subject, (label.differing(found, self.pair.runner.label),))
        return Mismatch.from_record(record)

    def _describe_circumstance(self) -> str:
        given = given_tensors(self.pair.call)
        if not all(tensor.isfinite().all() for tensor in given):
            return "with NaN or infinity"
        return "" if all(tensor.numel() for tensor in given) else "with an empty tensor"

    def _is_real(self, failure: TrialFailure) -> bool:
        """Return whether a failure is neither rounding nor something that PyTorch leaves open."""
        if failure.kind == SAME_DRAW:
            return True
        part, watch = failure.part, self._watch_operators(failure.part)
        if watch.reason or self._writes_an_element_twice():
            return False
        try:
            if not any(each.check.endswith("values") or each.size for each in failure.differences):
                form = self._form_of(self._expected.outcome, failure)
                others = self._nudged_outcomes(part)
                is_a_pick = watch.has_picked_among_equals and any(
                    map(_is_of_values, failure.differences)
                )
                return not is_a_pick and all(self._form_of(o, failure) == form for o in others)
            want = self._numbers_of(self._expected.outcome, part)
            got = self._numbers_of(self._actual.outcome, part)
            is_of_indices = any(each.size and each.size.integers for each in failure.differences)
            if watch.has_picked_among_equals and (is_of_indices or part == Part.GRADIENTS):
                return False
            rounded = (self._numbers_of(o, part) for o in self._differently_rounded_outcomes(part))
            return nudging.is_real(got, want, rounded, watch.floats)
        except EagerError:  # it is on the edge of what eager accepts
            return False

    def _form_of(self, outcome: Outcome, failure: TrialFailure) -> object:
        """Return what must be exact: the shapes, and the whole numbers or strings that differ."""
        values = map(outcome.values.get, failure.paths)
        exact = [value for value in values if isinstance(value, (int, str))]
        return [tensor.shape for tensor in self._numbers_of(outcome, failure.part)], exact

    def _writes_an_element_twice(self) -> bool:
        """Return whether eager writes to an expanded tensor, where the order of writes decides."""
        before, after = self.pair.copy().tensors, self._expected.inputs.tensors
        pairs = zip(before, after, strict=True)
        written = [b for a, b in pairs if not b.is_inference() and a._version != b._version]
        return any(0 in tensor.stride() for tensor in written if tensor.layout == torch.strided)

    def _watch_operators(self, part: Part) -> OperatorWatch:
        """Run eager again, and return what its operators have met."""
        watch = OperatorWatch()
        with suppress(EagerError):
            self._rerun(part, self.pair.copy(), lambda: watch)
        watch.floats |= {t.dtype for t in self._expected.inputs.tensors if t.is_floating_point()}
        return watch

    def _differently_rounded_outcomes(self, part: Part) -> Iterator[Outcome]:
        """Yield what eager gives in double precision, and then what it gives when nudged."""
        precision = self.pair.other_precision
        if not precision.is_narrower:
            with suppress(EagerError):  # autocast leaves float64 alone
                yield self._rerun(part, self.pair.copy(precision.convert), precision.same_constants)
        yield from self._nudged_outcomes(part)

    def _nudged_outcomes(self, part: Part) -> Iterator[Outcome]:
        """Yield what eager gives when its numbers are nudged a little, in several turns."""
        for turn in range(_NUDGES):
            mode, inputs = nudging.Nudging(turn), self.pair.copy()
            # At a kink, such as that of `abs` at zero, each side's gradient is as good.
            mode.nudge_in_place(inputs.tensors, zeros=part == Part.GRADIENTS)
            yield self._rerun(part, inputs, lambda mode=mode: mode)  # type: ignore[misc]

    def _rerun(self, part: Part, inputs: Inputs, around: Around) -> Outcome:
        first = self._expected.outcome if part == Part.GRADIENTS else Outcome()
        with self.pair.original_state():
            return self.pair.rerun(first, inputs, around)

    def _numbers_of(self, outcome: Outcome, part: Part) -> list[torch.Tensor]:
        """Return the tensors and numbers of one part, in an order that all runs share."""
        values = outcome.values
        if part == Part.GRADIENTS:  # one that autograd does not reach is zero
            given = self._expected.observation.before
            zeros = {
                GRADIENT + path: Array.from_value(
                    torch.zeros(given[path].shape, dtype=given[path].dtype)
                )
                for path, tensor in self._expected.observation.given.items()
                if tensor.requires_grad
            }
            values = zeros | values
        wanted = Part.RESULT if part == Part.ALIASING else part
        found = (
            _as_tensor(values[path]) for path in sorted(values) if Part.of_path(path) == wanted
        )
        return [tensor for tensor in found if tensor is not None]


def _is_of_values(difference: Difference) -> bool:
    return difference.check.endswith(("values", "value"))


def _as_tensor(value: object) -> torch.Tensor | None:
    if isinstance(value, Array):
        return value.values()
    fits = isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**63)
    return torch.tensor(value, device="cpu") if fits else None


@contextmanager
def _time_limit() -> Iterator[None]:
    """End the process if the block takes longer than `_EAGER_SECONDS`."""
    faulthandler.dump_traceback_later(_EAGER_SECONDS, exit=True, file=2)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()
