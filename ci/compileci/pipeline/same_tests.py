"""Whether the base has the change's tests, as far as that can be told without setting it up."""

from __future__ import annotations

from compileci.affected.change import Change, EverythingAffected
from compileci.affected.edits import differing
from compileci.affected.outline import Function
from compileci.pipeline.dependencies import Inputs
from compileci.protocol.footprints import CHOOSING, COLLECTING, Footprint


def collects_alike(inputs: Inputs, base: str) -> bool:
    """True if only prose has changed, and the bodies of functions that collecting does not run."""
    project, used, at_import = inputs.request.project, inputs.execution.used, Footprint()
    for owner in used.keys() & {COLLECTING, CHOOSING}:
        at_import.add(used[owner])
    if project.checkout is None or COLLECTING not in used or at_import.doubt:
        return False
    change = Change(project.checkout, base, {}, {})
    try:
        change.require_known_kinds((), [path.resolve() for path in project.known_paths])
        for file in (name for name in change.files if name.endswith(".py")):
            before, after = change.before(file), change.after(file)
            is_alike = [each.code for each in before.statements] == [
                each.code for each in after.statements
            ]
            edited = [*differing(before, after), *differing(after, before)]
            if (
                not is_alike
                or file not in inputs.execution.modules
                or any(map(_is_seen_by_pytest, edited))
            ):
                return False
            if any(each.key in at_import.code for each in differing(after, before)):
                return False
    except EverythingAffected:
        return False
    return at_import.read.isdisjoint(change.files)


def _is_seen_by_pytest(function: Function) -> bool:
    """A test class's statement leaves out its tests, with their parameters."""
    return "." in function.name and function.node.name.startswith("test")
