"""The global settings of torch that a call was made under."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Modes:
    """The grad mode, default dtype and autocast of a call. A compiler tells them all apart."""

    grad: bool
    inference: bool
    default_dtype: torch.dtype
    device: str
    autocast: torch.dtype | None

    @classmethod
    def current(cls, device: str) -> Modes:
        autocast = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
        grad, inference = torch.is_grad_enabled(), torch.is_inference_mode_enabled()
        return cls(grad, inference, torch.get_default_dtype(), device, autocast)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Put these modes in force."""
        with ExitStack() as stack:
            stack.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(self.default_dtype)
            stack.enter_context(torch.inference_mode(self.inference))
            stack.enter_context(torch.set_grad_enabled(self.grad))
            if self.autocast:
                stack.enter_context(torch.autocast(self.device, self.autocast))
            yield
