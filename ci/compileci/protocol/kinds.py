"""Declare the kinds of config, such as `compile` and `export`, and what each can do."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class ConfigKind:
    """A family of configs, such as `compile` or `export`.

    All that differs between kinds is a field here or a method of a runner. No other code tests a
    kind's name.
    """

    #: The name that users know the kind by, and what session lists add to that.
    title: str
    detail: str = ""
    #: The runners as `module:Class`, below `harness/runners`. All must agree with eager.
    runners: tuple[str, ...]
    #: The torch versions that have this kind, and why no other does.
    requires: str = ""
    why: str = ""
    #: The dotted name of a function of torch that the kind needs, and that some builds lack.
    entry_point: str = ""
    #: A word for the marker `compileci_needs` that the kind shares with others.
    family: str = ""
    #: Whether dynamo traces the function as it runs. Only then are there graph breaks and
    #: recompiles, and only then does the compiled function change Python objects as eager does.
    uses_dynamo: bool = False
    #: Whether a method other than a module's `forward` can be compiled.
    takes_methods: bool = True
    #: Whether calls are made without gradients.
    is_for_inference: bool = False
    #: Whether `eval()` is called on the modules among a call's arguments, for both sides.
    uses_eval_mode: bool = False
    #: Whether the kind needs a C++ compiler.
    builds_binaries: bool = False
    #: The kind that the self-test tries in place of this one, if each call takes seconds to
    #: compile.
    quicker_kind: str = ""
    #: Whether a call that is like an earlier one costs too much to be compiled again.
    is_slow_for_repeats: bool = False
    #: What a cell installs for the kind, beside the build.
    packages: tuple[str, ...] = ()
    #: Whether the kind has cells on devices other than the CPU.
    runs_on_a_gpu: bool = True
    #: By axis, the only values that the kind takes. The first is its default, and is in no name.
    choices: dict[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)
    #: By a cell's `shapes`, what the support table says of the sizes that it does not speak for.
    size_limits: dict[str, str] = dataclasses.field(default_factory=dict)
    #: The errors by which its runner puts the compiler's into fewer words. Their message quotes the
    #: original, or has a line `Caused by: ` that does. A stack may follow `from user code:`.
    own_errors: tuple[str, ...] = ()
    #: `compileci blame` finds the first layer at which a call fails. This names the last layer,
    #: which is the kind as a whole. By default that is the title.
    last_layer: str = ""
    #: The layers before it, each with the runners that stop there. A kind may have none.
    earlier_layers: dict[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)


_EXPORTED, _DYNAMIC, _DECOMPOSED = (
    f"export:{runner}"
    for runner in ("ExportRunner", "DynamicExportRunner", "DecomposedExportRunner")
)

#: To add a kind, write its runner in `harness/runners`, and give it an entry here.
KINDS = {
    "compile": ConfigKind(
        title="torch.compile",
        runners=("compile:CompileRunner",),
        uses_dynamo=True,
    ),
    "script": ConfigKind(
        title="torch.jit.script",
        runners=("torchscript:JitScriptRunner",),
        requires="<2.16",
        why="torch 2.16 has removed torch.jit.script",
        family="torchscript",
        takes_methods=False,
        own_errors=("TorchScriptError",),
        last_layer="TorchScript",
    ),
    "trace": ConfigKind(
        title="torch.jit.trace",
        runners=("torchscript:JitTraceRunner",),
        requires="<2.16",
        why="torch 2.16 has removed torch.jit.trace",
        family="torchscript",
        own_errors=("TorchScriptError",),
        last_layer="TorchScript",
    ),
    "export": ConfigKind(
        title="torch.export",
        detail="static and dynamic shapes",
        runners=(_EXPORTED, _DYNAMIC, _DECOMPOSED),
        size_limits={"": "a program that works may refuse other sizes than those in the tests"},
        earlier_layers={"export": (_EXPORTED, _DYNAMIC)},
        last_layer="run_decompositions",
    ),
    "aoti": ConfigKind(
        title="AOTInductor",
        detail="static shapes",
        runners=("export:AotiRunner",),
        entry_point="torch._inductor.aoti_compile_and_package",
        is_for_inference=True,
        builds_binaries=True,
        quicker_kind="export",
        is_slow_for_repeats=True,
        earlier_layers={"export": (_EXPORTED,), "run_decompositions": (_DECOMPOSED,)},
    ),
    "onnx": ConfigKind(
        title="ONNX",
        runners=("onnx:OnnxRunner",),
        size_limits={"dynamic": "an axis stays static if it has the size 1 in the tests"},
        is_for_inference=True,
        uses_eval_mode=True,
        is_slow_for_repeats=True,
        packages=("onnxruntime", "onnxscript"),
        runs_on_a_gpu=False,
        choices={"shapes": ("static", "dynamic")},
        own_errors=("DoesNotExport", "NoKernel", "FailsInRuntime"),
        earlier_layers={"export": (_EXPORTED,)},
    ),
}
OWN_ERRORS = frozenset(name for kind in KINDS.values() for name in kind.own_errors)
DYNAMO_KINDS = tuple(name for name, kind in KINDS.items() if kind.uses_dynamo)
