"""Kernels that resample to another size."""

from torchvision.transforms import InterpolationMode

from kernel_catalogue.entry import WITH_CHANNELS_LAST, Kernel, each, pixel_kernels, shape_kernels
from kernel_catalogue.tolerances import FIXED_POINT

TARGETS = [[11, 22], [13, 26], [29, 47]]
RESIZES = each(size=TARGETS)
CROPS = each(top=[2, 5, 4], left=[4, 7, 6], height=[14, 16, 10], width=[27, 30, 24], size=TARGETS)
BICUBIC = each(size=TARGETS, interpolation=[InterpolationMode.BICUBIC] * 3, antialias=[False] * 3)

KERNELS = [
    *pixel_kernels(
        "resize",
        RESIZES,
        image={
            "variants": (*WITH_CHANNELS_LAST, "float32-channels_last"),
            "smoke": ("uint8-channels_last",),
        },
    ),
    Kernel("resize_image", BICUBIC, "bicubic", tolerances=FIXED_POINT),
    Kernel("resize_mask", RESIZES),
    *shape_kernels("resize", RESIZES),
    *pixel_kernels("resized_crop", CROPS, image={"variants": WITH_CHANNELS_LAST}),
    Kernel("resized_crop_mask", CROPS),
    *shape_kernels(
        "resized_crop", CROPS, boxes={"context": ("format",)}, keypoints={"context": ()}
    ),
]
