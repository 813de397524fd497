"""Two tasks over one encoder: recognising the digits, and saying how many there are.

cd examples && trainer --model=two_tasks.DigitsAndCount
asrkit transcribe --model=runs/two_tasks.DigitsAndCount --import=two_tasks \\
    --model_task_name=count digits.flac
"""

from asrkit import registry
from asrkit.core import MultiTaskRecipe, OtherTask, SharedEncoder
from asrkit.corpus import SyntheticDigits
from asrkit.inputs import Labels, TextNormalizer
from asrkit.params import demo
from asrkit.tasks.classify import ClassifierTask


class FewOrMany(TextNormalizer):
    """Turns a transcript into a label for its length."""

    def __call__(self, text: str) -> str:
        return "few" if len(text.split()) <= 3 else "many"


@registry.RegisterMultiTaskModel
class DigitsAndCount(demo.Conformer, MultiTaskRecipe):
    """The demo's recogniser, and a classifier that gets one step for every four of its."""

    def OtherTasks(self) -> dict[str, OtherTask.Params]:
        count = OtherTask.Params(
            task=ClassifierTask.Params(encoder=SharedEncoder.Params()),
            input=self.Input().Set(text=FewOrMany.Params(), tokenizer=Labels.Params()),
            data=SyntheticDigits.Params(split="train"),
            dev=SyntheticDigits.Params(split="dev"),
            weight=0.25,
        )
        return {"count": count}
