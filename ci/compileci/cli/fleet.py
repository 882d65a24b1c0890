"""`compileci fleet`: run many libraries' tests on two builds of torch, and list the changes."""

from __future__ import annotations

import argparse
from pathlib import Path

from compileci.cli import options, output
from compileci.common import console, files
from compileci.common.errors import Exit, UsageError, suggest_spelling
from compileci.pipeline import output_folder, planning
from compileci.protocol import masking
from compileci.render import fleet as fleet_text
from compileci.results.fleets import Fleet, ProjectResult, Settings
from compileci.tools.fleet import folding, listing, running
from compileci.tools.fleet.listing import Member


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It runs the projects' own code. A second run goes on where the first stopped."
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="the list of projects, such as fleet.yaml")
    builds = "a version, nightly, a nightly's date, or a wheel's path or URL"
    add("--old", required=True, metavar="TORCH", help=builds)
    add("--new", required=True, metavar="TORCH", help="the build to judge, given like --old")
    add(
        "--cell",
        default="compile-inductor-dynamic",
        metavar="CELL",
        help="how to compile; default: %(default)s",
    )
    add("--only", action="append", metavar="NAME", help="run only this project; may be repeated")
    add("--shard", type=options.shard, metavar="I/N", help="run only the I-th of N parts")
    text = "compile for about this long in all; every test still runs in eager"
    add("--minutes", type=options.minutes, metavar="M", help=text)
    options.add_workers(parser)
    add("--fold", action="store_true", help="run nothing, and fold the results that are in --out")
    add(
        "--out",
        type=Path,
        default=Path("compileci-fleet"),
        metavar="DIR",
        help="for the results; default: %(default)s",
    )
    options.add_json(parser)


def execute(arguments: argparse.Namespace) -> Exit:
    out, members = arguments.out, listing.read_members(arguments.file)
    listing.check_cell(members, arguments.cell)
    for option, torch in [("--old", arguments.old), ("--new", arguments.new)]:
        planning.parse_build(torch, option)
    if out.is_file():
        raise UsageError(f"--out: {out} is a file, and not a folder")
    old, new = masking.mask(arguments.old), masking.mask(arguments.new)
    settings = Settings(old=old, new=new, cell=arguments.cell)
    members = _choose(members, arguments)
    output_folder.create(out)
    if arguments.fold:
        results = [folding.read_result(each, settings, out) for each in members]
    else:
        results = _run_all(members, settings, arguments)
    fleet = folding.fold(results, settings, out)
    fleet.shard = "{}/{}".format(*arguments.shard) if arguments.shard else None
    _write(fleet, out)
    if arguments.json:
        output.emit(fleet.model_dump_json(indent=1) + "\n")
    else:
        output.emit_lines(fleet_text.terminal_lines(fleet, str(out)))
    if fleet.regressions:
        return Exit.BLOCKED
    return Exit.INCOMPLETE if fleet.broken else Exit.OK


def _choose(members: list[Member], arguments: argparse.Namespace) -> list[Member]:
    names = [each.name for each in members]
    if unknown := next((name for name in arguments.only or () if name not in names), None):
        hint = suggest_spelling(unknown, names)
        raise UsageError(f"--only: {arguments.file} has no project '{unknown}'. {hint}")
    if arguments.shard:
        members = folding.choose_shard(members, arguments.out, arguments.shard)
    return [each for each in members if each.name in (arguments.only or names)]


def _run_all(
    members: list[Member], settings: Settings, arguments: argparse.Namespace
) -> list[ProjectResult]:
    minutes = arguments.minutes
    shared = running.Options(
        settings=settings,
        builds=(arguments.old, arguments.new),
        out=arguments.out,
        minutes=None if minutes is None else minutes / max(2 * len(members), 1),
        workers=arguments.workers,
        resolver=arguments.invocation.resolver,
        stop=arguments.invocation.stop,
    )
    for member in members:
        ProjectResult.set_aside(arguments.out, member.name)
    results = []
    for number, member in enumerate(members, start=1):
        console.say(f"{member.name} ({number} of {len(members)})")
        with shared.stop.catching_signals(at_once=True):
            results.append(running.run_project(member, shared))
    return results


def _write(fleet: Fleet, out: Path) -> None:
    files.replace(out / "fleet.json", fleet.model_dump_json(indent=1).encode())
    files.replace(out / "summary.md", fleet_text.as_markdown(fleet).encode(errors="replace"))
    files.replace(out / "index.html", fleet_text.as_page(fleet).encode(errors="replace"))
    if not fleet.shard:
        folding.save_times(fleet, out)
