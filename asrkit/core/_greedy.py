"""The transcriber of a task that has only `decode`."""

from collections.abc import Callable

from asrkit._text.transcripts import Transcript
from asrkit.core._features import features_spec
from asrkit.core._graphs import compiled
from asrkit.core._padded import Padded, require_padded
from asrkit.core._transcriber import Transcriber
from asrkit.core._vocabulary import Vocabulary


class GreedyTranscriber(Transcriber):
    """Gives the text of the token ids that a function such as `Task.decode` returns."""

    def __init__(
        self, decode: Callable[[Padded], Padded], vocabulary: Vocabulary, feature_dim: int
    ) -> None:
        self._vocabulary = vocabulary
        self._decode = compiled(
            lambda features: require_padded(decode(features), "decode"), features_spec(feature_dim)
        )

    def transcribe(self, features: Padded, with_words: bool) -> list[Transcript]:
        ids, lengths = (each.numpy().tolist() for each in self._decode(features))
        rows = zip(ids, lengths, strict=True)
        return [Transcript(self._vocabulary.decode(row[:length])) for row, length in rows]
