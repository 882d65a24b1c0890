"""Run a command, and turn the error that ends it into a message and an exit code."""

from __future__ import annotations

import argparse
import importlib
import sys
import traceback
from collections.abc import Sequence

import compileci
from compileci.cli.invocation import Invocation
from compileci.common import console, files
from compileci.common.errors import CompileCIError, Exit
from compileci.protocol import masking

#: Each command's help. Its module here has `configure(parser)` and `execute(arguments)`.
COMMANDS = {
    "init": "set up a repository: matrix.yaml, noxfile.py, workflows and a suite",
    "list": "list the cells of the matrix",
    "run": "run cells, write their reports and print the verdicts",
    "diff": "show what your edits have done to eager results, graph breaks and recompiles",
    "plan": "pin the cells, builds and shards of a run, and print the commands that run them",
    "split": "split tests into shards by their timings",
    "report": "merge the reports of a run, and give each failure a verdict",
    "comment": "write the pull request's comment, or the nightly's issue, on GitHub",
    "actions": "run a step of the GitHub workflow",
    "record": "add a run of trunk to the history",
    "trend": "show failing tests build after build",
    "support": "print a table of the functions that work compiled or exported, or a badge",
    "accept": "turn a run's failures into known-failure entries",
    "graphs": "print a test's captured graphs, and each graph break with its source line",
    "bisect": "find the build of torch that broke a test, or fixed it",
    "blame": "find the layer of torch that a failure lies in, and workarounds",
    "repro": "write a standalone script for a failure, and draft the upstream issue",
    "speed": "time the tests' calls, eager against compiled",
    "hunt": "vary the tests' calls, to find the faults that they do not reach",
    "keep": "turn a hunt's finding into a test",
    "fleet": "run many libraries' tests on two builds of torch, and list the regressions",
    "clean": "show the caches, and free them",
    "schema": "print the JSON Schema of matrix.yaml",
}
_TAKE_PYTEST_ARGS = ("run", "diff", "speed", "hunt")
_WRONG_PATH = (
    FileNotFoundError,
    FileExistsError,
    IsADirectoryError,
    NotADirectoryError,
    PermissionError,
)


def parser_for(chosen: Sequence[str]) -> argparse.ArgumentParser:
    """Build the parser with the options of the chosen commands. The others are not imported."""
    parser = argparse.ArgumentParser(
        prog="compileci",
        description="Does a PyTorch library work under torch.compile? If not, whose fault is it?",
        epilog="Exit codes: 0 nothing blocks, 1 a failure blocks, 2 wrong usage, 3 incomplete.",
    )
    parser.add_argument("--version", action="version", version=f"compileci {compileci.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, purpose in COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        if name in chosen:
            module = importlib.import_module(f"compileci.cli.{name}")
            module.configure(command)
            command.set_defaults(execute=module.execute)
    return parser


def main(argv: Sequence[str] | None = None, invocation: Invocation | None = None) -> int:
    """Run a command and return its exit code."""
    masking.learn_environment()
    console.already_said.clear()
    words = list(sys.argv[1:] if argv is None else argv)
    separator = words.index("--") if "--" in words and words[0] in _TAKE_PYTEST_ARGS else len(words)
    try:
        arguments = parser_for(words[:1]).parse_args(words[:separator])
        arguments.pytest_args = words[separator + 1 :]
        arguments.invocation = invocation or Invocation()
        return int(arguments.execute(arguments))
    except CompileCIError as error:
        console.say(f"error: {error}\n{getattr(error, 'log', '')}".rstrip())
        return error.exit_code
    except OSError as error:
        console.say(f"error: {files.describe_error(error)}")
        return Exit.USAGE if isinstance(error, _WRONG_PATH) else Exit.INCOMPLETE
    except KeyboardInterrupt:
        console.say("cancelled")
        return Exit.INCOMPLETE
    except Exception:  # Python's own exit code, 1, would claim that a test failed
        console.say(
            f"{traceback.format_exc()}error: compileci itself failed, so nothing was judged"
        )
        return Exit.INCOMPLETE
