"""adjust_hue three ways: PIL, eager and TorchScript.

Eager is held against PIL, and TorchScript against eager with no tolerance for uint8: a nightly
once moved the scripted result by one level, which a comparison with PIL is too loose to see.
"""

import pytest
import torch
from torchvision.transforms.v2 import functional

from compileci.harness import Call
from kernel_catalogue.entry import SIZES, pixels

pytestmark = [
    pytest.mark.compileci_needs("torchscript"),
    pytest.mark.parametrize("factor", [-0.5, -0.45, -0.25, 0.0, 0.25, 0.45, 0.5]),
    pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"]),
]
# PIL keeps the hue in 8 bits. One step of it is 6 levels of a saturated channel, and it rounds
# three times: to HSV, the shift, and back.
PIL_LEVELS = 18


def images(dtype):
    return [functional.to_dtype(pixels((3, *size), torch.uint8), dtype, True) for size in SIZES]


def test_eager_agrees_with_pil(dtype, factor, compile_check):
    for image in images(getattr(torch, dtype)):
        picture = functional.to_pil_image(functional.to_dtype(image, torch.uint8, True))
        expected = functional.pil_to_tensor(functional.adjust_hue(picture, factor))
        result = functional.adjust_hue(image.to(compile_check.device), factor).cpu()
        levels = functional.to_dtype(result, torch.uint8, True)
        torch.testing.assert_close(levels, expected, atol=PIL_LEVELS, rtol=0)


def test_torchscript_agrees_with_eager(dtype, factor, compile_check):
    calls = [Call(image, factor) for image in images(getattr(torch, dtype))]
    compile_check(functional.adjust_hue, calls)
