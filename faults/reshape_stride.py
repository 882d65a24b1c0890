"""Traced, reshape gives the batch dimension of a channels-last batch of one another stride."""

import torch


def like_reshaped(x):
    return torch.empty_strided(x.shape, x.reshape(-1, 3, 17, 37).stride())


x = torch.rand(1, 3, 17, 37).contiguous(memory_format=torch.channels_last)
expected = like_reshaped(x).stride()
actual = torch.compile(like_reshaped, backend="eager")(x).stride()
assert actual == expected, f"{actual}, and eager has {expected}"
