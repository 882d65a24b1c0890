"""Give each of a hunt's findings a draft for PyTorch, and merge those that are one fault."""

from __future__ import annotations

import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from compileci.common import console, files
from compileci.results.hunts import Hunt, HuntFinding
from compileci.tools.hunt.findings import Confirmed
from compileci.upstream import examining
from compileci.upstream.drafting import Draft

#: The folder, below that of the scripts, for those that one with torch alone has replaced.
WITH_LIBRARY = "with_library"


def draft_and_merge(record: Hunt, confirmed: list[Confirmed], out: Path, workers: int) -> None:
    """Replace these findings in the record with drafted ones, each fault once."""
    if not confirmed:
        return
    console.say(f"  drafting issues for {console.count(len(confirmed), 'finding')}")
    with ThreadPoolExecutor(workers) as pool:
        drafted = list(pool.map(lambda each: _draft(each, out), confirmed))
    by_fault: dict[object, HuntFinding] = {}
    for number, (finding, fingerprint) in enumerate(drafted):
        first = by_fault.setdefault(fingerprint or number, finding)
        if first is not finding:
            first.also.extend([finding.model_copy(update={"also": []}), *finding.also])
    own = [each.finding for each in confirmed]
    record.findings = [*(each for each in record.findings if each not in own), *by_fault.values()]


def _draft(confirmed: Confirmed, out: Path) -> tuple[HuntFinding, str]:
    """Write a finding's draft beside its script. Return the finding, and its fingerprint."""
    finding, cause, script, bench = confirmed
    path = out / Path(finding.script or finding.as_test).name
    found = examining.examine(bench, script, cause) if script else None
    if found and found.torch_alone:
        found.with_library.copy_to(out / WITH_LIBRARY / path.name)
    draft = Draft(
        cause=cause,
        config=bench.config.name,
        examination=found,
        script=found.script.copy_to(path) if found else None,
        command=f"compileci keep {shlex.quote(finding.as_test)}",
        is_from_a_fuzzer=True,
        sections={"Where it was found": f"{finding.function}, with {finding.variation}"},
        versions="" if found else bench.collect_env(),
    )
    files.replace(path.with_suffix(".md"), draft.write().encode())
    is_alone = bool(found and found.script.needs_only_torch)
    update = {
        "draft": str(path.with_suffix(".md")),
        "backend": found.backend if found else "",
        "needs_only_torch": is_alone,
        "operators": found.graph.operators if found and found.torch_alone else [],
        "import_path": [] if is_alone else finding.import_path,
    }
    return finding.model_copy(update=update), found.fingerprint(cause) if found else ""
