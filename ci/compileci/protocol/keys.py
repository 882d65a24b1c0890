"""The records for carrying the backend's work over. docs/reference/running.md has the rules."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypedDict

#: How a test's chosen calls run: through the cell's backend, as the graphs that dynamo has
#: captured, or not compiled at all. A survey has only the eager pass. Only the first mode gives a
#: result by itself.
Mode = Literal["backend", "traced", "plain", "survey"]
#: The reasons why a group always needs the backend. Each keeps its wording, as history stores it.
OWN_OPERATOR = "the project's own operator"
OWN_BACKEND = "the project's own backend, pass or lowering"
OWN_COMPILE = "the test's own torch.compile"
OPAQUE_INPUT = "a tensor subclass, hook or mode"
FAILED = "a failure when compiled"


class TensorSketch(NamedTuple):
    """A short summary of a tensor that a graph has returned or written to."""

    #: A digest of the tensor's layout, and of all values that are no finite floats.
    form: str
    #: The tensor's floats, projected on some fixed directions, and how far rounding may move those.
    sums: list[float]
    leeway: float

    def agrees_with(self, other: TensorSketch) -> bool:
        """Return whether only rounding tells the two apart."""
        gaps = (abs(mine - theirs) for mine, theirs in zip(self.sums, other.sums, strict=True))
        return self.form == other.form and all(gap <= other.leeway for gap in gaps)


class Key(TypedDict):
    """Digests of all that decides what the backend does in one test."""

    #: The build's compiler, its settings and torch's global state.
    settings: str
    #: The graphs, in the order in which they were made and run.
    graphs: str
    #: The values that the graphs were given.
    inputs: str
    #: The test's code, and each call with its tolerance and eager's result.
    calls: str
    #: A digest of each graph that the backend was given.
    seen: list[str]
    #: The tensors that the graphs have made. They depend on the backend, so are no part of the key.
    results: list[TensorSketch]
    #: One of the reasons above, if the key cannot stand for the backend's work.
    barred: str
