"""Finds the stretches of speech in live audio, for a model that cannot stream."""

import numpy as np

from asrkit._decoding.voice_activity import VoiceActivity
from asrkit._decoding.windowing import Samples, Window, quietest_sample

_STEP_SECONDS = 0.25  # Between two checks for a voice.
_CONTEXT_SECONDS = 3  # The detector hears this much, so that the speech sets its level.
_PAUSE_SECONDS = 0.6  # Ends a stretch.
_LEAD_SECONDS = 1  # Is kept before one.


class Endpointer:
    """Cuts audio at its pauses as it arrives. The sizes of its pieces change no cut."""

    def __init__(self, rate: int, longest_seconds: float) -> None:
        """A stretch that reaches `longest_seconds` is cut at a quiet moment."""
        self._rate, self._longest = rate, round(longest_seconds * rate)
        self._held, self._first = np.zeros(0, np.float32), 0  # With its place in the stream.
        self._checked, self._has_voice = 0, False

    def add(self, samples: Samples, is_last: bool) -> list[Window]:
        """Takes the next samples, and returns the stretches that have ended."""
        self._held, step = np.concatenate([self._held, samples]), round(_STEP_SECONDS * self._rate)
        ended = []
        while len(self._held) >= self._checked + step:
            self._checked += step
            if not self._ends_in_pause():
                self._has_voice = True
                if self._checked + step > self._longest:
                    span = 2 * self._checked // 3, self._checked
                    held = self._held[: self._checked]
                    ended.append(self._take(quietest_sample(held, self._rate, *span)))
            elif self._has_voice:
                ended.append(self._take(self._checked))
                self._has_voice = False
            else:
                self._take(max(self._checked - _LEAD_SECONDS * self._rate, 0))
        if is_last and len(self._held):
            self._checked = len(self._held)
            if self._has_voice or not self._ends_in_pause():
                ended.append(self._take(self._checked))
        return ended

    def _ends_in_pause(self) -> bool:
        first = max(self._checked - _CONTEXT_SECONDS * self._rate, 0)
        voice = VoiceActivity(self._held[first : self._checked], self._rate)
        return not voice.possible_seconds(voice.seconds - _PAUSE_SECONDS, voice.seconds)

    def _take(self, count: int) -> Window:
        start, samples, self._held = self._first, self._held[:count], self._held[count:]
        self._first, self._checked = start + count, self._checked - count
        return Window(start / self._rate, self._first / self._rate, samples)
