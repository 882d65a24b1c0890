"""Compiled erf of a tiny number is zero."""

import torch

x = torch.full((32,), 1e-9)
actual = torch.compile(torch.erf, dynamic=True)(x)
torch.testing.assert_close(actual, torch.erf(x), rtol=1e-3, atol=0)
