"""Installs a cell's environment, and works out how pytest is started for each of its suites."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from compileci.builds import environments
from compileci.builds.environments import Environment
from compileci.common.errors import SetupError, UsageError
from compileci.matrix.cells import Cell
from compileci.pipeline import planning
from compileci.pipeline.request import Request, ShardSpec
from compileci.pipeline.targets import Targets, harness_options, matrix_variables
from compileci.project.project import LocatedSuite
from compileci.protocol.encoding import to_json
from compileci.running import machine
from compileci.running.pytest_process import PytestTarget
from compileci.running.workspace import Workspace, open_workspace


def install(
    request: Request,
    spec: ShardSpec,
    resources: ExitStack,
    on_environment: Callable[[Environment, str | None], None] = lambda _environment, _compiler: (
        None
    ),
) -> Workspace:
    """Install a shard's build and the project, and return the workspace.

    The workspace lasts as long as `resources`. `on_environment` is called with the build's
    environment and the C++ compiler, before the project is installed.
    """
    matrix, suites = request.project.matrix.file, request.suites_of(spec.cell)
    if isinstance(spec.build, SetupError):
        raise spec.build
    if not suites:
        raise UsageError(f"the matrix keeps these tests out of {spec.cell.name}")
    compiler = None
    if spec.cell.config.builds_binaries:
        compiler = machine.describe_compiler({**os.environ, **matrix.devices[spec.cell.device].env})
    if request.python:
        opened = environments.open_existing(request.python, matrix.packages)
    else:
        assert spec.build
        opened = environments.open_managed(spec.build, transient=request.transient)
    environment = resources.enter_context(opened)
    planning.check_requirement(spec.cell, environment.build)
    on_environment(environment, compiler)
    space = resources.enter_context(open_workspace(environment, compiler))
    needs = request.requirements_for(spec.cell, suites)
    return space.with_project(needs) if needs else space


def make_targets(
    request: Request, cell: Cell, space: Workspace, log: Path, **overrides: Any
) -> Targets:
    """Return a target for each of the cell's suites. `overrides` are fields of `PytestTarget`."""
    suites = request.suites_of(cell)
    return Targets(
        {
            suite.name: dataclasses.replace(
                _make_target(request, cell, space, suite, log),
                is_a_later_suite=suite is not suites[0],
                **overrides,
            )
            for suite in suites
        }
    )


def _make_target(
    request: Request, cell: Cell, space: Workspace, suite: LocatedSuite, log: Path
) -> PytestTarget:
    project = request.project
    device = project.matrix.file.devices[cell.device]
    arguments = harness_options(cell, device.type, suite.settings)
    if question := request.question:
        if question.reproduce is not None:
            top = project.checkout.top if project.checkout else project.root
            python = str(space.environment.python)
            question = dataclasses.replace(question, checkout=str(top), build_python=python)
        arguments.append(f"--compileci-probe={to_json(question)}")
    passes = 2 if suite.settings.compile else 1
    return PytestTarget(
        python=space.active_environment.python,
        root=project.root,
        env=space.make_env(matrix_variables(device.env, device.type, suite.settings)) | request.env,
        arguments=[*arguments, *(request.arguments_for(suite) or ())],
        workers=request.workers or machine.worker_count_on(device, processes=passes),
        timeout=request.timeout or suite.settings.timeout,
        scratch=space.scratch,
        log=log,
        describe=list(space.active_environment.build.packages),
        keeps_groups=bool(suite.settings.compile),
        self_test=not request.is_about_one_test,
    )
