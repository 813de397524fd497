"""trainer --model=first_word.recipes.Digits"""

from asrkit import registry
from asrkit.core import Recipe, TrainParams
from asrkit.corpus import SyntheticDigits
from asrkit.inputs import LogMel, Words
from first_word.input import FadingInput
from first_word.task import FirstWord


@registry.RegisterSingleTaskModel
class Digits(Recipe):
    """The first digit of the demo's synthetic strings."""

    def Task(self) -> FirstWord.Params:
        return FirstWord.Params()

    def Input(self) -> FadingInput.Params:
        return FadingInput.Params(
            frontend=LogMel.Params(num_bins=24, frame_step_ms=20),
            tokenizer=Words.Params(),
            spec_augment=None,
            batch_seconds=30,
        )

    def Train(self) -> TrainParams:
        return TrainParams(data=SyntheticDigits.Params(), max_steps=500, learning_rate=5e-3)

    def Dev(self) -> SyntheticDigits.Params:
        return SyntheticDigits.Params(split="dev")
