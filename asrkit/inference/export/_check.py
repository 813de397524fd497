"""Compares an export, loaded from its files, with the model that it was made from."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from tqdm import tqdm

from asrkit import ops
from asrkit._base.errors import RunError, UserError
from asrkit._decoding.audio_decoder import AudioDecoder
from asrkit._decoding.windowing import Recording
from asrkit._scoring.rates import error_rates
from asrkit._searching.whisper.network import WhisperNetwork
from asrkit._store.model import Model
from asrkit._text.transcripts import Transcript
from asrkit.core import GreedyTranscriber
from asrkit.core._graphs import compiled
from asrkit.core._input import batch_spec
from asrkit.core._padded import one_row, rows_of
from asrkit.core._task import prediction_of
from asrkit.corpus import Index, _audio, _synthetic
from asrkit.corpus._native import Unreadable
from asrkit.inference._exported import text_of
from asrkit.inference._runtimes import Runtime

Samples = NDArray[np.float32]

_TOLERANCE, _INT8_TOLERANCE = 0.005, 0.2  # The scores' RMS error, over their standard deviation.
_INT8_SHARE, _INT8_WORDS = 0.1, 3  # The share, or else the number, of words that may change.
_MOST_SECONDS = 30
_LOWEST_SCORE = -1000  # Any below it only forbids a token.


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
    tally = _Tally(int8)
    for clip in _with_progress(clips):
        features = model.extractor(one_row(tf.constant(clip.samples)))
        expected, scores = greedy.transcribe(features, False)[0].text, predict(features)
        with _running(clip):
            text, exported_scores = _run(runtime, clip.samples)
        tally.add_text(clip, expected, text)
        if scores is not None:
            tally.add_scores(clip, rows_of(scores)[0], exported_scores)
    return tally.verdict()


def of_parts(model: Model, exported: AudioDecoder, clips: Sequence[Clip], int8: bool) -> str:
    """Returns a verdict, or raises RunError if the parts differ under the model's own search."""
    tally = _Tally(int8)
    for clip in _with_progress(clips):
        expected, scores = _text_and_scores(model.audio_decoder, clip)
        with _running(clip):
            text, exported_scores = _text_and_scores(exported, clip)
        tally.add_text(clip, expected, text)
        tally.add_scores(clip, scores, exported_scores)
    return tally.verdict()


def of_words(model: Model, transcribe: Callable[[Samples], str], clips: Sequence[Clip]) -> str:
    """Returns a verdict on a runtime that gives only text, from features that differ a little."""
    given = []
    for clip, expected in zip(clips, transcripts(model, clips, False), strict=True):
        with _running(clip):
            text = " ".join(transcribe(clip.samples).split())
        given += [(expected.text, text)] * clip.is_given
    if not given:
        return (
            f"It runs on {len(clips)} clips. To compare the words, give --check some of your audio."
        )
    return (
        f"On your {len(given)} clips, it changes {_changed_words(given):.2%} of the greedy words."
    )


def _text_and_scores(decoder: AudioDecoder, clip: Clip) -> tuple[str, NDArray[np.float32]]:
    """Returns a clip's text, whose words it times too, and the frames that are searched."""
    rate, network = decoder.extractor.sample_rate, cast(Any, decoder.transcriber).network
    samples = clip.samples[: int(decoder.longest_whole_seconds * rate)]
    text = decoder.transcribe(Recording(lambda: [samples], len(samples), rate), True).text
    features = decoder.features_of([samples], rate)
    if isinstance(network, WhisperNetwork):
        return text, np.asarray(network.encode(rows_of(features)[0]))
    (found,) = network.utterances(features, False, None)
    scores = found.encoded if found.frames is None else found.frames
    return text, np.maximum(scores, _LOWEST_SCORE)


class _Tally:
    """How far an export is from its checkpoint, over all the clips."""

    def __init__(self, int8: bool) -> None:
        self._int8, self._error, self._spread, self._count = int8, 0.0, 0.0, 0
        self._given: list[tuple[str, str]] = []

    def add_text(self, clip: Clip, expected: str, text: str) -> None:
        if text != expected and not self._int8:
            raise _difference(f"for {clip.name} it gives {text!r}, and not {expected!r}")
        self._given += [(expected, text)] * clip.is_given
        self._count += 1

    def add_scores(self, clip: Clip, expected: Samples, scores: Samples) -> None:
        if expected.size:
            if scores.shape != expected.shape:
                raise _difference(f"for {clip.name} its scores are not of shape {expected.shape}")
            self._error += float(np.sum(np.square(scores - expected)))
            self._spread += expected.size * float(expected.var())

    def verdict(self) -> str:
        share = float(np.sqrt(self._error / max(self._spread, 1e-12)))
        if not share <= (_INT8_TOLERANCE if self._int8 else _TOLERANCE):
            raise _difference(f"its scores are off by {share:.1%} of their spread")
        verdict = f"On {self._count} clips, its scores are off by {share:.2%} of their spread"
        if not self._int8:
            return f"{verdict}, and its text is the checkpoint's."
        if not self._given:
            return f"{verdict}. To compare the words too, give --check some of your audio."
        return (
            f"{verdict}, and {_changed_words(self._given):.2%} of the words in yours are changed."
        )


def _changed_words(pairs: Sequence[tuple[str, str]]) -> float:
    """Returns the share of the first texts' words that the second change, if it is small."""
    rates = error_rates(*zip(*pairs, strict=True))
    if (changed := rates["wer"]) > max(_INT8_SHARE, _INT8_WORDS / max(rates["words"], 1)):
        raise _difference(f"{changed:.1%} of the words are changed")
    return changed


@contextlib.contextmanager
def _running(clip: Clip) -> Iterator[None]:
    try:
        yield
    except Exception as fault:  # Each runtime has errors of its own.
        raise _difference(f"it fails on {clip.name}: {fault}") from None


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
