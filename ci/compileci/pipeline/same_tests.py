"""Whether the base has the change's tests, as far as that can be told without setting it up."""

from __future__ import annotations

from compileci.affected.change import Change, EverythingAffected
from compileci.affected.edits import differing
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
    edited = {file for file in change.files if file.endswith(".py")}
    if at_import.read & change.files or not edited <= inputs.execution.modules.keys():
        return False
    try:
        change.require_known_kinds((), [path.resolve() for path in project.known_paths])
        return all(_has_only_other_bodies(change, file, at_import) for file in edited)
    except EverythingAffected:
        return False


def _has_only_other_bodies(change: Change, file: str, at_import: Footprint) -> bool:
    before, after = change.before(file), change.after(file)
    statements = [[each.code for each in outline.statements] for outline in (before, after)]
    now = differing(after, before)
    # The statement of a test class leaves out its tests, and so their marks and parameters.
    has_tests = any(".test" in each.name for each in (*now, *differing(before, after)))
    is_run = any(each.key in at_import.code for each in now)
    return statements[0] == statements[1] and not (has_tests or is_run)
