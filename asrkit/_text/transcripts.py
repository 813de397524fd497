"""What a model makes of an utterance."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Word:
    word: str
    start: float  # Seconds into the utterance.
    end: float
    confidence: float  # From 0 to 1.


@dataclasses.dataclass(frozen=True)
class Transcript:
    text: str
    words: tuple[Word, ...] = ()
    score: float | None = None  # The search's, in nats. It compares one utterance's alternatives.
    alternatives: tuple["Transcript", ...] = ()  # The next best, in order.
