"""A task that weights each row by a column of the manifest, and evens that out as the run goes on.

    cd examples && trainer --model=weighted_rows.Curriculum --data_dir=manifest.csv

The manifest has the columns `audio`, `text` and `weight`. To write one for the demo's digits:

    python weighted_rows.py manifest.csv

For weights that never change, the key `task.weight_column` is enough.
"""

import csv
import sys

import tensorflow as tf

from asrkit import registry
from asrkit.core import Metric, Padded, Seed, TrainParams
from asrkit.corpus import Corpus, DataOptions, SyntheticDigits
from asrkit.hyperparams import Define
from asrkit.inputs import NumberColumn, SpeechInput
from asrkit.params import demo
from asrkit.tasks.asr import AsrTask


class FadingWeights(AsrTask):
    """Starts with the manifest's weights, and moves each of them to 1."""

    class Params(AsrTask.Params):
        fade_steps: int = Define(600, "The step from which all rows count alike.", at_least=1)

    p: Params

    def loss(self, features: Padded, labels: Padded, seed: Seed | None) -> dict[str, Metric]:
        metrics = super().loss(features, labels, seed)
        if seed is None:  # Evaluation.
            return metrics
        faded = tf.minimum(tf.cast(seed.step, tf.float32) / self.p.fade_steps, 1.0)
        weights = faded + (1 - faded) * labels.columns["weight"]
        return {name: Metric(weights * m.total, weights * m.weight) for name, m in metrics.items()}


@registry.RegisterSingleTaskModel
class Curriculum(demo.Conformer):
    """The demo's model on a manifest with weights. Some of its rows are held out as Dev."""

    def Task(self) -> FadingWeights.Params:
        return FadingWeights.Params(encoder=super().Task().encoder)

    def Input(self) -> SpeechInput.Params:
        return super().Input().Set(columns={"weight": NumberColumn.Params()})

    def Train(self) -> TrainParams:
        return super().Train().Set(data=Corpus.Params(), hold_out="utterances")

    def Dev(self) -> None:
        return None

    def Test(self) -> None:
        return None


def write_manifest(path: str, strings_per_voice: int = 20) -> None:
    """Lists the demo's training set, with more weight for the shorter utterances."""
    digits = SyntheticDigits.Params(strings_per_voice=strings_per_voice).Instantiate()
    corpus = digits.build_index(DataOptions("."))
    with open(path, "w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["audio", "text", "weight"])
        for audio, text in zip(corpus.paths, corpus.texts, strict=True):
            rows.writerow([audio, text, round(1 / len(text.split()), 3)])


if __name__ == "__main__":
    write_manifest(sys.argv[1])
