"""Indexing with int32 is exported as a GatherND with int32 indices, which ONNX forbids."""

import onnxruntime
import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.arange(18).reshape(3, 6)[:, x]


x = torch.tensor([[0, 5], [2, 3]], dtype=torch.int32)
model = torch.onnx.export(Model().eval(), (x,), input_names=["x"], verbose=False).model_proto
session = onnxruntime.InferenceSession(model.SerializeToString())
(actual,) = session.run(None, {"x": x.numpy()})
torch.testing.assert_close(torch.from_numpy(actual), Model()(x))
