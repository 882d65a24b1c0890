"""Bicubic interpolate of uint8 is exported as a model that loads, and fails when it is run."""

import onnxruntime
import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.interpolate(x, (7, 9), mode="bicubic")


x = torch.arange(60, dtype=torch.uint8).reshape(1, 3, 4, 5)
model = torch.onnx.export(Model().eval(), (x,), input_names=["x"], verbose=False).model_proto
session = onnxruntime.InferenceSession(model.SerializeToString())
(actual,) = session.run(None, {"x": x.numpy()})
torch.testing.assert_close(torch.from_numpy(actual), Model()(x), rtol=0, atol=1)
