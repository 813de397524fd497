"""Two tasks over one encoder: recognising the digits, and saying whether a nine is among them.

cd examples && trainer --model=two_tasks.DigitsAndNine
asrkit transcribe --model=runs/two_tasks.DigitsAndNine --import=two_tasks \\
    --model_task_name=nine digits.flac
"""

from asrkit import registry
from asrkit.core import MultiTaskRecipe, OtherTask, SharedEncoder
from asrkit.corpus import SyntheticDigits
from asrkit.inputs import Labels, TextNormalizer
from asrkit.params import demo
from asrkit.tasks.classify import ClassifierTask


class HasNine(TextNormalizer):
    """Turns a transcript into the label "yes" or "no"."""

    def __call__(self, text: str) -> str:
        return "yes" if "nine" in text.split() else "no"


@registry.RegisterMultiTaskModel
class DigitsAndNine(demo.Conformer, MultiTaskRecipe):
    """The demo's recogniser, and a classifier that gets a fifth of the steps."""

    def OtherTasks(self) -> dict[str, OtherTask.Params]:
        nine = OtherTask.Params(
            task=ClassifierTask.Params(encoder=SharedEncoder.Params()),
            input=self.Input().Set(text=HasNine.Params(), tokenizer=Labels.Params()),
            data=SyntheticDigits.Params(split="train"),
            dev=SyntheticDigits.Params(split="dev"),
            weight=0.25,
        )
        return {"nine": nine}
