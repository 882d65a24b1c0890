"""A judgement as JSON, with nothing cut."""

from __future__ import annotations

import dataclasses
import json
from typing import Any

from compileci.protocol.coverage import reason_of
from compileci.render import outline
from compileci.triage.model import CellSummary, GraphChange, Judgement

FORMAT = 1


def as_json(judgement: Judgement) -> str:
    """Tests that simply passed are left out."""
    document = {
        "format": FORMAT,
        "conclusion": judgement.conclusion,
        "title": outline.title(judgement),
        "trunk": judgement.trunk,
        "commit": judgement.commit,
        "base_commit": judgement.base_commit,
        "narrowed_by": outline.selections(judgement),
        "carried": sum(len(cell.carried) for cell in judgement.cells),
        "tests": [
            {
                "cell": finding.cell,
                "nodeid": finding.nodeid,
                "verdict": finding.verdict.value,
                "cause": finding.cause,
                "evidence": finding.evidence,
                "functions": sorted({cause.subject for cause in finding.causes} - {""}),
                "places": sorted({cause.place for cause in finding.causes} - {""}),
                "fails_without_compiling": finding.eager,
                "blocks": judgement.blocks(finding.verdict) or finding.verdict.value == "not_run",
            }
            | ({"carried_from": finding.carried_from} if finding.carried_from else {})
            for finding in judgement.findings
        ],
        "problems": list(map(dataclasses.asdict, judgement.obstacles)),
        "cells": list(map(_cell, judgement.cells)),
        "graph_changes": list(map(_graph_change, judgement.graph_changes)),
        "rule_changes": judgement.loosened,
        "known_not_seen": [
            {"cell": cell, "cause": cause} for cell, cause in judgement.unused_known
        ],
    }
    return json.dumps(document, indent=1) + "\n"


def _graph_change(change: GraphChange) -> dict[str, Any]:
    found = dataclasses.asdict(change)
    found.update(found.pop("counts"))
    return found


def _cell(cell: CellSummary) -> dict[str, Any]:
    names = (field.name for field in dataclasses.fields(cell))
    left_out = [
        "headers",
        "reach",
        "costs",
        "carried",
        "renames",
        *([] if cell.repeated else ["repeated"]),
    ]
    counts = {name: getattr(cell, name) for name in names if name not in left_out}
    if cell.carried:
        counts |= {"carried": len(cell.carried), "carried_from": cell.carried}
    if shards := [each.carrying for each in cell.headers if each.carrying]:
        counts["carried_groups"] = sum(each.groups for each in shards)
        counts["not_carried"] = {}
        for reason, groups in (pair for each in shards for pair in each.not_carried.items()):
            counts["not_carried"].setdefault(reason, []).extend(groups)
    if reasons := [each.why_none_carried for each in cell.headers if each.why_none_carried]:
        counts["why_none_carried"] = reasons[0]
    if cell.reach:
        counts["functions"] = {
            name: found._asdict() | {"reason": reason_of(found)}
            for name, found in cell.reach.items()
        }
        counts["never_reached"] = [name for name, found in cell.reach.items() if not found.calls]
    if cell.costs:
        counts["compiled"] = {
            name: costs.work._asdict() | {"recompiles": costs.recompiles}
            for name, costs in cell.costs.items()
        }
    if cell.header and cell.header.unimportable:
        counts["unimportable"] = cell.header.unimportable
    details = (
        cell.header.model_dump(include={"build", "fallback", "machine"}) if cell.header else {}
    )
    return counts | details
