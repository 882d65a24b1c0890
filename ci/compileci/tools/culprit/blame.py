"""Find the layer of torch that a failure lies in, and the switches that make it go away."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from compileci.common import console
from compileci.common.errors import UsageError
from compileci.common.yamlfile import Document, Section, VersionRange, in_range
from compileci.pipeline.request import Request, ShardSpec
from compileci.pipeline.single_test import Attempt, FaultOnBase, run_single_test
from compileci.protocol.config import CompileConfig
from compileci.protocol.requests import Question
from compileci.running.stop import Stop
from compileci.tools.culprit.saved_results import SavedResult, SavedResults
from compileci.upstream import examining

#: Each layer with the backend that ends after it.
LAYERS = {"eager": None, **examining.LAYERS}
#: The parts of a layer that torch's own compiler bisector can turn off.
_SUBSYSTEMS = {
    "decompositions": ["decomposition"],
    "inductor": ["pre_grad_passes", "joint_graph_passes", "post_grad_passes", "lowerings"],
}
PASSES, FAILS = "passes", "fails"


class Switch(Section):
    """An entry of switches.yaml."""

    name: str
    how: str
    layers: list[str]
    torch: VersionRange = ""
    compile: dict[str, bool] = {}
    settings: dict[str, int | bool] = {}
    env: dict[str, str] = {}
    fuser: bool = True


class _Switches(Section):
    switches: list[Switch]


class BlameStep(BaseModel):
    """One run of the test. `result` is PASSES, FAILS with the same cause, or what else happened."""

    name: str
    how: str = ""
    result: str


class Blame(SavedResult):
    """The layer that a failure lies in, and the workarounds that were found."""

    cause: str
    #: The failure's line in the user's code, if it has one.
    place: str = ""
    #: What the base does, with `--against`.
    base: FaultOnBase | None = None
    build: dict[str, str]
    #: A key of what `_questions_by_layer` gives. None if the failure did not come again.
    layer: str | None
    layers: list[BlameStep]
    #: The first part of the layer without which the test passes.
    subsystem: str | None = None
    remark: str = ""
    switches: list[BlameStep] = []
    workarounds: list[BlameStep] = []


def switches() -> list[Switch]:
    """Read the entries of switches.yaml."""
    path = Path(__file__).with_name("switches.yaml")
    return Document.parse(path.name, path.read_bytes()).validate(_Switches).switches


def _questions_by_layer(config: CompileConfig) -> dict[str, Question | None]:
    """Return each layer with the question that stops after it. None runs the cell as it is."""
    steps: dict[str, Question | None] = {
        name: Question(compile={"backend": backend, "mode": None, "options": None})
        for name, backend in LAYERS.items()
    }
    eager = {"eager": steps["eager"]}
    kind = config.traits
    if not kind.uses_dynamo:
        earlier = {name: Question(runners=list(each)) for name, each in kind.earlier_layers.items()}
        return eager | earlier | {kind.last_layer or kind.title: None}
    if config.backend not in LAYERS.values():
        plain = Question(compile={"mode": None, "options": None})
        steps = eager | {"dynamo": steps["dynamo"], f"backend {config.backend}": plain}
    if config.mode or config.backend_options:
        steps[_settings_layer(config)] = None
    return steps


def _settings_layer(config: CompileConfig) -> str:
    """Return the name of the layer that a config's mode or options add."""
    return f"{config.backend}'s {'mode' if config.mode else 'options'}"


def _layer_of_switches(layer: str | None, config: CompileConfig) -> str | None:
    """Return the layer of switches.yaml whose switches may help in this one."""
    if layer is None or layer in LAYERS:
        return layer
    if not config.traits.uses_dynamo:
        return next(iter(config.traits.earlier_layers), layer)
    return "inductor" if config.backend == "inductor" else "dynamo"


@dataclass
class Blamer:
    """Blames one failure, by running its test again and again, each time in a new process."""

    request: Request
    spec: ShardSpec
    stop: Stop

    def run(self) -> Blame:
        """Find the layer and the workarounds. Raises UsageError if the test passes."""
        first = run_single_test(self.request, self.spec, self.stop).raise_for_problem()
        if first.passed or first.build is None:
            raise UsageError(f"the test passes on {first.build}, so there is nothing to blame")
        self._cause = first.causes[0]
        if first.base:
            console.say(str(first.base))
        console.say(f"as it is: {self._cause.text}")
        layers = list(self._try_layers())
        layer = layers[-1].name if layers[-1].result == FAILS else None
        blame = Blame(
            cause=self._cause.text, build=first.build.packages, layer=layer, layers=layers
        )
        blame.base, blame.place = first.base, self._cause.place
        if layer is None:
            blame.remark = "the failure did not come again, so the test may be flaky"
        elif any(step.result != PASSES for step in layers[:-1]):
            blame.remark = "an earlier layer fails in another way, and may hide this failure"
        else:
            self._find_subsystem(blame, layer)
        similar = _layer_of_switches(layer, self.spec.cell.config)
        blame.switches = [
            self._try(
                s.name,
                s.how,
                Question(compile=s.compile, settings=s.settings, fuser=s.fuser),
                s.env,
            )
            for s in switches()
            if similar in s.layers and in_range(first.build.torch, s.torch)
        ]
        blame.switches += self._try_without_each_setting(layer) if layer else []
        blame.workarounds = [step for step in blame.switches if step.result == PASSES]
        SavedResults(self.request, self.spec.cell).write("blame", blame)
        return blame

    def _try_layers(self) -> Iterator[BlameStep]:
        """Run the test from plain eager upwards, until the failure shows."""
        for name, question in _questions_by_layer(self.spec.cell.config).items():
            yield (step := self._try(name, "", question, {}))
            if step.result == FAILS:
                return

    def _try_without_each_setting(self, layer: str) -> Iterator[BlameStep]:
        """Run the test without each of the settings that the cell's name does not spell out."""
        config = self.spec.cell.config
        options = config.options_of_backend if layer == _settings_layer(config) else {}
        others = {
            f"without {key}": config.with_backend_options(
                {other: value for other, value in options.items() if other != key}
            )
            for key in options
        }
        if config.mode and layer == _settings_layer(config):
            others[f"without mode {config.mode}"] = dataclasses.replace(config, mode="")
        if config.autocast:
            others["without autocast"] = dataclasses.replace(config, autocast="")
        for name, other in others.items():
            cell = dataclasses.replace(self.spec.cell, config=other)
            spec = dataclasses.replace(self.spec, cell=cell)
            yield self._try(name, "leave it out", None, {}, spec)

    def _find_subsystem(self, blame: Blame, layer: str) -> None:
        """Ask torch's compiler bisector for the first part of a layer that the failure needs."""
        if layer not in _SUBSYSTEMS:
            return
        env = {"TORCH_BISECT_BACKEND": str(LAYERS[layer])}
        if self._try("under torch's compiler bisector", "", None, env).result != FAILS:
            blame.remark = (
                "torch's compiler bisector cannot narrow it down: it bypasses the graph caches, "
                "and the failure goes away under it"
            )
            return
        for name in _SUBSYSTEMS[layer]:
            without = env | {"TORCH_BISECT_SUBSYSTEM": name, "TORCH_BISECT_MAX": "-1"}
            if self._try(f"without {name}", "", None, without).result == PASSES:
                blame.subsystem = name
                return

    def _try(
        self,
        name: str,
        how: str,
        question: Question | None,
        env: dict[str, str],
        spec: ShardSpec | None = None,
    ) -> BlameStep:
        request = dataclasses.replace(self.request, against=None)  # the base has been asked
        found: Attempt = run_single_test(
            request, spec or self.spec, self.stop, question=question, env=env
        )
        result = (
            FAILS if found.has_cause(self._cause.text) else PASSES if found.passed else str(found)
        )
        console.say(f"{name}: {result}")
        return BlameStep(name=name, how=how, result=result)
