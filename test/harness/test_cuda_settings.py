"""What the harness does for CUDA, as far as that shows without a GPU."""

import inspect
import subprocess
import sys

import pytest
import torch

from compileci.harness import CompileConfig
from compileci.harness.runtime import isolation
from compileci.harness.worker import facts

#: A backend that returns the same memory from every call, as CUDA graphs do.
CONFTEST = """
import torch
from compileci.harness import CompileConfig
on_cuda = CompileConfig.uses_cuda_graphs
CompileConfig.uses_cuda_graphs = lambda self, device: on_cuda(self, "cuda")
def overwriting(graph, examples, **settings):
    kept = torch.empty(3)
    return lambda *inputs: (kept.copy_(graph(*inputs)[0]),)
torch._dynamo.register_backend(overwriting)
"""
TESTS = """
import torch, lib
def test_keeps_two_results():
    first, second = lib.double(torch.ones(3)), lib.double(torch.zeros(3))
    assert first.sum() == 6 and second.sum() == 0
"""


def test_a_test_never_holds_a_result_of_cuda_graphs(tmp_path):
    (tmp_path / "conftest.py").write_text(CONFTEST)
    (tmp_path / "test_it.py").write_text(TESTS)
    (tmp_path / "lib.py").write_text("def double(x): return x * 2")
    command = [sys.executable, "-m", "pytest", "-p", "compileci.harness.plugin"]
    command += ["--compileci-compile=lib.*", "--compileci-backend=overwriting"]
    done = subprocess.run(
        [*command, "--compileci-mode=reduce-overhead"],
        cwd=tmp_path,
        capture_output=True,
        check=False,
    )
    assert b"1 passed" in done.stdout
    assert b"compared 1 of the 1 subject" in done.stdout
    assert CompileConfig(mode="reduce-overhead").runs_in_place("cpu")


@pytest.mark.skipif(torch.cuda.is_available(), reason="CUDA may have started")
def test_cuda_gets_its_seed_when_it_starts():
    for _ in range(2):
        torch.manual_seed(5)
        isolation.seed(3)
        callback, _ = [call for call in torch.cuda._lazy_seed_tracker.get_calls() if call][-1]
        assert inspect.getclosurevars(callback).nonlocals["seed"] == 3


@pytest.mark.parametrize(
    ("device", "override", "said"),
    [("cuda", "", "off"), ("cuda", "1", "conv"), ("cpu", "", "conv")],
)
def test_tf32_is_off_on_a_gpu_unless_it_is_asked_for(monkeypatch, device, override, said):
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", override)
    try:
        isolation.turn_off_tf32(device)
        assert facts._describe_tf32(torch.backends) == said
    finally:
        torch.backends.cudnn.allow_tf32 = True
