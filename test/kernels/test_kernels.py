"""Every catalogue case, compiled under the cell's config and compared with eager."""

import re

import pytest
import torch
import torchvision
from torchvision.transforms.v2 import functional

from kernel_catalogue import KERNELS, LEFT_OUT

KERNEL_NAME = re.compile(r"[a-z]\w*_(image|video|mask|bounding_boxes|keypoints)")


def cases():
    for kernel in KERNELS:
        for variant in kernel.variants:
            marks = [pytest.mark.smoke] if variant in kernel.smoke else []
            name = "-".join(filter(None, [kernel.name, kernel.case, variant]))
            yield pytest.param(kernel, variant, id=name, marks=marks)


@pytest.mark.parametrize(("kernel", "variant"), list(cases()))
def test_kernel(kernel, variant, compile_check):
    if not hasattr(functional, kernel.name):
        pytest.skip(f"torchvision {torchvision.__version__} has no {kernel.name}")
    if kernel.cpu_only and compile_check.device != "cpu":
        pytest.skip(f"{kernel.name} takes only CPU tensors")
    torch.default_generator.manual_seed(0)
    compile_check(
        getattr(functional, kernel.name),
        kernel.calls(variant),
        tolerance=kernel.tolerance(variant),
        mutates=kernel.mutates,
        name=kernel.name,
    )


@pytest.mark.smoke
def test_every_kernel_has_an_entry_or_a_reason():
    exported = {name for name in vars(functional) if KERNEL_NAME.fullmatch(name)}
    covered = {kernel.name for kernel in KERNELS if kernel.variants}
    explained = {name for name, reason in LEFT_OUT.items() if reason.strip()}
    assert exported, "no kernel was found, so this test would prove nothing"
    assert sorted(exported - covered - explained) == []
