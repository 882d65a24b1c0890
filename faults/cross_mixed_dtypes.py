"""Compiled `cross` returns a result for two dtypes, which eager refuses."""

import torch


def raises(function):
    try:
        function(torch.ones(2, 3, dtype=torch.uint8), torch.ones(2, 3), dim=-1)
    except RuntimeError:
        return True
    return False


assert raises(torch.cross)
assert raises(torch.compile(torch.cross, dynamic=True)), "only eager raises"
