"""Runs uv and other short-lived programs."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from uv import find_uv_bin

from compileci.common.errors import SetupError

#: UV_TORCH_BACKEND overrides whichever index is named for torch; the others redirect an install.
_IGNORED_VARIABLES = ("UV_TORCH_BACKEND", "UV_SYSTEM_PYTHON", "VIRTUAL_ENV", "UV_PYTHON")


def run_program(
    command: Sequence[str | Path],
    failure: str,
    *,
    stdin: str = "",
    env: dict[str, str] | None = None,
    holding: Sequence[int] = (),
) -> str:
    """Run a program and return its output. If it fails, raise a SetupError that says `failure`.

    The program inherits the file descriptors in `holding`, and so holds their locks too.
    """
    try:
        done = subprocess.run(
            command,
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env=env,
            pass_fds=holding,
            check=False,
        )
    except OSError as error:
        raise SetupError(failure, str(error)) from None
    if done.returncode:
        log = f"{done.stdout}{done.stderr}"[-16_000:] or f"exit status {done.returncode}"
        raise SetupError(failure, log)
    return done.stdout


def uv(
    *arguments: str | Path,
    failure: str,
    stdin: str = "",
    holding: Sequence[int] = (),
    variables: Mapping[str, str] | None = None,
    folder: Path = Path("/"),
    project: Path = Path("/"),
) -> str:
    """Run uv in `folder`, and return its output.

    The index settings are the user's own and those of `project`. `variables` are defaults, which
    the user's environment overrides.
    """
    env = {name: value for name, value in os.environ.items() if name not in _IGNORED_VARIABLES}
    # The user's project is never uv's, so that no overrides or constraints change the build.
    command = [
        find_uv_bin(),
        "--color=never",
        f"--directory={folder}",
        f"--project={project}",
        *arguments,
    ]
    return run_program(
        command, failure, stdin=stdin, env={**(variables or {}), **env}, holding=holding
    )


def uv_with_offline_retry(*arguments: str | Path, **options: Any) -> str:
    """Run uv, and if that fails try again offline, where its cache may be enough."""
    try:
        return uv(*arguments, **options)
    except SetupError as error:
        try:
            return uv(*arguments, "--offline", **options)
        except SetupError:
            raise error from None
