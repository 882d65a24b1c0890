"""The names that the operator suite imports. `compileci init` copies that suite into projects."""

from compileci.harness.values.tensors import Inputs, tensors_in

__all__ = ["Inputs", "tensors_in"]
