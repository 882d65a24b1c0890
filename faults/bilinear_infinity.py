"""Compiled bilinear interpolate turns an infinity into NaN."""

import torch
from torch.nn.functional import interpolate


def centre(image):
    return interpolate(image, 3, mode="bilinear")[..., 1, 1]


image = torch.tensor([[[[torch.inf, 1.0], [2.0, 3.0]]]])
actual = torch.compile(centre, dynamic=True)(image)
assert torch.equal(actual, centre(image)), f"{actual}, and eager has {centre(image)}"
