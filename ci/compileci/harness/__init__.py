"""The pytest plugin and the checks: the only part of compileci that runs beside torch.

It imports nothing from the controller, records raw failures and excuses none. This module
does not import torch, so pytest-xdist's coordinating process starts quickly.
"""

from compileci.harness.spec import Call, CompileConfig, Mismatch, NotCompiled, Tolerance

__all__ = ["Call", "CompileConfig", "Mismatch", "NotCompiled", "Tolerance"]
