"""Compares an export, loaded from its files, with the model that it was made from."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from tqdm import tqdm

from asrkit import ops
from asrkit._base.errors import RunError, UserError
from asrkit._decoding.windowing import Recording
from asrkit._scoring.rates import error_rates
from asrkit._store.model import Model
from asrkit._text.transcripts import Transcript
from asrkit.core import GreedyTranscriber
from asrkit.core._graphs import compiled
from asrkit.core._input import batch_spec
from asrkit.core._padded import one_row
from asrkit.core._task import prediction_of
from asrkit.corpus import Index, _audio, _synthetic
from asrkit.corpus._native import Unreadable
from asrkit.inference._exported import text_of
from asrkit.inference._runtimes import Runtime

Samples = NDArray[np.float32]

_TOLERANCE, _INT8_TOLERANCE = 0.005, 0.2  # The scores' RMS error, over their standard deviation.
_INT8_SHARE, _INT8_WORDS = 0.1, 3  # The share, or else the number, of words that may change.
_MOST_SECONDS = 30


class Clip(NamedTuple):
    """Audio to check an export on, at the model's sample rate."""

    name: str
    samples: Samples
    is_given: bool  # Whether it came from the user, by --check.


def clips(corpora: Sequence[Index], rate: int) -> list[Clip]:
    """Returns synthetic speech of several lengths, and the start of each of these utterances."""

    def clip(name: str, samples: Samples, own_rate: int, is_given: bool) -> Clip:
        audio = one_row(tf.constant(samples[: _MOST_SECONDS * own_rate], tf.float32))
        return Clip(name, ops.resample(audio, [own_rate], rate).values[0].numpy(), is_given)

    found = [clip(f"{n} synthetic digits", *_synthetic.speech(n), False) for n in (0, 1, 3, 12)]
    for corpus in map(Index.without_transcripts, corpora):
        for row, id in enumerate(corpus.ids):
            try:
                if corpus.problems[row]:
                    raise Unreadable(corpus.problems[row])
                stored = _audio.Clip.of(corpus, row)
                found.append(clip(id, next(_audio.read_in_parts(stored)), stored.sample_rate, True))
            except Unreadable as cause:
                raise UserError(f"--check: {id}: {cause}") from None
    return found


def transcripts(model: Model, clips: Sequence[Clip], with_words: bool = True) -> list[Transcript]:
    """Returns what a model makes of each clip."""

    def transcript(clip: Clip) -> Transcript:
        recording = Recording(lambda: [clip.samples], len(clip.samples), model.input.sample_rate)
        return model.audio_decoder.transcribe(recording, with_words)

    return list(map(transcript, _with_progress(clips)))


def of_bundle(expected: Sequence[Transcript], loaded: Model, clips: Sequence[Clip]) -> str:
    """Returns a verdict, or raises RunError unless the model gives the expected transcripts."""
    for clip, ours, theirs in zip(clips, expected, transcripts(loaded, clips), strict=True):
        if ours != theirs:
            raise _difference(f"for {clip.name} it gives {theirs}, and not {ours}")
    return f"It gives the checkpoint's results on {len(clips)} clips."


class Outputs(NamedTuple):
    """What two layouts of one recogniser must agree on, whatever numbers they give its tokens."""

    texts: list[str]
    encoded: NDArray[np.float32]  # The encoder's frames for a second of speech.


def outputs(model: Model, clips: Sequence[Clip]) -> Outputs:
    """Returns the outputs of a model whose task has an `encoder`."""
    rate, task = model.input.sample_rate, cast(Any, model.task)
    second = max((clip.samples for clip in clips if not clip.is_given), key=len)[:rate]
    encoded = task.encoder(model.extractor(one_row(tf.constant(second))))
    texts = [each.text for each in transcripts(model, clips, with_words=False)]
    return Outputs(texts, encoded.values[0, : encoded.lengths[0]].numpy())


def of_hub_folder(expected: Outputs, loaded: Model, clips: Sequence[Clip]) -> str:
    """Returns a verdict, or raises RunError unless the model gives the expected outputs."""
    found, advice = outputs(loaded, clips), "Does a class of your own change what it computes?"
    is_alike = found.encoded.shape == expected.encoded.shape
    if not is_alike or not np.std(found.encoded - expected.encoded) <= _TOLERANCE * np.std(
        expected.encoded
    ):
        raise _difference(f"its encoder gives other frames. {advice}")
    for clip, ours, theirs in zip(clips, expected.texts, found.texts, strict=True):
        if ours != theirs:
            raise _difference(f"for {clip.name} it gives {theirs!r}, and not {ours!r}. {advice}")
    return f"Loaded again, it gives the checkpoint's text on {len(clips)} clips."


def of_graph(model: Model, runtime: Runtime, clips: Sequence[Clip], int8: bool) -> str:
    """Returns a verdict, or raises RunError if the graph differs from the task's `decode`."""
    greedy = GreedyTranscriber(model.task.decode, model.vocabulary, model.input.feature_dim)
    predict = compiled(
        lambda x: prediction_of(model.task, x).scores, batch_spec(model.input).features
    )
    error = spread = 0.0
    given: list[tuple[str, str]] = []
    for clip in _with_progress(clips):
        features = model.extractor(one_row(tf.constant(clip.samples)))
        expected, scores = greedy.transcribe(features, False)[0].text, predict(features)
        try:
            text, exported_scores = _run(runtime, clip.samples)
        except Exception as fault:  # Each runtime has errors of its own.
            raise _difference(f"it fails on {clip.name}: {fault}") from None
        if text != expected and not int8:
            raise _difference(f"for {clip.name} it gives {text!r}, and not {expected!r}")
        if scores is not None and (scores := scores.values[0, : scores.lengths[0]].numpy()).size:
            if exported_scores.shape != scores.shape:
                raise _difference(f"for {clip.name} its scores are not of shape {scores.shape}")
            error += np.sum(np.square(exported_scores - scores))
            spread += scores.size * scores.var()
        given += [(expected, text)] * clip.is_given
    share = float(np.sqrt(error / max(spread, 1e-12)))
    if not share <= (_INT8_TOLERANCE if int8 else _TOLERANCE):
        raise _difference(f"its scores are off by {share:.1%} of their spread")
    verdict = f"On {len(clips)} clips, its scores are off by {share:.2%} of their spread"
    if not int8:
        return f"{verdict}, and its text is the checkpoint's."
    if not given:
        return f"{verdict}. To compare the words too, give --check some of your audio."
    rates = error_rates(*zip(*given, strict=True))
    if (changed := rates["wer"]) > max(_INT8_SHARE, _INT8_WORDS / max(rates["words"], 1)):
        raise _difference(f"{changed:.1%} of the words are changed")
    return f"{verdict}, and {changed:.2%} of the words in yours are changed."


def _run(runtime: Runtime, samples: Samples) -> tuple[str, NDArray[np.float32]]:
    """Returns a graph's text and scores. One that streams gets the audio in uneven pieces."""
    ends = itertools.accumulate(itertools.cycle([1, 700, 12_345, 3000]))
    cuts = list(itertools.takewhile(lambda end: end < len(samples), ends)) * runtime.streams
    state, outputs = None, []
    for number, piece in enumerate(np.split(samples, cuts)):
        outputs.append(runtime.run(piece, state, last=number == len(cuts)))
        state = outputs[-1].get("next_state")
    scores = np.concatenate([each.get("scores", []) for each in outputs])
    return text_of(b"".join(bytes(each["text"]) for each in outputs)), scores


def _with_progress(clips: Sequence[Clip]) -> Iterator[Clip]:
    return tqdm(clips, "Checking", leave=False, unit="clip", disable=None, delay=1)


def _difference(how: str) -> RunError:
    return RunError(f"the export differs from the checkpoint, so it was not kept: {how}")
