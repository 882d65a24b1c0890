"""Compiled, a tensor made on "cpu:0" reports that index, which eager drops."""

import torch


def device():
    return torch.empty(0, device="cpu:0").device


actual = torch.compile(device)()
assert actual == device(), f"{actual}, and eager has {device()}"
