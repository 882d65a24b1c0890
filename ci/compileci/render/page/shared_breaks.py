"""Find the graph breaks of each test, also those that it meets in a graph that it reuses."""

from __future__ import annotations

from collections import defaultdict

from compileci.protocol.groups import group_of
from compileci.results.cell_run import CellRun
from compileci.results.compile_counts import Break, Graphs
from compileci.results.subjects import breaks_of


def breaks_by_test(cell: CellRun) -> dict[str, list[Break]]:
    """Return the graph breaks of each test that has any.

    The cases of a test group share what they compile, and only the first sees a break. So a case
    has its group's breaks in a subject, unless it has shown its own there or a whole graph.
    """
    found = {test: [*own] for test, result in cell.results.items() if (own := breaks_of(result))}
    of_groups: dict[str, dict[Break, None]] = defaultdict(dict)
    for test, breaks in found.items():
        lasting = (each for each in breaks if not each.warms_up)
        of_groups[group_of(test, cell.groups)] |= dict.fromkeys(lasting)
    for test, result in cell.results.items():
        if result.graphs and (shared := of_groups.get(group_of(test, cell.groups))):
            reused = _subjects_not_traced(result.graphs)
            if inherited := [each for each in shared if each.subject in reused]:
                found[test] = [*found.get(test, ()), *inherited]
    return found


def _subjects_not_traced(graphs: Graphs) -> set[str]:
    """Return the subjects for which a test has recorded neither breaks nor only whole graphs."""
    whole = {name for name, _, is_whole in graphs.signatures if is_whole}
    whole -= {name for name, _, is_whole in graphs.signatures if not is_whole}
    broken = {each.subject for each in graphs.breaks}
    checked = {name for name, _, _ in graphs.homes}  # `compile_check` always compiles afresh
    return {name for name, _ in graphs.subjects} - whole - broken - checked
