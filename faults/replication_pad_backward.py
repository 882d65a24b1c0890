"""Before a convolution, the backward of replicate padding fails an assert on its strides."""

import torch
from torch.nn.functional import conv2d, pad


def blur(x):
    return conv2d(pad(x, (1, 1, 1, 1), "replicate"), torch.ones(3, 1, 3, 3), groups=3)


x = torch.rand(2, 3, 4, 5, requires_grad=True)
expected = torch.autograd.grad(blur(x).sum(), x)
torch.testing.assert_close(torch.autograd.grad(torch.compile(blur)(x).sum(), x), expected)
