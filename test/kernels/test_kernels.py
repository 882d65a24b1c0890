"""Every catalogue entry gets every check that applies to it, each as a test of its own."""

import itertools
import re
from pathlib import Path

import pytest
import torch
import torchvision
from packaging.version import Version
from torchvision.transforms.v2 import functional

from kernel_catalogue import KERNELS, LEFT_OUT
from kernel_catalogue.missing import how_to_add

KERNEL_NAME = re.compile(r"[a-z]\w*_(image|video|mask|bounding_boxes|keypoints)")
needs = pytest.mark.compileci_needs


def samples(chosen, *, full=lambda kernel, variant: False, smoke=False):
    """Parametrise over the variants that are `chosen`. `full` sets more of them aside."""

    def marks(kernel, variant):
        if kernel.full or full(kernel, variant):
            yield pytest.mark.full
        if smoke and variant in kernel.smoke:
            yield pytest.mark.smoke

    return pytest.mark.parametrize(
        ("kernel", "variant"),
        [
            pytest.param(kernel, variant, id=kernel.label(variant), marks=[*marks(kernel, variant)])
            for kernel in KERNELS
            for variant in kernel.variants
            if chosen(kernel, variant)
        ],
    )


def differentiable(kernel, variant):
    return kernel.differentiable and variant == "float32" and not kernel.full


def secondary(kernel, variant):
    return kernel.kind != "image" or kernel.slow


def main_variant(kernel, variant):
    """One variant of each ordinary entry: float32 where there is one."""
    plain = [name for name in kernel.variants if "-" not in name] or kernel.variants
    return not kernel.full and variant == plain[-1]


def is_a_release_before(version):
    """A checkout is none, whatever the version of the wheel that lends it its compiled files."""
    is_installed = "site-packages" in Path(torchvision.__file__).resolve().parts
    return is_installed and Version(torchvision.__version__).release < Version(version).release


@pytest.fixture
def check(kernel, variant, compile_check):
    """Applies one of `compile_check`'s checks to the first `most` calls of the sample."""
    if not hasattr(functional, kernel.name):
        if is_a_release_before(kernel.since):
            pytest.skip(f"torchvision {torchvision.__version__} has no {kernel.name}")
        pytest.fail(
            f"torchvision has no {kernel.name}; rename or remove its catalogue entry\n"
            f"The entry is at {kernel.defined_at}."
        )
    if kernel.cpu_only and compile_check.device != "cpu":
        pytest.skip(f"{kernel.name} takes only CPU tensors")

    def apply(method, *arguments, most=None, **options):
        torch.default_generator.manual_seed(0)
        calls = list(itertools.islice(kernel.calls(variant), most))
        function = getattr(functional, kernel.name)
        getattr(compile_check, method)(function, calls, *arguments, name=kernel.name, **options)

    return apply


@samples(lambda kernel, variant: True, smoke=True)
def test_kernel(kernel, variant, check):
    check("__call__", tolerance=kernel.tolerance(variant), mutates=kernel.mutates)


@samples(differentiable, full=secondary)
def test_gradient(kernel, check):
    check("gradients", most=2, mutates=kernel.mutates)


@needs("second_order")
@samples(differentiable, full=secondary)
def test_second_gradient(kernel, check):
    check("gradients", most=2, mutates=kernel.mutates, mode="second_order")


@samples(differentiable, full=lambda kernel, variant: variant not in kernel.smoke)
def test_forward_mode(kernel, check):
    check("gradients", most=2, mutates=kernel.mutates, mode="forward_mode")


@samples(main_variant, full=secondary)
def test_aliasing(kernel, variant, check):
    check("aliasing", most=1, tolerance=kernel.tolerance(variant))


@samples(main_variant)
def test_shapes_by_fake_tensors(kernel, check):
    check("shapes", most=2, complete="fake_tensors" in kernel.predicted_by)


@needs("torchscript")
@samples(main_variant)
def test_shapes_by_torchscript(kernel, check):
    check("shapes", most=2, by="torchscript", complete="torchscript" in kernel.predicted_by)


@needs("compile")
@samples(lambda kernel, variant: kernel.budget)
def test_graph_budget(kernel, check):
    check("graphs", kernel.budget)


@needs("accelerator")
@samples(lambda kernel, variant: not (kernel.full or kernel.random or kernel.cpu_only))
def test_against_cpu(kernel, variant, check):
    check("against_cpu", tolerance=kernel.tolerance(variant))


@pytest.mark.smoke
def test_every_kernel_has_an_entry_or_a_reason():
    exported = {name for name in vars(functional) if KERNEL_NAME.fullmatch(name)}
    covered = {kernel.name for kernel in KERNELS if kernel.variants}
    explained = {name for name, reason in LEFT_OUT.items() if reason.strip()}
    assert exported, "no kernel was found, so this test would prove nothing"
    if missing := sorted(exported - covered - explained):
        pytest.fail(how_to_add({name: getattr(functional, name) for name in missing}))
