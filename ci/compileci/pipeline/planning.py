"""Fixes each cell's build and shards before anything runs."""

from __future__ import annotations

import dataclasses
import time
from collections import Counter
from collections.abc import Iterable, Iterator

from compileci.builds import index
from compileci.builds.environments import THIS_PYTHON
from compileci.builds.resolve import BuildRequest
from compileci.common import console
from compileci.common.errors import IndexUnreachableError, SetupError, UsageError, suggest_spelling
from compileci.common.yamlfile import in_range
from compileci.matrix.cells import Cell
from compileci.matrix.load import DAYS, Matrix
from compileci.matrix.schema import TorchSpec, expand_torch_shorthand
from compileci.pipeline.request import Request, ShardSpec
from compileci.pipeline.workload import estimate_workload
from compileci.protocol import masking
from compileci.results import skipped_cells
from compileci.results.header import Fallback, public_versions
from compileci.results.plan import Build, OtherNight, Plan, PlannedCell


def make_shard_specs(request: Request, cells: list[Cell]) -> list[ShardSpec]:
    """Return the shards to run, each once, even if several cells fall back to the same one."""
    by_shard: dict[tuple[str, int], ShardSpec] = {}
    for cell in cells:
        specs = (
            _specs_from_plan(request, request.plan, cell)
            if request.plan
            else [_resolve_spec(request, cell)]
        )
        for spec in specs:
            if spec.fallback or (spec.cell.name, spec.shard) not in by_shard:
                by_shard[spec.cell.name, spec.shard] = spec
    _warn_of_fallbacks(list(by_shard.values()))
    return list(by_shard.values())


def current_day(matrix: Matrix, event: str, begins: int = 0) -> str | None:
    """Return today's weekday, or None unless the day decides what the event runs.

    A day starts `begins` seconds after 0:00 UTC.
    """
    if event != "schedule" or not matrix.varies_by_day:
        return None
    return DAYS[time.gmtime(time.time() - begins).tm_wday]


def make_plan(
    request: Request,
    event: str,
    cells: list[Cell],
    *,
    day: str | None = None,
    shards: int | None = None,
    may_skip: bool = True,
) -> Plan:
    """Resolve every build once, and pin the timings and shard counts.

    `shards` overrides the matrix's count. With `may_skip`, a scheduled cell is marked as a repeat
    if its last run can stand for it.
    """
    project = request.project
    commit = project.commit()
    arguments = project.matrix.pytest_args_for(event, day)
    may_skip = may_skip and event == "schedule" and not project.digest_changes()
    planned = []
    for shard_spec in make_shard_specs(request, cells):
        if event == "pull_request" and not (request.torch or request.pins or shard_spec.fallback):
            shard_spec = _use_trunks_nightly(request, shard_spec)  # noqa: PLW2901
        cell, build = shard_spec.cell, shard_spec.build
        if not isinstance(build, Build):
            raise build or UsageError("a plan needs builds that it can install")
        work = estimate_workload(request, cell, event, day)
        history = request.history if may_skip and not shard_spec.fallback else None
        last = history.last(cell.name, arguments) if history else None
        is_unchanged = last and skipped_cells.can_stand_for(last, commit, build)
        planned.append(
            PlannedCell(
                name=cell.name,
                build=build.with_urls(masking.with_placeholders),  # a plan gets published
                shards=shards or work.shards,
                timings=work.timings,
                fallback=shard_spec.fallback,
                seconds=work.seconds,
                repeats=last.started if last and is_unchanged else None,
            )
        )
    return Plan(
        event=event,
        commit=commit,
        base=request.against,
        cells=planned,
        day=day,
        other_nights=_list_other_nights(project.matrix, day) if day else [],
    )


def _list_other_nights(matrix: Matrix, today: str) -> list[OtherNight]:
    """Return the scheduled runs of the week that tonight's plan does not have."""

    def runs_on(day: str) -> list[tuple[str, tuple[str, ...]]]:
        arguments = tuple(matrix.pytest_args_for("schedule", day))
        return [(cell.name, arguments) for cell in matrix.cells_for(day)]

    week = dict.fromkeys(run for day in DAYS for run in runs_on(day))
    tonight = set(runs_on(today))
    return [OtherNight(name=run[0], arguments=list(run[1])) for run in week if run not in tonight]


def check_requirement(cell: Cell, build: Build) -> None:
    """Raise UsageError if the cell's config cannot run on this version of torch."""
    if not in_range(build.packages["torch"], cell.requires):
        raise UsageError(f"{cell.name} needs {cell.needed_torch}, so it cannot run on {build}")


def _use_trunks_nightly(request: Request, shard_spec: ShardSpec) -> ShardSpec:
    """Give a pull request's shard the last nightly that trunk has completed.

    The shard keeps its build if its label pins one, or if the index no longer lists trunk's.
    """
    spec = request.project.matrix.file.torch[shard_spec.cell.torch]
    if spec.channel != "nightly" or spec.version or spec.date or not request.history:
        return shard_spec
    runs = (run for run in request.history.runs(shard_spec.cell.name) if run.totals.complete)
    # What the matrix selects for an event is all that trunk runs then.
    builds = (r.build for r in runs if not r.is_narrowed or (r.header and r.header.run_plan))
    last = next((build for build in builds if build and build.source == "nightly"), None)
    if last is None:
        return shard_spec
    pins = public_versions(last.packages)
    spec = TorchSpec(channel="nightly", version=pins.pop("torch"))
    build = _resolve_build(dataclasses.replace(request, pins=pins), shard_spec.cell, spec)
    if isinstance(build, SetupError):
        console.say(f"{shard_spec.cell.name}: taking the newest nightly, not trunk's: {build}")
        return shard_spec
    return dataclasses.replace(shard_spec, build=build)


def _specs_from_plan(request: Request, plan: Plan, cell: Cell) -> Iterator[ShardSpec]:
    """Yield the requested shards of a cell, with the build and timings that the plan has pinned."""
    planned = plan.find(cell.name)
    if planned is None:
        hint = suggest_spelling(cell.name, [planned.name for planned in plan.cells])
        raise UsageError(f"the plan does not have {cell.name}. {hint}")
    if request.shard and request.shard[1] != planned.shards:
        shards, asked = console.count(planned.shards, "shard"), request.shard[1]
        raise UsageError(
            f"the plan gives {planned.name} {shards}, not {asked}. Use the commands that "
            f"`compileci plan` printed, or plan again with --shards {asked}."
        )
    cell = request.project.matrix.select([planned.name])[0]
    build = None if request.python else _for_this_machine(request, cell, planned.build)
    for shard in [request.shard[0]] if request.shard else range(1, planned.shards + 1):
        yield ShardSpec(
            cell=cell,
            build=build,
            fallback=planned.fallback,
            shard=shard,
            shards=planned.shards,
            timings=planned.timings,
        )


def _for_this_machine(request: Request, cell: Cell, planned: Build) -> Build | SetupError:
    """Return a plan's build or, if its wheels are for another platform, its versions for this."""
    build = planned.with_urls(masking.restore_secrets)
    urls = () if build.source == "wheel" else build.urls.values()
    if all(index.fits_this_machine(url, build.python) for url in urls):
        return build
    pins = public_versions(build.packages)
    spec = TorchSpec.model_validate({"channel": build.source, "version": pins.pop("torch")})
    device = request.project.matrix.file.devices[cell.device]
    return request.resolver.resolve(
        BuildRequest(spec, tuple(pins.items()), build.python, device.variant, device.type)
    )


def _resolve_spec(request: Request, cell: Cell) -> ShardSpec:
    """Resolve a cell's build without a plan.

    If the index is unreachable, the fallback's cell takes its place.
    """
    shard, shards = request.shard or (1, 1)
    if request.python:
        return ShardSpec(cell=cell, build=None, shard=shard, shards=shards)
    matrix = request.project.matrix
    spec = parse_torch_spec(matrix, request.torch or cell.torch)
    build, fallback = _resolve_build(request, cell, spec), None
    label = spec.fallback if isinstance(spec, TorchSpec) and request.fallback else None
    if (
        label
        and isinstance(build, IndexUnreachableError)
        and (twin := matrix.on_other_torch(cell, label))
    ):
        fallback = Fallback(cell=cell.name, reason=str(build))
        cell, build = twin, _resolve_build(request, twin, matrix.file.torch[label])
    return ShardSpec(cell=cell, build=build, fallback=fallback, shard=shard, shards=shards)


def parse_torch_spec(matrix: Matrix, text: str, option: str = "--torch") -> TorchSpec | str:
    """Parse a label, a version or a date into a TorchSpec.

    A wheel's path or URL is returned as it is.
    """
    return matrix.file.torch.get(text) or parse_build(text, option, matrix.file.torch)


def parse_build(text: str, option: str, labels: Iterable[str] = ()) -> TorchSpec | str:
    """Do as `parse_torch_spec` does, for a text that is none of these labels."""
    if text.partition("#")[0].partition("?")[0].endswith(".whl"):
        return text
    try:
        return TorchSpec.model_validate(expand_torch_shorthand(text))
    except ValueError:
        hint = suggest_spelling(text, labels) if labels else ""
        raise UsageError(
            f"{option}: '{text}' is no label, version, date or wheel. {hint}"
        ) from None


def _resolve_build(request: Request, cell: Cell, spec: TorchSpec | str) -> Build | SetupError:
    file = request.project.matrix.file
    companions = tuple((dict.fromkeys(file.packages) | request.pins).items())
    device, python = file.devices[cell.device], file.python or THIS_PYTHON
    wanted = BuildRequest(spec, companions, python, device.variant, device.type, not file.python)
    build = request.resolver.resolve(wanted)
    if isinstance(build, Build):
        check_requirement(cell, build)
    return build


def _warn_of_fallbacks(shard_specs: list[ShardSpec]) -> None:
    fallbacks = {spec.cell.name: spec.fallback for spec in shard_specs if spec.fallback}
    for reason, number in Counter(fallback.reason for fallback in fallbacks.values()).items():
        name, fallback = next(item for item in fallbacks.items() if item[1].reason == reason)
        more = f" (and {console.count(number - 1, 'more cell')} likewise)" if number > 1 else ""
        console.shout(
            f"FALLBACK: {reason}. {fallback.cell} is NOT tested; {name} runs in its place{more}. "
            "--no-fallback makes this an error."
        )
