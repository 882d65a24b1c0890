"""Reports made up in memory, in the form that the runner writes."""

import itertools
import json

from compileci.common import files
from compileci.protocol import sentences
from compileci.protocol.differences import (
    CallKind,
    Difference,
    DifferingCall,
    MismatchRecord,
    MismatchSize,
    TensorKind,
)
from compileci.protocol.encoding import to_json
from compileci.results import folding, migrations, reading, writing
from compileci.results.header import Header, InstalledBuild, Policy

CELL = "compile-inductor-dynamic"
_clock = itertools.count(1_700_000_000, 60)


def stage(outcome="passed", seconds=0.0, **more):
    return {"duration": seconds, "outcome": outcome, **more}


def passed(test, seconds=1.0, breaks=None, graphs=1):
    entry = {"nodeid": test, "outcome": "passed"}
    entry |= {"setup": stage(), "call": stage(seconds=seconds), "teardown": stage()}
    if breaks is not None:
        found = [{"reason": reason, "where": ""} for reason in breaks]
        stats = {"function": "resize_image", "graphs": graphs, "graph_breaks": found}
        entry["metadata"] = {"compileci": stats}
    return entry


def calling(entry, subject, *breaks, **counts):
    """Add calls of a subject to an entry. A break is an operator and a line."""
    counts = {"calls": 1} | (counts or {"compared": 1})
    metadata = entry.setdefault("metadata", {})
    metadata.setdefault("compileci_calls", {})[subject] = counts
    if "inside" not in counts:
        empty = {"function": subject, "graphs": 1, "graph_breaks": [], "subjects": {}}
        stats = metadata.setdefault("compileci", empty)
        stats["subjects"][subject] = 1
        stats["graph_breaks"] += [
            {
                "reason": f"Dynamic shape operator\nDeveloper debug context: {operator}",
                "where": f"/project/lib/ops.py:{line} in helper" if line else "",
                "subject": subject,
            }
            for operator, line in breaks
        ]
    return entry


def compared(entry, subject, *dtypes, breaks=()):
    """Add a compared call of a subject, with its dtypes."""
    stats = calling(entry, subject, *breaks)["metadata"]["compileci"]
    stats.setdefault("dtypes", {})[subject] = list(dtypes or ["float32"])
    return entry


def with_signature(entry, subject, signature):
    """Name the one call that `calling` has added."""
    stats = entry["metadata"]["compileci"]
    stats["signatures"] = {subject: {signature: not stats["graph_breaks"]}}
    return entry


def failed(test, message="ValueError: boom", path="/lib/ops.py", **more):
    crash = {"path": path, "lineno": 1, "message": message}
    return passed(test) | {"outcome": "failed", "call": stage("failed", 1.0, crash=crash, **more)}


def skipped(test):
    return {"nodeid": test, "outcome": "skipped", "setup": stage("skipped"), "teardown": stage()}


def died(test, how="SIGSEGV", frame=None):
    stack = f'Current thread 0x1:\n  File "/lib/ops.py", line 3 in {frame}\n' if frame else ""
    call = stage("failed", 300.0, death=how, longrepr=f"crash\n{stack}")
    return {"nodeid": test, "outcome": "failed", "call": call}


def differing(gap=200, *, dtype="uint8", arguments=(), number=2, wrong=9, flags=(), check="values"):
    """A call for `wrong`."""
    size = MismatchSize(gap=gap, span=255, integers=dtype == "uint8", wrong=wrong, elements=99)
    tensor = TensorKind(dtype=dtype, rank=3, layout="contiguous", requires_grad=False)
    kind = CallKind(tensors=(tensor,), flags=flags, grad_enabled=True)
    differences = (Difference(check, size=size),)
    return DifferingCall(differences=differences, kind=kind, number=number, arguments=arguments)


def wrong(test, gap=200, function="blend", calls=None, tally=None):
    record = MismatchRecord(function, tuple(calls or [differing(gap)]))
    entry = failed(test, f"spec.Mismatch: {sentences.describe_mismatch(record)}")
    entry["call"]["crash"]["mismatch"] = json.loads(to_json(record))
    return entry | {"metadata": {"compileci_tally": {function: tally}}} if tally else entry


def noted(entry, **keys):
    """Add keys to its error."""
    entry["call"]["crash"] |= json.loads(to_json(keys))
    return entry


def after(previous, entry, *, replay=False):
    """As it ran after another test of its process."""
    marks = {"compileci_after": previous} | ({"compileci_replay": True} if replay else {})
    return entry | {"metadata": entry.get("metadata", {}) | marks}


def policy_of(**keys):
    """A policy whose `settings` follow from its other keys."""
    return Policy(**migrations.migrate_policy(keys))


def ours(*entries, cell=CELL, torch="2.16.0", commit="head", planned=None, policy=None, **header):
    """A shard's report. Entries with the same id are attempts, oldest first."""
    results = writing.Entries()
    for entry in entries:
        results.attempts.setdefault(entry["nodeid"], []).append(entry)
    planned = planned or [list(results.attempts)]
    packages = {"torch": torch, "torchvision": "0.29.2"}
    defaults = {
        "axes": {"torch": "nightly"},
        "started": next(_clock),
        "state": "finished",
        "plan": files.digest(commit, torch, planned),
        "shards": len(planned),
        "options": ["--torch", torch],
        "build": InstalledBuild(packages=packages, python="3.11.7", torch_commit=f"git-{torch}"),
        "policy": policy_of(**({"cells": [cell]} | (policy or {}))),
    }
    made = Header(cell=cell, commit=commit, planned=planned, **(defaults | header))
    return writing.build_report(made, results, "/project", 10.0)


def plain(*entries, exitcode=None, **more):
    """A report of pytest-json-report alone."""
    failing = any(entry["outcome"] in ("failed", "error") for entry in entries)
    summary = {"total": len(entries), "collected": len(entries)}
    code = int(failing) if exitcode is None else exitcode
    return {"exitcode": code, "summary": summary, "tests": list(entries), **more}


def run(*documents, plan=None):
    reports = [reading.parse(f"plain/{n}.json", found) for n, found in enumerate(documents)]
    return folding.fold(reports, plan)


def trunk(*documents):
    """History, from reports given oldest first."""
    runs = [cell for document in reversed(documents) for cell in run(document).cells.values()]
    return lambda name: [cell for cell in runs if cell.name == name]


def verdicts(judgement):
    return {finding.nodeid: finding.verdict.value for finding in judgement.findings}
