"""Chooses the weights, the word bonus and the beam of a search, by their errors on a Dev set."""

import contextlib
import functools
import itertools
import logging
import random
import time
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from asrkit._base.errors import UserError
from asrkit._decoding.audio_decoder import AudioDecoder, recording_of, utterance_bar
from asrkit._scoring.comparable import ScoringRules
from asrkit._scoring.rates import Rate, error_rate, leading_rate
from asrkit.core import TunableTranscriber
from asrkit.corpus._audio import Clip
from asrkit.corpus._native import Unreadable

_log = logging.getLogger(__name__)

# Each move changes the weight by a factor, and adds to the bonus and to the prior's weight. More of
# the first takes more from each word, and more of the last gives it more, so some moves are pairs.
_MOVES = ((1.3, 0, 0), (1, 1.5, 0), (1.3, 1, 0), (1, -2, 0.25), (1.3, -1, 0.25))
_STEP_SIZES, _MOST_ROUNDS = (1, 0.5), 2
_RANGES = {"lm_weight": (0.01, 10), "word_bonus": (-20, 20), "prior_weight": (0, 2)}
_BEAM_FACTORS = (1 / 8, 1 / 4, 1 / 2, 1, 2, 4)
_BEAM_SLACK = 0.001  # A narrower beam wins if its rate is at most this much above the best.


class Setting(NamedTuple):
    """The options of `asrkit.load` that are tuned."""

    lm_weight: float
    word_bonus: float
    prior_weight: float
    beam_size: int


class Tuning(NamedTuple):
    """The chosen setting, and the error rates on the Dev set."""

    setting: Setting
    rate: Rate
    without_lm: float
    before: float
    after: float


def tune(
    decoder: AudioDecoder,
    dev: Sequence[tuple[Clip, str]],
    most_seconds: float,
    language: str | None,
    fixed: Collection[str],
) -> Tuning:
    """Runs the model once on a sample of `dev`, and searches its outputs under many settings.

    It starts from the model's own settings, and does not change the `fixed` ones.
    """
    if not isinstance(transcriber := decoder.transcriber, TunableTranscriber):
        raise UserError(
            "this model's outputs depend on its search, so it has none to keep and search again. "
            "Try some settings with `asrkit transcribe` and `asrkit score`."
        )
    if not (options := transcriber.search_options())["lm"]:
        raise UserError("the weight and the bonus are a language model's, so give one with --lm")
    outputs, references = _outputs(decoder, transcriber, dev, most_seconds)
    rules, rate = ScoringRules.of(True, language), leading_rate(references)

    @functools.cache
    def errors(**changes: Any) -> float:
        start = time.monotonic()
        with _without_warnings():  # Each search would repeat those about its files.
            texts = transcriber.search_outputs(outputs, changes)
        found = error_rate(*rules.apply_to_set(references, texts), rate)
        shown = ", ".join(f"{name} {value}" for name, value in changes.items())
        _log.info(
            "%s %.2f%% in %.1f s: %s", rate.upper(), 100 * found, time.monotonic() - start, shown
        )
        return found

    def errors_of(setting: Setting) -> float:
        return errors(**setting._asdict())

    first = best = Setting(*(options[name] for name in Setting._fields))
    if "beam_size" not in fixed:  # A narrower one shows the same trends in less time.
        best = best._replace(beam_size=max(first.beam_size // 4, min(first.beam_size, 8)))
    for size in _STEP_SIZES:
        for _ in range(_MOST_ROUNDS):
            start = best
            for move, sign in itertools.product(_MOVES, (size, -size)):
                while errors_of(moved := _moved(best, move, sign, fixed)) < errors_of(best):
                    best = moved
            if best == start:
                break
    if "beam_size" not in fixed:
        sizes = sorted({min(max(round(first.beam_size * x), 2), 10_000) for x in _BEAM_FACTORS})
        beams = [best._replace(beam_size=size) for size in sizes]
        enough = min(min(map(errors_of, beams)) + _BEAM_SLACK, errors_of(first))
        best = next((each for each in beams if errors_of(each) <= enough), first)
    without_lm = errors(lm=None, beam_size=None)
    return Tuning(best, rate, without_lm, errors_of(first), errors_of(best))


def _moved(
    setting: Setting, move: tuple[float, float, float], size: float, fixed: Collection[str]
) -> Setting:
    """Returns a setting after `size` times a move, within the ranges."""
    values = {
        "lm_weight": float(f"{setting.lm_weight * move[0] ** size:.2g}"),
        "word_bonus": round(setting.word_bonus + size * move[1], 2),
        "prior_weight": round(setting.prior_weight + size * move[2], 3),
    }
    changes: dict[str, Any] = {
        name: float(min(max(values[name], low), high))
        for name, (low, high) in _RANGES.items()
        if name not in fixed
    }
    return setting._replace(**changes)


def _outputs(
    decoder: AudioDecoder,
    transcriber: TunableTranscriber,
    dev: Sequence[tuple[Clip, str]],
    most_seconds: float,
) -> tuple[list[Any], list[str]]:
    """Returns the model's outputs for a fixed random sample of `dev`, and their references."""
    longest = decoder.longest_whole_seconds
    usable = [each for each in dev if 0 < recording_of(each[0]).seconds <= longest]
    if not usable:
        raise UserError(f"no utterance is of {longest:g} s or less. Raise --window_seconds.")
    if left_out := len(dev) - len(usable):
        _log.warning("%s utterances are empty or over %g s, and left out", f"{left_out:,}", longest)
    random.Random(0).shuffle(usable)
    starts = itertools.accumulate((recording_of(clip).seconds for clip, _ in usable), initial=0.0)
    sample = [each for each, start in zip(usable, starts, strict=False) if start < most_seconds]
    _log.info("Tuning on %s of %s utterances", f"{len(sample):,}", f"{len(usable):,}")
    outputs = []
    with utterance_bar("Encoding", len(sample)) as bar:
        for clip, _ in sample:
            try:
                features = decoder.features_of_recording(recording_of(clip))
            except Unreadable as cause:
                raise UserError(f"cannot read {clip.path}: {cause}") from None
            outputs += transcriber.model_outputs(features)
            bar.update()
    return outputs, [text for _, text in sample]


@contextlib.contextmanager
def _without_warnings() -> Iterator[None]:
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)
