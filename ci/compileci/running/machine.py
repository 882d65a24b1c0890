"""Find out what this machine offers: cores, memory, processor and C++ compiler."""

from __future__ import annotations

import functools
import math
import os
import platform
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

from compileci.builds.uv import run_program
from compileci.common.errors import SetupError
from compileci.matrix.schema import Device

#: The memory that a worker needs: torch takes about 0.7 GB, and its C++ compiler as much again.
BYTES_PER_WORKER = 1.5e9
#: A process's share of a GPU: its CUDA context, and room for a test's tensors.
GPU_BYTES_PER_PROCESS = 4 << 30
_VECTOR_SETS = re.compile(r"avx2|avx512f|avx(?:512)?_(?:vnni|bf16|fp16)|amx_\w+|asimd|sve2?|bf16")


def worker_count(
    cgroups: Path = Path("/sys/fs/cgroup"), own: Path = Path("/proc/self/cgroup")
) -> int:
    """Return one worker for each core that this process may use, as far as free memory goes."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores: float = len(affinity(0)) if affinity else os.cpu_count() or 1
    memory: float = psutil.virtual_memory().available
    for group in _find_control_groups(cgroups, own):
        quota = _read_limits(group, "cpu.max", "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
        if len(quota) == 2:
            cores = min(cores, math.ceil(quota[0] / quota[1]))
        memory = min([memory, *_read_limits(group, "memory.max", "memory/memory.limit_in_bytes")])
    return max(1, int(min(cores, memory / BYTES_PER_WORKER)))


def worker_count_on(device: Device, *, processes: int = 1) -> int:
    """Return `worker_count`, or fewer if a GPU has no room for that many `processes` each."""
    if device.type != "cuda":
        return worker_count()
    env = {**os.environ, **device.env}
    card = env.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
    query = [
        "nvidia-smi",
        f"--id={card}",
        "--query-gpu=memory.free",
        "--format=csv,noheader,nounits",
    ]
    try:
        free = int(run_program(query, "the GPU's memory is unknown", env=env)) << 20
    except (SetupError, ValueError):
        return 1
    return max(1, min(worker_count(), free // (processes * GPU_BYTES_PER_PROCESS)))


def _find_control_groups(root: Path, own: Path) -> Iterator[Path]:
    """Return this process's control group and all above it. Any may have a container's limits."""
    lines = own.read_text().splitlines() if own.exists() else []
    path = Path(next((line[4:] for line in lines if line.startswith("0::/")), ""))
    return (root / folder for folder in [path, *path.parents])


def _read_limits(group: Path, *names: str) -> list[int]:
    """Return the limits in whichever of these files exist. "max" and -1 mean no limit."""
    texts = [(group / name).read_text() for name in names if (group / name).exists()]
    return [int(word) for text in texts for word in text.split() if word.isdecimal()]


@functools.cache
def describe_processor() -> str:
    """Return the processor's architecture, model and flags.

    Binaries are built with -march=native, so they fit only a processor with the same text.
    """
    info = Path("/proc/cpuinfo")
    lines = info.read_text().partition("\n\n")[0].splitlines() if info.exists() else []
    named = [line for line in lines if line.startswith(("model", "flags", "Features", "CPU part"))]
    return "\n".join([platform.machine(), *named])


def instruction_sets() -> str:
    """Return the processor's instruction sets by which torch and inductor choose their code."""
    return " ".join(sorted(set(filter(_VECTOR_SETS.fullmatch, describe_processor().split()))))


def describe_compiler(env: dict[str, str]) -> str:
    """Return the name and version of the C++ compiler that inductor will call."""
    name = env.get("CXX") or ("clang++" if sys.platform == "darwin" else "g++")
    path = shutil.which(name, path=env.get("PATH"))
    if path is None:
        raise SetupError(
            f"the inductor backend needs a C++ compiler, and '{name}' was not found",
            "no C++ compiler on PATH",
        )
    return run_program([path, "--version"], f"the C++ compiler '{name}' does not run").partition(
        "\n"
    )[0]
