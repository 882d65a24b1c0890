"""What is a subject."""

import functools

import torch
from torch import nn

from planted._fault import off


def _scale(x, by):
    return x * by + off() * (by == 3)


double = functools.partial(_scale, by=2)
triple = functools.partial(_scale, by=3)


def grid(n):
    return torch.arange(n) + off()


class Group:
    def __init__(self, z):
        self.z = z

    def __mul__(self, other):
        return Group(self.z * other.z + off())

    def __call__(self, x):
        return x * self.z + off()

    def log(self):
        return self.z.log() + off()

    def inverse(self):
        return Group(1 / self.z)

    @staticmethod
    def hat(x):
        return x * 2 + off()

    @classmethod
    def identity(cls, n):
        return cls(torch.ones(n) + off())


class Hooked(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_forward_pre_hook(lambda module, args: args[0] + off())

    def forward(self, x):
        return x * 2


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.GELU())
        self.reset_parameters()

    def reset_parameters(self):
        nn.init.normal_(self.layers[0].weight)

    def forward(self, x):
        return self.layers(x)

    def encode(self, x):
        return x * 2 + off()


class Sign(torch.optim.Optimizer):
    def __init__(self, params, fault=0.0):
        super().__init__(params, {"lr": 0.1})
        self.fault = fault

    @torch.no_grad()
    def step(self):
        for p in self.param_groups[0]["params"]:
            average = self.state[p].setdefault("average", torch.zeros_like(p))
            average.lerp_(p.grad, 0.5).add_(off(self.fault))
            p.sub_(p.grad.sign() * 0.1)


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 3 * ctx.saved_tensors[0] ** 2 + off()


@torch.compile(backend="eager")
def precompiled(x):
    return x.sin() + 1
