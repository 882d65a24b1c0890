"""Kernels that move pixels without computing new ones: flips, crops and padding."""

from kernel_catalogue.entry import (
    BOTH_WAYS,
    WITH_CHANNELS_LAST,
    Kernel,
    each,
    pixel_kernels,
    shape_kernels,
)

# The last window leaves the image, which makes the kernel pad.
WINDOWS = each(top=[2, 5, -3], left=[4, 7, 20], height=[9, 12, 10], width=[20, 25, 22])
# The last size is larger than the image, likewise.
CENTRES = each(output_size=[[9, 20], [12, 25], [24, 40]])
CORNERS = [[9, 20], [12, 25], [10, 22]]
PADDING = [[2, 4, 5, 6], [4, 2, 7, 5], [5, 2]]

KERNELS = [
    *pixel_kernels("horizontal_flip", image={"variants": WITH_CHANNELS_LAST, "smoke": ("uint8",)}),
    Kernel("horizontal_flip_mask"),
    *shape_kernels("horizontal_flip", boxes={"smoke": ("float32",)}),
    *pixel_kernels("vertical_flip"),
    Kernel("vertical_flip_mask"),
    *shape_kernels("vertical_flip"),
    *pixel_kernels("crop", WINDOWS, predicted_by=BOTH_WAYS, image={"variants": WITH_CHANNELS_LAST}),
    Kernel("crop_mask", WINDOWS, smoke=("uint8",)),
    *shape_kernels("crop", WINDOWS, boxes={"context": ("format",)}, keypoints={"context": ()}),
    *pixel_kernels("center_crop", CENTRES),
    Kernel("center_crop_mask", CENTRES),
    *shape_kernels("center_crop", CENTRES),
    *pixel_kernels("five_crop", each(size=CORNERS)),
    *pixel_kernels("ten_crop", each(size=CORNERS, vertical_flip=[False, False, True])),
    *pixel_kernels(
        "pad",
        each(padding=PADDING, padding_mode=["constant", "constant", "reflect"]),
        image={"variants": WITH_CHANNELS_LAST},
    ),
    Kernel("pad_mask", each(padding=PADDING, fill=[7, 11, 13])),
    *shape_kernels("pad", each(padding=PADDING), keypoints={"smoke": ("float32",)}),
]
