"""Transcribes audio while it comes."""

import numpy as np
from numpy.typing import ArrayLike

from asrkit._base.errors import UserError
from asrkit._text.transcripts import Transcript
from asrkit.core import FeatureStream, OpenTranscript
from asrkit.inference._samples import mono_floats


class Stream:
    """What `Recognizer.stream` returns. How the audio is cut into pieces changes no word."""

    def __init__(self, _features: FeatureStream, _transcript: OpenTranscript) -> None:
        self._features, self._transcript = _features, _transcript
        self._final: Transcript | None = None

    @property
    def settled(self) -> str:
        """The start of the text, as far as no later audio can change it."""
        return self._final.text if self._final else self._transcript.settled

    def accept(self, samples: ArrayLike) -> str:
        """Takes the next samples, and gives the best guess at the text so far."""
        if self._final:
            raise UserError("this stream is finished: start another with Recognizer.stream()")
        self._transcript.add(self._features.add(mono_floats(samples), is_last=False))
        return self._transcript.settled + self._transcript.pending

    def finish(self) -> Transcript:
        """Ends the audio."""
        if not self._final:
            self._transcript.add(self._features.add(np.zeros(0, np.float32), is_last=True))
            self._final = self._transcript.finish()
        return self._final
