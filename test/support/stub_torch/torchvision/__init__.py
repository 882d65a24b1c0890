"""Just enough of torchvision to be installed and tried out."""

from types import SimpleNamespace as Namespace

import torch

ops = Namespace(nms=lambda boxes, scores, threshold: torch.tensor([1]))
