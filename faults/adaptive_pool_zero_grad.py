"""The forward call of adaptive_avg_pool2d to the size 0 raises an error of its backward."""

import torch
from torch.nn.functional import adaptive_avg_pool2d


def pool(x):
    return adaptive_avg_pool2d(x, 0)


x = torch.rand(2, 3, 7, 7, requires_grad=True)
expected = pool(x)
torch.testing.assert_close(torch.compile(pool, dynamic=True)(x), expected)
