"""Loss scaling, which keeps fp16's small gradients from rounding to zero."""

import torch
from torch import Tensor

_START = 2.0**10
_CALM_STEPS_TO_DOUBLE = 2000


class LossScale:
    """Halves after an overflow and doubles after a calm spell, all on the device. Without fp16 it is 1."""

    def __init__(self, device: torch.device, enabled: bool) -> None:
        self._state = torch.tensor([_START, 0.0], device=device) if enabled else None

    @property
    def value(self) -> Tensor | float:
        return 1.0 if self._state is None else self._state[0]

    def update(self, overflowed: Tensor) -> None:
        if self._state is not None:
            scale, calm = self._state[0], (self._state[1] + 1) * ~overflowed
            factor = torch.where(overflowed, 0.5, torch.where(calm == _CALM_STEPS_TO_DOUBLE, 2.0, 1.0))
            self._state = torch.stack([scale * factor, calm % _CALM_STEPS_TO_DOUBLE])

    def saved(self) -> list[float] | None:
        return None if self._state is None else self._state.tolist()

    def load(self, saved: list[float] | None) -> None:
        if saved and self._state is not None:
            self._state = self._state.new_tensor(saved)
