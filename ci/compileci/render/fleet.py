"""Render a fleet's result: for a terminal, as a Markdown summary, and as a page."""

from __future__ import annotations

import html
from collections.abc import Iterator
from pathlib import PurePosixPath
from urllib.parse import quote

from compileci.common.console import count, duration, printable
from compileci.render.markup import block, shorten, span, spans, table
from compileci.results.fleets import Fleet, FleetFault, ProjectResult, Sighting

_KINDS = {
    "wrong": "wrong result",
    "error": "error",
    "eager": "fails in eager",
    "break": "graph break",
    "recompile": "recompile",
}
_UNCOMPARED = "Not comparable"
_COLUMNS = ("project", "commit", "result", "tests", "functions", "calls left out", "time")
#: The summary stays below the megabyte that a job's summary may have. The page has everything.
_MAX_IN_MARKDOWN, _MAX_SIGHTINGS, _LOG_LINES = 50, 8, 25
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 70rem; margin: auto; padding: 1rem }
code, pre { font-size: 0.875em; overflow-wrap: anywhere } pre { white-space: pre-wrap }
table { border-collapse: collapse; display: block; overflow-x: auto }
th, td { padding: 0.25rem 0.75rem; border-bottom: 1px solid #8886; text-align: left }
details { border-top: 1px solid #8886; padding: 0.5rem 0 } summary { cursor: pointer }
"""


def title(fleet: Fleet) -> str:
    """Return the answer in one line, with none of the projects' text."""
    if not fleet.projects:
        return f"Shard {fleet.shard} has no project"
    affected = {name for fault in fleet.regressions for name in fault.projects}
    compared = count(len(fleet.projects) - len(fleet.broken), "project")
    if fleet.regressions:
        found = count(len(fleet.regressions), "regression")
        parts = [f"❌ {found} in {len(affected)} of {count(len(fleet.projects), 'project')}"]
    else:
        parts = [f"{'⚠️ Incomplete: no' if fleet.broken else '✅ No'} regression in {compared}"]
    numbers = {
        "fixed": len(fleet.fixed),
        "broken": len(fleet.broken),
        "flaky": sum(len(each.flaky) for each in fleet.projects),
        "not comparable": len(_list_uncompared(fleet)),
    }
    parts += [f"{number:,} {words}" for words, number in numbers.items() if number]
    if left_out := sum(each.left_out for each in fleet.projects):
        parts.append(f"{count(left_out, 'call')} left out for lack of time")
    return ", ".join(parts) + (f" (shard {fleet.shard})" if fleet.shard else "")


def terminal_lines(fleet: Fleet, folder: str) -> Iterator[str]:
    for heading, faults in _sections(fleet):
        yield from [heading.upper()] if faults else []
        for fault in faults:
            yield f"  {_KINDS[fault.kind]} in {', '.join(fault.projects)}: {fault.cause}"
            yield from (f"    {_describe(each)}" for each in fault.sightings[:_MAX_SIGHTINGS])
            yield from (f"    {what}: {path}" for what, path in _list_files(fault))
            yield from [f"    no script: {remark}"] if (remark := _why_no_script(fault)) else []
    uncompared = _list_uncompared(fleet)
    yield from [_UNCOMPARED.upper(), *(f"  {each}" for each in uncompared)] if uncompared else []
    yield from ["BROKEN"] if _has_problems(fleet) else []
    for project in fleet.projects:
        for problem in project.problems:
            yield f"  {project.name}: {problem.message}"
            yield from (f"    | {shorten(line, 200)}" for line in problem.log.splitlines()[-8:])
    yield f"\n{folder} has summary.md, index.html and each project's reports.\n{title(fleet)}"


def as_markdown(fleet: Fleet) -> str:
    settings = fleet.settings
    builds = f"From torch {span(settings.old)} to {span(settings.new)}, in {span(settings.cell)}."
    parts = [f"## {title(fleet)}", builds]
    for heading, faults in _sections(fleet):
        parts += [f"### {heading}"] if faults else []
        parts += map(_fault_as_markdown, faults[:_MAX_IN_MARKDOWN])
        more = len(faults[_MAX_IN_MARKDOWN:])
        parts += [f"The page has {more:,} more."] if more else []
    if uncompared := _list_uncompared(fleet)[:_MAX_IN_MARKDOWN]:
        parts += [f"### {_UNCOMPARED}", "\n".join(f"- {span(each)}" for each in uncompared)]
    parts += ["### Broken"] if _has_problems(fleet) else []
    for project in [each for each in fleet.projects if each.problems][:_MAX_IN_MARKDOWN]:
        problem = project.problems[0]
        parts.append(f"{span(project.name)}: {spans([p.message for p in project.problems], 3)}")
        log = "\n".join(problem.log.splitlines()[-_LOG_LINES:])
        parts += [block(log, _LOG_LINES)] if log else []
    rows = (
        [*(span(each, in_table=True) for each in row[:2]), *row[2:]]
        for row in map(_describe_project, fleet.projects)
    )
    return "\n\n".join([*parts, "### Projects", table(_COLUMNS, rows, 3)]) + "\n"


def _fault_as_markdown(fault: FleetFault) -> str:
    lines = [f"**{_KINDS[fault.kind]}** in {spans(fault.projects, 10)}: {span(fault.cause)}"]
    lines += [f"- {span(_describe(each))}" for each in fault.sightings[:_MAX_SIGHTINGS]]
    lines += [f"- {what}: {span(_relative(fault, path))}" for what, path in _list_files(fault)]
    lines += [f"- no script: {span(remark)}"] if (remark := _why_no_script(fault)) else []
    return "\n".join(lines)


def as_page(fleet: Fleet) -> str:
    """Return one HTML file, which runs no script and fetches nothing."""
    settings = fleet.settings
    body = [
        f"<h1>{title(fleet)}</h1>",
        f"<p>From torch {_code(settings.old)} to {_code(settings.new)}, in {_code(settings.cell)}.",
    ]
    for heading, faults in _sections(fleet):
        body += [f"<h2>{heading}</h2>", *map(_fault_as_html, faults)] if faults else []
    if uncompared := _list_uncompared(fleet):
        body += [f"<h2>{_UNCOMPARED}</h2><ul>", *(f"<li>{_text(e)}" for e in uncompared), "</ul>"]
    body += ["<h2>Broken</h2>"] if _has_problems(fleet) else []
    body += [
        f"<details open><summary>{_code(project.name)}: {_text(problem.message)}</summary>"
        f"<pre>{_text(problem.log)}</pre></details>"
        for project in fleet.projects
        for problem in project.problems
    ]
    rows = [[*_describe_project(each), " → ".join(each.builds)] for each in fleet.projects]
    body += ["<h2>Projects</h2><table><tr>", *(f"<th>{each}" for each in (*_COLUMNS, "builds"))]
    body += ["<tr>" + "".join(f"<td>{_text(each)}" for each in row) for row in rows]
    head = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        """<meta http-equiv="Content-Security-Policy" """
        """content="default-src 'none'; style-src 'unsafe-inline'">""",
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        '<meta name="color-scheme" content="light dark">',
        f"<title>compileci fleet: {title(fleet)}</title><style>{_STYLE}</style>",
    ]
    return "\n".join([*head, *body, "</table></html>\n"])


def _fault_as_html(fault: FleetFault) -> str:
    links = (
        f'<a href="{quote(_relative(fault, path))}">{what}</a>' for what, path in _list_files(fault)
    )
    sightings = (f"<li>{_code(_describe(each))}" for each in fault.sightings)
    remark = f"No script: {_text(text)}" if (text := _why_no_script(fault)) else ""
    return (
        f"<details><summary><b>{_KINDS[fault.kind]}</b> in {_text(', '.join(fault.projects))}: "
        f"{_code(fault.cause)}</summary><p>{' · '.join(links)} {remark}</p>"
        f"<ul>{''.join(sightings)}</ul><pre>{_text(fault.sightings[0].detail)}</pre></details>"
    )


def _sections(fleet: Fleet) -> list[tuple[str, list[FleetFault]]]:
    flaky = [
        FleetFault(cause=each.cause, kind=each.kind, projects=[each.project], sightings=[each])
        for project in fleet.projects
        for each in project.flaky
    ]
    return [
        ("Regressions", fleet.regressions),
        ("Fixed", fleet.fixed),
        ("Flaky: these did not show again", flaky),
    ]


def _has_problems(fleet: Fleet) -> bool:
    return any(each.problems for each in fleet.projects)


def _list_uncompared(fleet: Fleet) -> list[str]:
    return [f"{each.name}: {words}" for each in fleet.projects for words in each.uncompared]


def _describe(sighting: Sighting) -> str:
    where = " at ".join(filter(None, [sighting.function, sighting.place]))
    more = f" and {sighting.test_count - 1:,} more" if sighting.test_count > 1 else ""
    return f"{sighting.project}: {f'{where}, ' * bool(where)}in {''.join(sighting.tests[:1])}{more}"


def _list_files(fault: FleetFault) -> list[tuple[str, str]]:
    script = "script, with torch alone" if fault.needs_only_torch else "script"
    return [(what, path) for what, path in [(script, fault.script), ("draft", fault.draft)] if path]


def _why_no_script(fault: FleetFault) -> str:
    return "" if fault.script else next(filter(None, (s.remark for s in fault.sightings)), "")


def _relative(fault: FleetFault, path: str) -> str:
    """Return a file's path from the folder of results."""
    return f"projects/{fault.sightings[0].project}/{PurePosixPath(path).name}"


def _describe_project(project: ProjectResult) -> list[str]:
    words = ["regressed"] * bool(project.regressions) + ["broken"] * project.is_broken
    numbers = (f"{each:,}" for each in (project.tests, project.functions, project.left_out))
    result = ", ".join(words) or "no regression"
    return [project.name, project.commit[:12], result, *numbers, duration(project.seconds)]


def _text(text: str) -> str:
    return html.escape(printable(text))


def _code(text: str) -> str:
    return f"<code>{_text(text)}</code>"
