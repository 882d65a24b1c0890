"""Differences from eager that are not faults. Each was seen with torch and torchvision alone."""

import torch

from compileci.harness import Tolerance


def one_level(reason):
    return {"uint8": Tolerance(atol=1, reason=reason)}


BLEND = one_level(
    "eager blends with a fused multiply-add and inductor without; the cast to uint8 truncates, "
    "so a last-bit difference next to a whole number moves the result by one level"
)
WEIGHTED_SUM = one_level(
    "a weighted sum of pixels is added up in another order and then rounded to uint8, so a value "
    "next to a half may land on either side"
)
FIXED_POINT = one_level("eager resamples uint8 with fixed-point weights, and inductor with floats")
NARROW_PRODUCT = {
    "bfloat16": Tolerance(
        atol=1,
        reason="eager rounds the scaled value to bfloat16 before it truncates it to uint8; "
        "inductor does not, and gives what float64 gives",
    )
}
WITHOUT_AVX2 = (
    one_level("without AVX2, torchvision resamples uint8 as floats in eager, but not when compiled")
    if torch.backends.cpu.get_cpu_capability() == "DEFAULT"
    else {}
)
