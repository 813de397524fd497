"""The result of transcribing an utterance: its text, and its words with their times."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Word:
    """One word of a transcript, with its times and the model's confidence in it."""

    word: str
    start: float  # Seconds into the utterance.
    end: float
    confidence: float  # From 0 to 1.


@dataclasses.dataclass(frozen=True)
class Transcript:
    """The text of an utterance, with its words and alternatives where they were asked for."""

    text: str
    words: tuple[Word, ...] = ()
    score: float | None = None  # The search's log score, to compare one utterance's alternatives.
    alternatives: tuple["Transcript", ...] = ()  # The next best, in order.
    language: str | None = None  # Its BCP 47 tag, if it was given or the model reports it.
