"""With dynamic shapes, exporting unsqueeze_ of an input raises an IndexError."""

import torch


class Unsqueeze(torch.nn.Module):
    def forward(self, x):
        return x.unsqueeze_(0)


x = torch.rand(2, 3)
auto = torch.export.Dim.AUTO
program = torch.export.export(Unsqueeze(), (x.clone(),), dynamic_shapes=[(auto, auto)])
torch.testing.assert_close(program.module()(x.clone()), x[None])
