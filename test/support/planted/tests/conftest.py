import pytest
import torch


@pytest.fixture
def x():
    return torch.rand(4, 3) + 0.5
