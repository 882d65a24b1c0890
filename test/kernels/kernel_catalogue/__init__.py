"""The typed kernels of torchvision.transforms.v2.functional, one file for each family."""

from kernel_catalogue import augment, color, crop, meta, misc, resize, warp, wider

KERNELS = [
    kernel
    for family in (augment, color, crop, meta, misc, resize, warp)
    for kernel in family.KERNELS
]
KERNELS += wider.samples_of(KERNELS)

#: Kernels without an entry, by name, each with the reason.
LEFT_OUT = {}
