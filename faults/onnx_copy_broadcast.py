"""A copy_ that broadcasts a row into a view is exported as an invalid ONNX model."""

import onnxruntime
import torch


class Model(torch.nn.Module):
    def forward(self, x):
        grid = torch.zeros(1, 4, 5, 3)
        grid[..., 0].copy_(x)
        return grid


x = torch.rand(5)
model = torch.onnx.export(Model().eval(), (x,), input_names=["x"], verbose=False).model_proto
session = onnxruntime.InferenceSession(model.SerializeToString())
(actual,) = session.run(None, {"x": x.numpy()})
torch.testing.assert_close(torch.from_numpy(actual), Model()(x))
