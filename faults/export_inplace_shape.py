"""run_decompositions() fails an assert if a program changes only its input's shape in place."""

import torch


class Transpose(torch.nn.Module):
    def forward(self, x):
        return x.transpose_(0, 1)


x = torch.rand(2, 3)
program = torch.export.export(Transpose(), (x.clone(),)).run_decompositions()
torch.testing.assert_close(program.module()(x.clone()), x.T)
