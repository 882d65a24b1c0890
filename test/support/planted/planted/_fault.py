import torch


def off(by=1.0):
    return by if torch.compiler.is_compiling() else 0 * by
