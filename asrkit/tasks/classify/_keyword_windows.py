"""Makes a keyword spotter's training windows out of clips of keywords and of other sounds."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asrkit.core import Example, Packer
from asrkit.core._vocabulary import BLANK, UNKNOWN
from asrkit.hyperparams import Configurable, Define
from asrkit.tasks._non_speech import sounds

SILENCE, OTHER = BLANK, UNKNOWN
"""The two classes that are not keywords."""

Samples = NDArray[np.float32]

WINDOWS_IN_A_ROW = 3

_NOISES = 200  # Synthetic sounds that are made once.
_EDGE_DECIBELS = 30  # A word begins and ends where it is this far below its peak.


class KeywordWindows(Configurable, Packer):
    """Lays each clip at a random place in a window, at a random level and over noise.

    It adds windows of silence, and of what is nearly a keyword: a part of one, one that is played
    backwards or ends as another word, and babble of pieces of words. A row has such windows end
    to end, with a label for each. A long clip of other sounds fills a row, which has no label.
    """

    class Params(Configurable.Params):
        peak_db: tuple[float, float] = Define(
            (-36.0, 0.0), "The range of a window's peak, below full scale.", at_most=0
        )
        snr_db: tuple[float, float] = Define(
            (5.0, 40.0), "The range of a word's level above the noise.", at_least=-60, at_most=120
        )
        noise_share: float = Define(0.8, "The share of windows with noise.", at_least=0, at_most=1)
        pause_seconds: float = Define(
            0.2,
            "The pause on each side of a word, which the window holds too if it has the room.",
            at_least=0,
            at_most=2,
        )
        neighbour_share: float = Define(
            0.3, "The chance of other speech beyond a pause, on each side.", at_least=0, at_most=1
        )
        near_misses: float = Define(
            0.8, "The windows of what is nearly a keyword, for each keyword.", at_least=0
        )
        silences: float = Define(0.1, "The windows of noise alone, for each clip.", at_least=0)

    p: Params
    window_tokens = WINDOWS_IN_A_ROW

    def __init__(self, p: Params, window: int, rate: int) -> None:
        self.p, self._window, self._rate = p, window, rate
        self.window_frames = WINDOWS_IN_A_ROW * window
        random, seconds = np.random.RandomState(0), (self.window_frames + window) / rate
        self._noises = [sounds(seconds, rate, random).astype(np.float32) for _ in range(_NOISES)]

    def pack(self, utterances: Sequence[Example], random: np.random.RandomState) -> list[Example]:
        clips = [self._trimmed(each) for each in utterances]
        draw = _Draw(self, clips, [x for x in clips if len(x) > self._window], random)
        rows, windows = [], []
        for (_, labels, columns), clip in zip(utterances, clips, strict=True):
            if len(clip) > self._window:
                rows.append(Example(draw.recorded(draw.running(clip))[:, None], [], columns))
            else:
                windows.append((draw.placed(clip), labels[0] if labels else OTHER))
            near_misses = random.poisson(self.p.near_misses) if labels else 0
            windows += [(draw.near_miss(clip), OTHER) for _ in range(near_misses)]
            windows += [(draw.noise(), SILENCE) for _ in range(random.poisson(self.p.silences))]
        windows += [(draw.noise(), SILENCE) for _ in range(-len(windows) % WINDOWS_IN_A_ROW)]
        for chosen in random.permutation(len(windows)).reshape(-1, WINDOWS_IN_A_ROW):
            samples = np.concatenate([draw.recorded(windows[each][0]) for each in chosen])
            rows.append(Example(samples[:, None], [windows[each][1] for each in chosen], columns))
        return rows

    def costliest(self, columns: Mapping[str, Any]) -> Example:
        return Example(
            np.zeros([self.window_frames, 1], np.float32), [SILENCE] * WINDOWS_IN_A_ROW, columns
        )

    def _trimmed(self, clip: Example) -> Samples:
        """Returns a clip without its quiet ends. Of a keyword, it keeps at most a window."""
        samples, step = clip.features[:, 0], self._rate // 100
        energies = np.add.reduceat(np.square(samples), np.arange(0, len(samples), step))
        if clip.labels and len(energies) > (most := self._window // step):
            first = int(np.convolve(energies, np.ones(most), "valid").argmax())
            samples, energies = samples[first * step :][: most * step], energies[first:][:most]
        loud = np.flatnonzero(energies >= energies.max() * 10 ** (-_EDGE_DECIBELS / 10))
        samples = samples[max(loud[0] - 3, 0) * step : (loud[-1] + 4) * step]
        return samples / np.float32(samples.std() or 1)


class _Draw:
    """The random choices of one step. Speech has a level of 1 until it is `recorded`."""

    def __init__(
        self,
        packer: KeywordWindows,
        clips: list[Samples],
        long_clips: list[Samples],
        random: np.random.RandomState,
    ) -> None:
        self._p, self._size, self._rate = packer.p, packer._window, packer._rate
        self._noises, self._clips, self._long, self._random = (
            packer._noises,
            clips,
            long_clips,
            random,
        )

    def placed(self, clip: Samples) -> Samples:
        """Returns a whole clip and its pauses anywhere in a window."""
        room = self._size - len(clip)
        margin = min(int(self._p.pause_seconds * self._rate), room // 3)
        start = self._random.randint(margin, room - margin + 1)
        window = self._at(clip, start)
        for is_before in (True, False):
            if self._random.random_sample() < self._p.neighbour_share:
                pause = self._samples(self._p.pause_seconds, self._p.pause_seconds + 0.3)
                edge = start - pause - self._size if is_before else start + len(clip) + pause
                if abs(edge) < self._size:
                    window += self._at(self._speech(), edge) * self._gain(-10, 3)
        return window

    def running(self, clip: Samples) -> Samples:
        """Returns a row of a long clip. It may start or end there, or have a pause put in."""
        size, cut = WINDOWS_IN_A_ROW * self._size, self._random.randint(len(clip))
        pause = np.zeros(max(self._samples(0.2, 0.8), size - len(clip)), np.float32)
        return self._part(np.concatenate([clip[cut:], pause, clip[:cut]]), size)

    def near_miss(self, word: Samples) -> Samples:
        kind, cut = self._random.random_sample(), int(len(word) * self._random.uniform(0.35, 0.6))
        if kind < 0.1:  # It is entering the window, or leaving it.
            return self._at(word, self._size - cut if kind < 0.05 else cut - len(word))
        if kind < 0.2:
            return self.placed(word[::-1])
        if kind < 0.3:  # Backwards, the other half is of no keyword.
            other = self._pick(self._clips)[::-1][: len(word)]
            halves = (word[:cut], other[cut:]) if kind < 0.25 else (other[:cut], word[cut:])
            return self.placed(np.concatenate(halves))
        return self._speech()

    def noise(self) -> Samples:
        return self._part(self._pick(self._noises), self._size).copy()

    def recorded(self, window: Samples) -> Samples:
        """Adds noise, or a long clip of other sounds, and sets the level."""
        if self._random.random_sample() < self._p.noise_share:
            real = [each for each in self._long if len(each) >= len(window)]
            is_real = real and self._random.random_sample() < 0.4
            noise = self._part(self._pick(real if is_real else self._noises), len(window))
            window = window + noise / (np.float32(noise.std() + 1e-6) * self._gain(*self._p.snr_db))
        return window * (self._gain(*self._p.peak_db) / np.float32(np.abs(window).max() or 1))

    def _speech(self) -> Samples:
        """Returns running speech, or else babble of pieces that are each under half a word."""
        if self._long and self._random.random_sample() < 0.8:
            return self._part(self._pick(self._long), self._size).copy()
        window, at = np.zeros(self._size, np.float32), -self._samples(0, 0.1)
        while at < self._size:
            clip = self._pick(self._clips)
            piece = self._part(clip, min(self._samples(0.08, 0.25), len(clip) // 2 + 1))
            fade = np.sqrt(np.hanning(len(piece)), dtype=np.float32)
            window += self._at(piece * fade * self._gain(-8, 2), at)
            at += len(piece) * 3 // 4 + self._samples(0.01, 0.05)
        return window

    def _at(self, clip: Samples, start: int) -> Samples:
        window, seen = np.zeros(self._size, np.float32), clip[max(-start, 0) : self._size - start]
        window[max(start, 0) :][: len(seen)] = seen
        return window

    def _part(self, clip: Samples, size: int) -> Samples:
        return clip[self._random.randint(len(clip) - size + 1) :][:size]

    def _pick(self, clips: Sequence[Samples]) -> Samples:
        return clips[self._random.randint(len(clips))]

    def _samples(self, least_seconds: float, most_seconds: float) -> int:
        return int(self._random.uniform(least_seconds, most_seconds) * self._rate)

    def _gain(self, least_db: float, most_db: float) -> np.float32:
        return np.float32(10 ** (self._random.uniform(least_db, most_db) / 20))
