"""Inductor divides by zero for adaptive_avg_pool2d to the size 0."""

import torch
from torch.nn.functional import adaptive_avg_pool2d


def pool(x, size):
    return adaptive_avg_pool2d(x, size)


x = torch.rand(2, 64, 2, 3)
expected = pool(x, 0)
torch.testing.assert_close(torch.compile(pool, dynamic=True)(x, 0), expected)
