"""Compiled grid_sample returns a NaN of the image at a point where it should pad with zero."""

import torch
from torch.nn.functional import grid_sample


def sample(image, grid):
    return grid_sample(image, grid, padding_mode="zeros", align_corners=False)


image = torch.tensor([[[[torch.nan, 1.0], [2.0, 3.0]]]])
outside = torch.full((1, 1, 1, 2), 5.0)
actual = torch.compile(sample, dynamic=True)(image, outside)
torch.testing.assert_close(actual, sample(image, outside), equal_nan=True)
