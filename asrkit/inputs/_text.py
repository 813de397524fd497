"""The form in which transcripts are learned and scored."""

from asrkit._text.writing_systems import normalize
from asrkit.hyperparams import Configurable, Define


class TextNormalizer(Configurable):
    """Normalises the case and punctuation of transcripts, in any script.

    It also folds full-width forms, and drops invisible marks.
    """

    class Params(Configurable.Params):
        lowercase: bool = Define(True, "Turn capitals into small letters.")
        strip_punctuation: bool = Define(
            True, "Remove punctuation, apart from marks inside a word or a number."
        )

    def __init__(self, p: Params) -> None:
        self._options = (p.lowercase, p.strip_punctuation)

    def __call__(self, text: str) -> str:
        return normalize(text, *self._options)
