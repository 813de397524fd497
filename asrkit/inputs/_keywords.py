"""The input of a keyword spotter."""

from asrkit._tokens.keyword_labels import KeywordLabels
from asrkit._tokens.tokenizer import Tokenizer
from asrkit.core import Assets, HostShare, Task
from asrkit.corpus import Index
from asrkit.hyperparams import Define
from asrkit.inputs._feed import SpeechFeed
from asrkit.inputs._frontends import Frontend, Waveform
from asrkit.inputs._spec_augment import SpecAugment
from asrkit.inputs._speech import SpeechInput


class KeywordInput(SpeechInput):
    """Gives a KeywordTask samples: a random part of a long recording in training, and else all."""

    class Params(SpeechInput.Params):
        frontend: Frontend.Params = Define(Waveform.Params(), "It must be a Waveform.")
        tokenizer: Tokenizer.Params | None = Define(KeywordLabels.Params(), "Finds the keywords.")
        spec_augment: SpecAugment.Params | None = Define(None, "The task has its own.")
        training_crop_seconds: float = Define(
            4.0,
            "In training, a longer clip is cropped to this at random.",
            at_least=0.1,
            at_most=60,
        )

    def __init__(self, p: Params, assets: Assets) -> None:
        super().__init__(p, assets)
        self._assets = assets

    def make_feed(self, corpus: Index, task: Task, seed: int, share: HostShare) -> SpeechFeed:
        cropping = self.p.Copy().Set(crop_seconds=self.p.training_crop_seconds)
        return SpeechInput.make_feed(cropping.Instantiate(self._assets), corpus, task, seed, share)
