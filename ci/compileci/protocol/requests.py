"""The questions that `graphs`, `blame` and their like ask about a test, and the answers."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Question:
    """A request to run a test differently, or to find something out about it."""

    #: Arguments that replace those of every torch.compile. A backend of None turns it off.
    compile: dict[str, Any] = field(default_factory=dict)
    #: Settings of torch to change, by their dotted name below `torch`.
    settings: dict[str, Any] = field(default_factory=dict)
    #: False turns TorchScript's fuser off.
    fuser: bool = True
    #: Whether to answer with `CapturedGraphs`.
    graphs: bool = False
    #: The seconds to spend on making a `Reproducer` small, or None for no script.
    reproduce: float | None = None
    #: The arguments, as a report shows them, of the failing call that it is for. By default the
    #: first that fails.
    arguments: list[str] = field(default_factory=list)
    #: Whether that script is to count the graphs of the test's last subject, though nothing fails.
    counts_graphs: bool = False
    #: The seconds that each run of that script may take.
    script_seconds: float = 0.0
    #: Whether to try, after a failure, if the build can compile anything.
    canary: bool = False
    #: The top of the user's checkout, and the build's Python without the project, for `reproduce`.
    checkout: str = ""
    build_python: str = ""
    #: Runners that replace the cell's own, named as in `ConfigKind.runners`.
    runners: list[str] = field(default_factory=list)
    #: Whether to write the saved calls to disk, and compile nothing.
    save_calls: bool = False
    #: The folder for saved calls, or for the data of a reproducer.
    folder: str = ""


@dataclass(frozen=True)
class BreakInSource:
    """A graph break, with the line that caused it."""

    reason: str
    where: str
    source: str


@dataclass(frozen=True)
class CapturedGraphs:
    """The text of each graph, and each graph break."""

    graphs: list[str] = field(default_factory=list)
    breaks: list[BreakInSource] = field(default_factory=list)


@dataclass(frozen=True)
class ScriptRun:
    """The way in which a script has ended."""

    failed: bool
    stderr: str


@dataclass(frozen=True, kw_only=True)
class Reproducer:
    """A failing check as a script, and what came of running it in a process of its own."""

    #: Why there is no script, if there is none.
    refused: str = ""
    script: str = ""
    #: The file that the script loads, if it has one.
    data: str = ""
    failed: bool = False
    stderr: str = ""
    #: The numbers of calls and of tensor elements, before and after reducing.
    calls: tuple[int, int] = (0, 0)
    elements: tuple[int, int] = (0, 0)
    #: The packages that the script took from the user's checkout.
    from_checkout: list[str] = field(default_factory=list)
    #: The checkout's folders that it needs on its import path.
    import_path: list[str] = field(default_factory=list)
    #: The script's run on the build alone, if it took any such packages and can run without them.
    without_checkout: ScriptRun | None = None


@dataclass(kw_only=True)
class Answer:
    """The harness's reply to a `Question`, with the parts that were asked for."""

    graphs: CapturedGraphs = field(default_factory=CapturedGraphs)
    reproducer: Reproducer | None = None
    #: The error of compiling a trivial function, in the form of an entry's `crash`.
    canary: dict[str, Any] | None = None
