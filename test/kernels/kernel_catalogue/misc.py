"""Kernels that filter, normalise, convert types or pick frames."""

import torch

from kernel_catalogue.entry import BOTH_WAYS, Kernel, each, pixel_kernels
from kernel_catalogue.tolerances import NARROW_PRODUCT, WEIGHTED_SUM

MEANS = [[0.48, 0.45, 0.41], [0.3, 0.6, 0.2], [0.7, 0.1, 0.55]]
STDS = [[0.23, 0.22, 0.25], [0.4, 0.15, 0.35], [0.8, 0.65, 0.9]]


def _other_dtype(_, dtype):
    return torch.uint8 if dtype.is_floating_point else torch.float32


KERNELS = [
    *pixel_kernels(
        "normalize",
        each(mean=MEANS, std=STDS),
        variants=("float32",),
        predicted_by=BOTH_WAYS,
        image={"variants": ("float32", "float32-channels_last"), "smoke": ("float32",)},
    ),
    Kernel(
        "normalize_image",
        each(mean=MEANS, std=STDS, inplace=[True] * 3),
        "inplace",
        ("float32",),
        mutates=True,
    ),
    *pixel_kernels(
        "gaussian_blur",
        each(kernel_size=[[5, 7], [5, 7], [7, 5]], sigma=[[0.8, 1.4], [1.1, 0.6], [1.7, 0.9]]),
        tolerances=WEIGHTED_SUM,
    ),
    *pixel_kernels(
        "gaussian_noise", each(mean=[0.05, -0.1, 0.15], sigma=[0.1, 0.2, 0.07]), random=True
    ),
    *pixel_kernels(
        "to_dtype",
        each(dtype=[_other_dtype] * 3, scale=[True] * 3),
        tolerances=NARROW_PRODUCT,
        differentiable=False,
    ),
    Kernel("to_image", predicted_by=()),
    Kernel("to_pil_image", differentiable=False, predicted_by=()),
    Kernel("uniform_temporal_subsample_video", each(num_samples=[2, 7, 4]), smoke=("uint8",)),
]
