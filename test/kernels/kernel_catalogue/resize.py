"""Kernels that resample to another size."""

from torchvision.transforms import InterpolationMode

from compileci.harness import GraphBudget
from kernel_catalogue.entry import (
    WITH_CHANNELS_LAST,
    Kernel,
    each,
    pixel_kernels,
    pixels,
    shape_kernels,
)
from kernel_catalogue.tolerances import FIXED_POINT, WITHOUT_AVX2

TARGETS = [[11, 22], [13, 26], [29, 47]]
RESIZES = each(size=TARGETS)
CROPS = each(top=[2, 5, 4], left=[4, 7, 6], height=[14, 16, 10], width=[27, 30, 24], size=TARGETS)
BICUBIC = each(size=TARGETS, interpolation=[InterpolationMode.BICUBIC] * 3, antialias=[False] * 3)


def _photo(name, **arguments):
    """The commonest call of a training pipeline must be one graph."""
    return Kernel(
        name,
        ({"size": [256, 256], **arguments},),
        "photo",
        ("uint8-channels_last",),
        make_input=lambda _, size, dtype: pixels((3, 500, 400), dtype),
        tolerances=WITHOUT_AVX2,
        budget=GraphBudget(graphs=1, breaks=0),
    )


KERNELS = [
    _photo("resize_image"),
    _photo("resized_crop_image", top=20, left=30, height=450, width=340),
    *pixel_kernels(
        "resize",
        RESIZES,
        tolerances=WITHOUT_AVX2,
        image={
            "variants": (*WITH_CHANNELS_LAST, "float32-channels_last"),
            "smoke": ("uint8-channels_last",),
        },
    ),
    Kernel("resize_image", BICUBIC, "bicubic", tolerances=FIXED_POINT),
    Kernel("resize_mask", RESIZES),
    *shape_kernels("resize", RESIZES),
    *pixel_kernels(
        "resized_crop", CROPS, tolerances=WITHOUT_AVX2, image={"variants": WITH_CHANNELS_LAST}
    ),
    Kernel("resized_crop_mask", CROPS),
    *shape_kernels(
        "resized_crop", CROPS, boxes={"context": ("format",)}, keypoints={"context": ()}
    ),
]
