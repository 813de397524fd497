"""What a server can ask of a transcriber: options for one request, and many streams at once."""

import abc
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from asrkit._text.transcripts import Transcript
from asrkit.core._transcriber import OpenTranscript, Transcriber


class Guidance(NamedTuple):
    """What one request asks for, beyond the model's own search."""

    language: str | None = None  # A BCP 47 tag.
    translate: bool = False  # Into English.
    prompt: str = ""
    hotwords: tuple[str, ...] = ()  # Each as a line of a hotword file. They add to the model's.


class GuidedTranscriber(Transcriber):
    """A transcriber that can follow each request's `Guidance` without being loaded again."""

    takes_prompt = False  # If not, a server leaves the prompt out, and tells the client.

    @abc.abstractmethod
    def with_guidance(self, guidance: Guidance) -> Transcriber:
        """Returns a transcriber that shares this one's weights, and leaves this one as it is.

        It raises a UserError for what it cannot follow, and logs none of the request's text.
        """


class LiveTranscript(OpenTranscript):
    """An open transcript that can be stepped together with others, and that ends sentences."""

    @classmethod
    @abc.abstractmethod
    def add_to_each(
        cls, transcripts: Sequence[Self], features: Sequence[NDArray[np.float32]]
    ) -> list[list[Transcript]]:
        """Gives each transcript its next frames, and returns for each the sentences that ended.

        Those leave its text, and `finish` returns only the rest. Their times count from the start
        of the stream. No result depends on the other transcripts, or on how the frames are cut up.
        """
