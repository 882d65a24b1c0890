"""Kernels that change colours."""

from kernel_catalogue.entry import (
    BOTH_WAYS,
    WITH_CHANNELS_LAST,
    Kernel,
    each,
    pixel_kernels,
    pixels,
)
from kernel_catalogue.tolerances import BLEND

# Dynamo makes a float symbolic at its second value, so a fault may need three or more to show.
FACTORS = [0.3, 0.7, 1.4, 1.9]


def _grey(index, size, dtype):
    return pixels((1, *size), dtype)


def _low_contrast(size, dtype, *leading):
    """Random pixels span the whole range already, which would leave autocontrast nothing to do."""
    values = pixels((*leading, 3, *size), dtype)
    return values * 0.6 + 0.1 if dtype.is_floating_point else values // 2 + 30


KERNELS = [
    *pixel_kernels("adjust_brightness", each(brightness_factor=FACTORS), predicted_by=BOTH_WAYS),
    *pixel_kernels("adjust_contrast", each(contrast_factor=FACTORS), image={"smoke": ("float32",)}),
    *pixel_kernels(
        "adjust_saturation",
        each(saturation_factor=FACTORS),
        tolerances=BLEND,
        image={"variants": WITH_CHANNELS_LAST, "smoke": ("uint8", "float32")},
    ),
    *pixel_kernels(
        "adjust_sharpness",
        each(sharpness_factor=FACTORS[:3]),
        tolerances=BLEND,
        differentiable=False,
    ),
    *pixel_kernels("adjust_hue", each(hue_factor=[-0.3, 0.1, 0.45]), differentiable=False),
    *pixel_kernels(
        "adjust_gamma", each(gamma=[0.6, 1.3, 2.2], gain=[0.9, 1.1, 0.7]), predicted_by=BOTH_WAYS
    ),
    Kernel(
        "autocontrast_image",
        make_input=lambda _, size, dtype: _low_contrast(size, dtype),
        differentiable=False,
    ),
    Kernel(
        "autocontrast_video",
        make_input=lambda i, size, dtype: _low_contrast(size, dtype, 4 + i),
        differentiable=False,
    ),
    *pixel_kernels("equalize", differentiable=False),
    *pixel_kernels("invert", image={"variants": WITH_CHANNELS_LAST, "smoke": ("uint8",)}),
    *pixel_kernels("permute_channels", each(permutation=[[2, 0, 1], [2, 0, 1], [1, 0, 2]])),
    *pixel_kernels("posterize", each(bits=[2, 5, 3]), differentiable=False),
    *pixel_kernels(
        "solarize",
        each(
            threshold=[
                lambda _, dtype, share=share: share if dtype.is_floating_point else share * 255
                for share in (0.3, 0.55, 0.8)
            ]
        ),
    ),
    Kernel("rgb_to_grayscale_image", each(num_output_channels=[1, 1, 3])),
    Kernel("grayscale_to_rgb_image", make_input=_grey),
]
