"""An input that runs this package's C++ op."""

from asrkit import ops
from asrkit.core import Padded
from asrkit.hyperparams import Define
from asrkit.inputs import SpeechInput


class FadingInput(SpeechInput):
    """Features in which steady sounds fade away."""

    class Params(SpeechInput.Params):
        fade: float = Define(0.01, "How fast, for each frame.", at_least=0, at_most=1)

    def transform(self, features: Padded) -> Padded:
        faded = ops.load_library("first_word._ops").first_word_fade(*features, speed=self.p.fade)
        return Padded(faded, features.lengths)
