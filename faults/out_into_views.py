"""With dynamic shapes, out= into two views of a tensor fails a check of its storage's size."""

import torch


def sum_and_difference(x):
    result = torch.empty_like(x)
    first, second = result[:, 0], result[:, 1]
    torch.add(x[:, 0], x[:, 1], out=first)
    torch.sub(x[:, 0], x[:, 1], out=second)
    first /= 2
    return result


x = torch.rand(3, 2, 4, 5)
expected = sum_and_difference(x)
torch.testing.assert_close(torch.compile(sum_and_difference, dynamic=True)(x), expected)
