"""Kernels that sample through a grid: affine, rotate, perspective and elastic."""

import torch
from torchvision.transforms import InterpolationMode

from kernel_catalogue.entry import Kernel, each, pixel_kernels, shape_kernels
from kernel_catalogue.tolerances import WEIGHTED_SUM

ANGLES = [33.0, -71.0, 112.0]
AFFINE = each(
    angle=ANGLES,
    translate=[[2.3, -1.6], [-3.1, 2.7], [1.2, 4.4]],
    scale=[0.9, 1.3, 0.7],
    shear=[[7.0, -4.0], [-11.0, 5.0], [3.0, 9.0]],
)
ROTATE = each(angle=ANGLES)
# Whole-number corners often put a sample exactly between two pixels, where either is the nearest.
# With these, and the first three input sizes, every sample is over 0.001 pixels from such a tie.
PERSPECTIVE = each(
    startpoints=[[[0, 0], [34, 0], [34, 16], [0, 16]]] * 3,
    endpoints=[
        [[5, 3], [33, 1], [31, 13], [6, 13]],
        [[6, 3], [32, 2], [28, 12], [2, 13]],
        [[2, 3], [30, 2], [30, 15], [2, 15]],
    ],
)
# The least-squares fit of the coefficients has no shape on fake tensors.
FITTED = {"predicted_by": ()}
ELASTIC = each(displacement=[lambda size, _: (torch.rand(1, *size, 2) - 0.5) * 0.2] * 3)


def _bilinear(arguments):
    """The mask kernels cover nearest-neighbour sampling, which is the default of these."""
    return tuple(named | {"interpolation": InterpolationMode.BILINEAR} for named in arguments)


KERNELS = [
    *pixel_kernels("affine", _bilinear(AFFINE), tolerances=WEIGHTED_SUM),
    Kernel("affine_mask", AFFINE),
    *shape_kernels("affine", AFFINE),
    *pixel_kernels("rotate", _bilinear(ROTATE), tolerances=WEIGHTED_SUM),
    # Two calls, because each takes most of a minute to compile with dynamic shapes.
    Kernel(
        "rotate_image",
        each(angle=ANGLES[:2], expand=[True] * 2),
        "expand",
        ("float32",),
        predicted_by=(),
        slow=True,
    ),
    Kernel("rotate_mask", ROTATE),
    *shape_kernels("rotate", ROTATE),
    *pixel_kernels("perspective", PERSPECTIVE, tolerances=WEIGHTED_SUM, **FITTED),
    Kernel("perspective_mask", PERSPECTIVE, **FITTED),
    *shape_kernels("perspective", PERSPECTIVE, boxes=FITTED, keypoints=FITTED),
    *pixel_kernels("elastic", ELASTIC, tolerances=WEIGHTED_SUM, image={"smoke": ("float32",)}),
    Kernel("elastic_mask", ELASTIC),
    *shape_kernels("elastic", ELASTIC),
]
