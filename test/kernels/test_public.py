"""What users really call: the public functionals on tv_tensors, and a pipeline of transforms."""

import itertools

import pytest
import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

from compileci.harness import Call
from kernel_catalogue import KERNELS
from kernel_catalogue.entry import SIZES, bounding_boxes, image, mask

# Only torch.compile keeps a tensor's subclass, on which these dispatch.
pytestmark = [pytest.mark.full, pytest.mark.compileci_needs("compile")]


def wrapped(kind, tensor, size):
    if kind == "bounding_boxes":
        return tv_tensors.BoundingBoxes(tensor, format="XYXY", canvas_size=size)
    if kind == "keypoints":
        return tv_tensors.KeyPoints(tensor, canvas_size=size)
    return getattr(tv_tensors, kind.capitalize())(tensor)


def functional_of(kernel):
    """`resize` for `resize_mask`. A kernel such as `clamp_keypoints` is its own."""
    found = getattr(v2.functional, kernel.name.removesuffix(f"_{kernel.kind}"), None)
    return found or getattr(v2.functional, kernel.name)


@pytest.mark.parametrize(
    "kernel",
    [
        pytest.param(kernel, id=kernel.label(kernel.variants[0]))
        for kernel in KERNELS
        if hasattr(v2.functional, kernel.name)
        and not (kernel.full or kernel.case or kernel.kind == "video")
    ],
)
def test_functional(kernel, compile_check):
    if kernel.cpu_only and compile_check.device != "cpu":
        pytest.skip(f"{kernel.name} takes only CPU tensors")
    variant = kernel.variants[0]
    calls = [
        Call(
            wrapped(kernel.kind, call.args[0].as_subclass(torch.Tensor), size),
            **{key: value for key, value in call.kwargs.items() if key not in kernel.context},
        )
        for call, size in zip(itertools.islice(kernel.calls(variant), 2), SIZES, strict=False)
    ]
    compile_check(
        functional_of(kernel), calls, tolerance=kernel.tolerance(variant), name=kernel.name
    )


def sample(index, size):
    makers = {"image": image, "mask": mask, "bounding_boxes": bounding_boxes}
    dtypes = {"bounding_boxes": torch.float32}
    return {
        kind: wrapped(kind, make(index, size, dtypes.get(kind, torch.uint8)), size)
        for kind, make in makers.items()
    }


@pytest.mark.parametrize("given", ["tensor", "tv_tensors"])
def test_pipeline(given, compile_check):
    pipeline = v2.Compose(
        [
            v2.ToDtype(torch.float32, scale=True),
            v2.RandomHorizontalFlip(p=0.5),
            v2.RandomResizedCrop([11, 22]),
            v2.Pad([2, 4]),
            v2.Normalize([0.48, 0.45, 0.41], [0.23, 0.22, 0.25]),
        ]
    )
    make = sample if given == "tv_tensors" else lambda i, size: image(i, size, torch.uint8)
    compile_check(pipeline, [Call(make(index, size)) for index, size in enumerate(SIZES[:3])])
