"""Make one variation eagerly and compiled, and keep only a failure that is worth reading."""

from __future__ import annotations

import faulthandler
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field

import torch
from torch.utils._pytree import tree_leaves

from compileci.harness.calls import nudging
from compileci.harness.calls.paired_call import EagerError, PairedCall, Side
from compileci.harness.calls.undefined import Watch
from compileci.harness.checks import aliasing, gradients
from compileci.harness.runners.base import NotApplicable
from compileci.harness.spec import Mismatch, NotCompiled
from compileci.harness.standalone.script import Part
from compileci.harness.values.precision import OtherPrecision
from compileci.harness.values.tensors import Inputs, tensors_in
from compileci.harness.variations.changes import given_tensors
from compileci.protocol.differences import Difference, MismatchRecord

_NUDGES = 8
#: A variation that eager needs longer for ends the process, and is dropped.
_EAGER_SECONDS = 30


@dataclass(frozen=True)
class Failure:
    """An error of the compiled call, or the differences in one of its parts."""

    error: BaseException
    part: Part
    differences: tuple[Difference, ...] = ()
    #: For differences, what is extreme about the inputs. It must not hide a fault without that.
    circumstance: str = ""

    @property
    def key(self) -> str:
        """The same for the variations that show one fault. The controller has the real cause."""
        if self.differences:
            checks = sorted({difference.check for difference in self.differences})
            return " ".join([*checks, self.circumstance])
        start = " ".join(str(self.error).splitlines()[:2]).partition("(*(")[0]
        return f"{type(self.error).__name__} {re.sub(r'0x[0-9a-f]+|[0-9]+', '', start)[:200]}"


@dataclass
class Trial:
    """One variation. Call `is_valid` first, and then `failure`."""

    pair: PairedCall
    #: Whether a difference was dropped as rounding, or as undefined.
    has_dropped: bool = False
    is_compared: bool = False
    _expected: Side = field(init=False)
    _actual: Side = field(init=False)
    _got: list[torch.Tensor] = field(default_factory=list)
    #: Eager's. None if there are none to compare.
    _gradients: list[torch.Tensor] | None = None
    _draws: bool = False

    def is_valid(self) -> bool:
        """Eager is the judge of that."""
        try:
            with _time_limit():
                self._expected = self.pair.eager()
                self._draws = self.pair.has_drawn()
                self._gradients = self._eager_gradients()
        except EagerError:
            return False
        return True

    def failure(self, found: Collection[str] = ()) -> Failure | None:
        """`found` are the keys of failures that need not be judged again."""
        for failure in self._failures():
            if failure.key in found or self._is_real(failure):
                return failure
            self.has_dropped = True
        return None

    def is_defined(self) -> bool:
        """Whether PyTorch says what it should give."""
        return not self._watched(Part.GRADIENTS if self._gradients else Part.RESULT).reason

    def _eager_gradients(self) -> list[torch.Tensor] | None:
        """Beside a NaN or an infinity, a gradient depends on how each formula is written."""
        side = self._expected
        if side.inputs.leaves and any(each.requires_grad for each in tensors_in(side.result)):
            with suppress(RuntimeError):
                found = gradients.backward(side.result, side.inputs.leaves)
                tensors = _numbers((found, side.result, side.inputs.tensors))
                return found if all(each.isfinite().all() for each in tensors) else None
        return None

    def _failures(self) -> Iterator[Failure]:
        pair, expected, part = self.pair, self._expected, Part.RESULT
        try:
            self._actual = actual = pair.compiled()
            self.is_compared, part = True, Part.GRADIENTS
            if self._gradients is not None:
                self._got = gradients.backward(actual.result, actual.inputs.leaves)
        except (NotApplicable, NotCompiled):
            return
        except Exception as error:
            yield Failure(error, part)
            return
        yield from self._of(Part.RESULT, pair.results(actual.result, expected.result, layout=False))
        yield from self._of(Part.INPUTS, pair.writes(actual, expected))
        if pair.runner.config.traits.uses_dynamo:
            yield from self._of(Part.ALIASING, aliasing.differences(actual, expected))
        if self._gradients is not None:
            found = gradients.differences(pair, gradients.first_order, self._got, self._gradients)
            yield from self._of(Part.GRADIENTS, found)

    def _of(self, part: Part, found: list[Difference]) -> Iterator[Failure]:
        """torch promises neither eager's strides nor its random numbers."""
        found = [each for each in found if not each.check.endswith("layout")]
        of_form = [each for each in found if not each.check.endswith(("values", "value"))]
        if kept := of_form or ([] if self._draws else found):
            record = MismatchRecord(self.pair.runner.name, (self.pair.record(kept),))
            circumstance = "" if of_form else self._circumstance()
            yield Failure(Mismatch.of(record), part, tuple(kept), circumstance)

    def _circumstance(self) -> str:
        given = given_tensors(self.pair.call)
        if not all(tensor.isfinite().all() for tensor in given):
            return "with NaN or infinity"
        return "" if all(tensor.numel() for tensor in given) else "with an empty tensor"

    def _is_real(self, failure: Failure) -> bool:
        part, watch = failure.part, self._watched(failure.part)
        if watch.reason or self._writes_an_element_twice():
            return False
        try:
            want = self._tensors(part, self._expected, self._gradients)
            if not any(each.check.endswith(("values", "value")) for each in failure.differences):
                shapes = [tensor.shape for tensor in want]
                return all([t.shape for t in other] == shapes for other in self._nudged(part))
            got = self._tensors(part, self._actual, self._got)
            is_of_indices = any(each.size and each.size.integers for each in failure.differences)
            if watch.has_picked_among_equals and (is_of_indices or part == Part.GRADIENTS):
                return False
            return nudging.is_real(got, want, self._otherwise(part), watch.floats)
        except EagerError:  # it is on the edge of what eager accepts
            return False

    def _writes_an_element_twice(self) -> bool:
        """To an expanded tensor, where the order of the writes decides."""
        before, after = self.pair.fresh().tensors, self._expected.inputs.tensors
        pairs = zip(before, after, strict=True)
        written = [b for a, b in pairs if not b.is_inference() and a._version != b._version]
        return any(0 in tensor.stride() for tensor in written if tensor.layout == torch.strided)

    def _watched(self, part: Part) -> Watch:
        watch = Watch()
        with suppress(EagerError):
            self._again(part, self.pair.fresh(), watch)
        watch.floats |= {t.dtype for t in self._expected.inputs.tensors if t.is_floating_point()}
        return watch

    def _otherwise(self, part: Part) -> Iterator[list[torch.Tensor]]:
        """What eager gives in double precision, and when it is nudged."""
        precision = OtherPrecision(self._expected.inputs.tensors)
        if not precision.is_narrower:
            with suppress(EagerError):  # autocast leaves float64 alone
                inputs = self.pair.fresh(precision.convert)
                yield self._again(part, inputs, precision.same_constants())
        yield from self._nudged(part)

    def _nudged(self, part: Part) -> Iterator[list[torch.Tensor]]:
        for turn in range(_NUDGES):
            mode, inputs = nudging.Nudging(turn), self.pair.fresh()
            # At a kink, such as that of `abs` at zero, each side's gradient is as good.
            for tensor in filter(nudging.is_a_float, inputs.tensors):
                data = tensor.data.as_subclass(torch.Tensor)
                data.copy_(mode.nudged(data, zeros=part == Part.GRADIENTS))
            yield self._again(part, inputs, mode)

    def _again(
        self, part: Part, inputs: Inputs, around: AbstractContextManager[object]
    ) -> list[torch.Tensor]:
        def use(inputs: Inputs, function: Callable[..., object]) -> list[torch.Tensor]:
            with around:
                side = Side(inputs, inputs.given_to(function))
                is_wanted = part == Part.GRADIENTS
                found = gradients.backward(side.result, inputs.leaves) if is_wanted else None
            return self._tensors(part, side, found)

        tensors: list[torch.Tensor] = self.pair.eager(use, inputs).result
        return tensors

    @staticmethod
    def _tensors(part: Part, side: Side, found: list[torch.Tensor] | None) -> list[torch.Tensor]:
        by_part = {Part.INPUTS: side.inputs.tensors, Part.GRADIENTS: found}
        return _numbers(by_part.get(part, side.result))


def _numbers(value: object) -> list[torch.Tensor]:
    """Its tensors, and its plain numbers as tensors. One that is there twice counts twice."""
    found = []
    for leaf in tree_leaves(value):
        is_a_number = isinstance(leaf, (int, float))
        found += [torch.tensor(leaf, device="cpu")] if is_a_number else tensors_in(leaf)
    return found


@contextmanager
def _time_limit() -> Iterator[None]:
    faulthandler.dump_traceback_later(_EAGER_SECONDS, exit=True, file=2)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()
