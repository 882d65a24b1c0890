"""Render a judgement as JSON, with nothing cut."""

from __future__ import annotations

import dataclasses
import json
from typing import Any

from compileci.protocol.coverage import why_not_compared
from compileci.render import outline
from compileci.results.header import list_unimported
from compileci.triage.model import CellSummary, GraphChange, Judgement

FORMAT = 1


def as_json(judgement: Judgement) -> str:
    """Return a judgement as a JSON document. Tests that simply passed are left out."""
    document = {
        "format": FORMAT,
        "conclusion": judgement.conclusion,
        "title": outline.title(judgement),
        "trunk": judgement.trunk,
        "commit": judgement.commit,
        "base_commit": judgement.base_commit,
        "narrowed_by": outline.selections(judgement),
        "carried": sum(len(cell.carried) for cell in judgement.cells),
        "left_out": outline.count_left_out(judgement),
        "not_reached": outline.not_reached(judgement),
        "tests": [
            {
                "cell": finding.cell,
                "nodeid": finding.nodeid,
                "verdict": finding.verdict.value,
                "cause": finding.cause,
                "evidence": finding.evidence,
                "functions": sorted({cause.subject for cause in finding.causes} - {""}),
                "places": sorted({cause.place for cause in finding.causes} - {""}),
                "changed_lines": sorted(set().union(*finding.changed_lines.values())),
                "fails_without_compiling": finding.eager,
                "blocks": judgement.blocks(finding.verdict) or finding.verdict.value == "not_run",
            }
            | ({"carried_from": finding.carried_from} if finding.carried_from else {})
            for finding in judgement.findings
        ],
        "problems": list(map(dataclasses.asdict, judgement.obstacles)),
        "cells": list(map(_cell_to_dict, judgement.cells)),
        "graph_changes": list(map(_graph_change_to_dict, judgement.graph_changes)),
        "graph_breaks": [
            {"cause": b.cause.text, "place": b.cause.place, "functions": b.subjects}
            for b in judgement.graph_breaks
        ],
        "rewrites": [each.model_dump(mode="json") for each in judgement.rewrites],
        "rule_changes": judgement.loosened,
        "known_not_seen": [
            {"cell": cell, "cause": cause} for cell, cause in judgement.unused_known
        ],
    }
    return json.dumps(document, indent=1) + "\n"


def _graph_change_to_dict(change: GraphChange) -> dict[str, Any]:
    found = dataclasses.asdict(change)
    found.update(found.pop("counts"))
    return found


def _cell_to_dict(cell: CellSummary) -> dict[str, Any]:
    names = (field.name for field in dataclasses.fields(cell))
    left_out = [
        "headers",
        "reach",
        "costs",
        "carried",
        "renames",
        "left_out",
        "places",
        *([] if cell.repeated else ["repeated"]),
    ]
    values = {name: getattr(cell, name) for name in names if name not in left_out}
    if cell.carried:
        values |= {"carried": len(cell.carried), "carried_from": cell.carried}
    if shards := [each.carrying for each in cell.headers if each.carrying]:
        values["carried_groups"] = sum(each.groups for each in shards)
        values["not_carried"] = {}
        for reason, groups in (pair for each in shards for pair in each.not_carried.items()):
            values["not_carried"].setdefault(reason, []).extend(groups)
    if reasons := [each.why_none_carried for each in cell.headers if each.why_none_carried]:
        values["why_none_carried"] = reasons[0]
    if cell.reach:
        values["functions"] = {
            name: found._asdict() | {"reason": why_not_compared(found)}
            for name, found in cell.reach.items()
        }
        values["never_reached"] = [name for name, found in cell.reach.items() if not found.calls]
    if cell.costs:
        values["compiled"] = {
            name: costs.work._asdict() | {"recompiles": costs.recompiles}
            for name, costs in cell.costs.items()
        }
    if unimported := list_unimported(cell.headers):
        values["unimported"] = unimported
    if cell.header and cell.header.unimportable:
        values["unimportable"] = cell.header.unimportable
    details = (
        cell.header.model_dump(include={"build", "fallback", "machine"}) if cell.header else {}
    )
    return values | details
