"""Ten kernels on a frame of 1280 by 720, for the figures in docs/reference/measurements.md.

compileci speed compile-inductor-static-stable --suite test/speed
"""

import pytest
import torch
from torchvision.transforms.v2 import functional

from compileci.harness import Call

FLOAT, BYTE = torch.float32, torch.uint8
KERNELS = {
    "normalize_image": (FLOAT, {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}),
    "to_dtype_image": (BYTE, {"dtype": FLOAT, "scale": True}),
    "horizontal_flip_image": (BYTE, {}),
    "rgb_to_grayscale_image": (FLOAT, {}),
    "adjust_contrast_image": (FLOAT, {"contrast_factor": 1.4}),
    "adjust_hue_image": (FLOAT, {"hue_factor": 0.1}),
    "gaussian_blur_image": (FLOAT, {"kernel_size": [5, 5]}),
    "pad_image": (FLOAT, {"padding": [16], "padding_mode": "reflect"}),
    "resize_image": (FLOAT, {"size": [224, 224]}),
    "equalize_image": (BYTE, {}),
}


@pytest.mark.parametrize("name", KERNELS)
def test_kernel(name, compile_check):
    dtype, options = KERNELS[name]
    image = functional.to_dtype_image(torch.rand(3, 720, 1280), dtype, scale=True)
    compile_check(getattr(functional, name), [Call(image, **options)])
