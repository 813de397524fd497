"""Learning-rate schedules, update rules and groups of weights. See docs/optimizers.md."""

from asrkit.core._lora import Lora
from asrkit.core._optimization import Schedule, UpdateRule, WeightGroup
from asrkit.optimizers._adamw import AdamW
from asrkit.optimizers._muon import Muon
from asrkit.optimizers._warmup import Warmup

__all__ = ["AdamW", "Lora", "Muon", "Schedule", "UpdateRule", "Warmup", "WeightGroup"]
