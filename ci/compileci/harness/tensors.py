"""The names that the operator suite imports. `compileci init` copies that suite into projects."""

from compileci.harness.values.copying import Inputs
from compileci.harness.values.walking import tensors_in

__all__ = ["Inputs", "tensors_in"]
