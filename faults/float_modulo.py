"""The remainder of a symbolic float raises an AttributeError about python_mod."""

import torch


def scale(x, angle):
    return x * (angle % 360)


x = torch.rand(4)
compiled = torch.compile(scale, dynamic=True)
for angle in (33.0, 400.5):
    torch.testing.assert_close(compiled(x, angle), scale(x, angle))
