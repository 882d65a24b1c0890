"""Kernels that erase or compress."""

from kernel_catalogue.entry import Kernel, each, pixel_kernels, pixels


def _erase(**more):
    return each(
        i=[2, 5, 3],
        j=[4, 9, 6],
        h=[7, 8, 10],
        w=[20, 11, 18],
        v=[lambda _, dtype: pixels((3, 1, 1), dtype)] * 3,
        **more,
    )


KERNELS = [
    *pixel_kernels("erase", _erase(), image={"smoke": ("uint8",)}),
    Kernel("erase_image", _erase(inplace=[True] * 3), "inplace", ("float32",), mutates=True),
    *pixel_kernels(
        "jpeg", each(quality=[30, 75, 90]), variants=("uint8",), cpu_only=True, predicted_by=()
    ),
]
