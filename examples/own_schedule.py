"""A learning-rate schedule of your own.

    cd examples && trainer --model=own_schedule.Digits

It also works on any other recipe, with
`--import=own_schedule --model_params_override=train.schedule:own_schedule.Halving`.
"""

from asrkit import registry
from asrkit.core import TrainParams
from asrkit.hyperparams import Define
from asrkit.optimizers import Schedule
from asrkit.params import demo


class Halving(Schedule):
    """Warms up linearly, and halves the learning rate at fixed intervals."""

    class Params(Schedule.Params):
        warmup_steps: int = Define(50, "Steps of linear rise from 0.", at_least=1)
        every: int = Define(300, "Steps between two halvings.", at_least=1)

    def rate(self, step: int) -> float:
        # self.p.peak is train.learning_rate, unless it is set.
        return self.p.peak * min(step / self.p.warmup_steps, 1) * 0.5 ** (step // self.p.every)


@registry.RegisterSingleTaskModel
class Digits(demo.Conformer):
    """The demo, with a learning rate that falls in steps."""

    def Train(self) -> TrainParams:
        return super().Train().Set(schedule=Halving.Params())
