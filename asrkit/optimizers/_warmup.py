"""The default learning-rate schedule."""

import math
from typing import Literal

from asrkit.core._optimization import Schedule
from asrkit.hyperparams import Define


class Warmup(Schedule):
    """A learning rate that rises linearly from 0 to its peak, and then decays or stays there."""

    class Params(Schedule.Params):
        warmup_steps: int = Define(100, "The steps that the rise takes.", at_least=0)
        decay: Literal["inverse_sqrt", "cosine", "none"] = Define(
            "inverse_sqrt", "How the rate falls after the rise: `inverse_sqrt`, `cosine` or `none`."
        )
        cosine_steps: int = Define(
            1000, "The step at which cosine decay reaches 1% of the peak, and stays.", at_least=1
        )

    def rate(self, step: int) -> float:
        p = self.p
        if step < p.warmup_steps:
            return p.peak * step / p.warmup_steps
        if p.decay == "inverse_sqrt":
            return p.peak * math.sqrt(max(p.warmup_steps, 1) / step)
        if p.decay == "cosine":
            progress = min((step - p.warmup_steps) / max(p.cosine_steps - p.warmup_steps, 1), 1)
            return p.peak * (0.01 + 0.99 * (1 + math.cos(math.pi * progress)) / 2)
        return p.peak
