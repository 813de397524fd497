"""Whisper's transcriber: with a scripted decoder, a random checkpoint, and whisper-tiny."""

import itertools
import json
import types

import numpy as np
import pytest
import soundfile

import asrkit
from asrkit._searching.whisper import transcriber
from asrkit._searching.whisper.no_speech import Evidence
from asrkit._searching.whisper.repetition import longest_repeat
from asrkit._searching.whisper.searches import Hypothesis
from asrkit._searching.whisper.stretched_words import without_stretched_words
from asrkit._searching.whisper.tokens import WhisperTokens
from asrkit._searching.whisper.windows import Decoded, Window
from asrkit._text.normalization import normalize
from asrkit._text.transcripts import Transcript, Word
from asrkit.core import Padded
from asrkit.core._task import set_search_options
from asrkit.ops import edit_distance
from asrkit.tasks.asr import AsrTask, Search
from asrkit.tasks.classify import ClassifierTask
from support import whisper_models

LIMIT = 200  # Tokens.


class ScriptedDecoder:
    """A frame's one feature is the token that is being said. `fault` changes what is written."""

    network = None

    window_seconds, batch_windows, is_greedy = 30, 2, True

    def __init__(self, fault, chances):
        p = WhisperTokens.Params(languages={"en": 900, "fr": 901, "cy": 902}, no_timestamps=903)
        self.tokens, self.requests = p.Instantiate(1000), []
        self._fault, self._chances = fault, chances

    def check(self, language, task): ...

    def prompt_ids(self, text):
        return [7, 8]

    def respelled(self, transcript):
        return transcript

    def text(self, ids):
        return " ".join(map(str, ids))

    def words(self, window, ids, language, task):
        step = window.seconds / max(len(ids), 1)
        return tuple(Word(str(id), n * step, (n + 1) * step, 1) for n, id in enumerate(ids))

    def encode(self, features):
        (row,) = features.values[..., 0]
        assert len(row) <= 3000
        return [Window([int(id) for id, _ in itertools.groupby(row) if id], row, len(row) / 100)]

    def detect_languages(self, windows):
        return [self._chances for _ in windows]

    def decode(self, requests):
        assert len(requests) <= self.batch_windows
        self.requests += requests
        detected = max(self._chances, key=self._chances.get)
        return [Decoded([self._write(each)], each.language or detected, 1, 0) for each in requests]

    def _write(self, request):
        ids = []
        for id in itertools.islice(self._fault(request.window.encoded, request), LIMIT):
            logits = np.zeros(1000, np.float32)
            for rule in request.rules:
                rule.apply(logits, ids)
            if logits[id] < 0:
                break
            ids.append(id)
        return Hypothesis(ids, [-0.1] * (len(ids) + 1), -0.1, len(ids) < LIMIT)


@pytest.fixture
def scripted(monkeypatch):
    monkeypatch.setattr(transcriber.SpeechJudge, "is_speech", lambda *_: True)

    def make(fault=lambda ids, request: ids, chances=None, **search):
        decoder = ScriptedDecoder(fault, chances or {"en": 1})
        extractor = types.SimpleNamespace(frame_seconds=0.01, loudness=lambda row: row[:, 0] > 0)
        parts = Search.Params(**search), types.SimpleNamespace(language=None), extractor
        return transcriber.WhisperTranscriber(decoder, *parts), decoder.requests

    return make


def spoken(ids, frames=40, rows=1):
    row = np.repeat([[id, 0] for id in ids], [frames // 2] * 2, axis=1).reshape(1, -1, 1)
    return Padded(np.float32(row.repeat(rows, 0)), np.full(rows, row.size))


def ids_of(transcripts):
    return [int(each) for each in transcripts[0].text.split()]


def looping(ids, request):
    return itertools.chain(ids[:4], itertools.cycle(ids[4:6]))


def test_the_longest_repeat_is_that_of_brute_force():
    random, found = np.random.default_rng(0), 0
    for _ in range(100):
        phrase = random.integers(1, 5, random.integers(1, 10)).tolist()
        before, after = random.integers(1, 5, [2, 4]).tolist()
        ids = before + phrase * int(random.integers(1, 6)) + after
        gains = [
            end - start - period
            for start, end in itertools.combinations(range(len(ids) + 1), 2)
            for period in range(1, (end - start) // 2 + 1)
            if end - start >= max(12, 3 * period * (period < 8))
            and ids[start : end - period] == ids[start + period : end]
        ]
        repeat = longest_repeat(ids)
        assert (repeat and repeat.end - repeat.start - repeat.period) == max(gains, default=None)
        found += bool(repeat)
    assert 20 < found < 80


def test_clean_windows_get_one_pass_each_with_the_prompt(scripted):
    model, requests = scripted(prompt="names")
    assert ids_of(model.transcribe(spoken(range(1, 60), rows=5), False)) == [*range(1, 60)]
    assert [(each.prompt, each.temperature) for each in requests] == [([7, 8], 0)] * 5


def test_a_loop_is_decoded_at_rising_temperatures_until_it_is_gone(scripted):
    model, requests = scripted(lambda ids, x: ids if x.temperature > 0.3 else looping(ids, x))
    assert ids_of(model.transcribe(spoken(range(1, 11)), False)) == [*range(1, 11)]
    assert [each.temperature for each in requests] == [0, 0, 0.2, 0.4]


def test_a_loop_that_nothing_cures_is_written_once(scripted):
    assert ids_of(scripted(looping)[0].transcribe(spoken(range(1, 11)), True)) == [*range(1, 7)]


def test_what_a_loop_hid_in_a_long_window_is_found(scripted):
    model, _ = scripted(lambda ids, x: looping(ids, x) if x.window.seconds > 12 else ids)
    assert ids_of(model.transcribe(spoken(range(1, 70)), False)) == [*range(1, 70)]


@pytest.mark.parametrize("ids", [[5] * 20, [1, 2, 3] * 20, [*range(1, 10)] * 2])
def test_what_was_really_repeated_stays(scripted, ids):
    assert ids_of(scripted()[0].transcribe(spoken(ids), False)) == ids


def test_without_guards_a_clip_gets_one_plain_pass_and_a_warning(scripted, caplog):
    model, requests = scripted(looping, guards=False)
    assert len(ids_of(model.transcribe(spoken(range(1, 70)), False))) == LIMIT
    assert [(each.rules, each.timestamps) for each in requests] == [([], False)]
    assert "limit of tokens" in caplog.text


@pytest.mark.parametrize(("guards", "frames"), [(True, 4), (False, 4), (False, 20)])
def test_neither_dense_speech_nor_long_features_are_cut_short(scripted, guards, frames):
    model, _ = scripted(guards=guards)
    found = model.transcribe_windows(spoken(range(1, 700), frames), True, "en")
    assert ids_of(found) == [*range(1, 700)]
    ends = [each.end for each in found[0].words]
    np.testing.assert_allclose(ends, np.arange(1, 700) * frames / 100, atol=0.2)


@pytest.mark.parametrize(
    ("words", "chances", "language"),
    [
        (40, {"en": 0.01, "fr": 0.8}, "fr"),
        (40, {"en": 0.3, "cy": 0.7}, "en"),
        (40, {"en": 0.01, "cy": 0.3}, "en"),
        (3, {"en": 0.01, "fr": 0.8}, "en"),
    ],
)
def test_a_window_leaves_the_expected_language_only_if_it_is_sure(
    scripted, words, chances, language
):
    model, _ = scripted(chances=chances)
    assert model.transcribe_windows(spoken(range(1, words)), False, "en")[0].language == language


def test_a_word_that_was_stretched_over_music_keeps_the_end_that_is_near_its_clause():
    spans = [("We", 0, 17), ("left", 17, 18), ("it", 18, 25), ("there.", 25, 26), ("So", 26, 30)]
    found = Transcript("We left it there. So", tuple(Word(*each, 1) for each in spans))
    times = [(each.start, each.end) for each in without_stretched_words(found).words]
    assert times == [(16.68, 17), (17, 18), (18, 18.32), (25, 26), (29.68, 30)]


def test_the_evidence_that_real_models_gave_is_judged_rightly():
    """The rows are close to what whisper-base gave, but for the last, which is turbo's."""
    speech = [(0.45, 0.39, 0.1, 49), (0.6, 0.95, 0.15, 7), (0.2, 0.56, 0.03, 10)]
    noise = [(0.29, 0.7, 0.25, 6), (0.54, 0.63, 0.01, 12), (0.1, 0.56, 0.18, 3), (0, 0.73, 0.12, 1)]
    assert [Evidence(*each).is_speech() for each in speech + noise] == [True] * 3 + [False] * 4


def test_a_model_that_was_taught_to_end_over_noise_is_judged_by_that():
    """The rows are what whisper-base gave for a short word and for noise, once tuned on Persian."""
    word, noise = Evidence(0.51, 0.45, 0, 14, end=0), Evidence(0.35, 0.69, 0, 8, end=0.42)
    assert [x._replace(end_over_silence=0.86).is_speech() for x in (word, noise)] == [True, False]
    assert [x._replace(end_over_silence=0.003).is_speech() for x in (word, noise)] == [False, True]


@pytest.mark.parametrize("option", [{"guards": 0}, {"guards": "false"}, {"task": "translation"}])
def test_a_mistyped_option_is_refused(option):
    with pytest.raises(asrkit.UserError, match=min(option)):
        set_search_options(AsrTask.Params(), option, 0.01)


def test_a_task_with_no_search_takes_what_asks_for_nothing():
    p = ClassifierTask.Params()
    set_search_options(p, {"guards": False, "task": "transcribe", "prompt": None}, 0.01)
    with pytest.raises(asrkit.UserError, match="task means nothing"):
        set_search_options(p, {"task": "translate"}, 0.01)


def test_a_long_recording_is_windowed_alike_in_any_batch(tmp_path, cli):
    folder = whisper_models.write(tmp_path / "model")
    soundfile.write(audio := tmp_path / "a.wav", np.concatenate(whisper_models.clips() * 2), 16_000)
    flags = [f"--model={folder}", "--format=jsonl", "--guards=false", "--window_seconds=60", audio]
    one, many = (cli("transcribe", *flags, f"--batch_seconds={each}") for each in (1, 100))
    words = [json.loads(each.out)["words"] for each in (one, many)]
    assert [x["word"] for x in words[0]] == [x["word"] for x in words[1]]
    assert words[0][-1]["end"] > 8
    assert "at most 2 s" in one.err


@pytest.fixture(scope="module")
def tiny(real_data):
    real_data("LibriSpeech")
    return asrkit.load("openai/whisper-tiny")


def test_whisper_tiny_writes_nothing_for_silence_noise_or_a_tune(tiny):
    time = np.arange(48_000) / 16_000
    tune = sum(
        np.sin(2 * np.pi * 220 * k * 1.25 ** (time // 0.5 % 3) * time) / k for k in (1, 2, 3)
    )
    for sound in (0 * time, np.random.default_rng(0).normal(0, 0.1, len(time)), tune / 5):
        assert tiny.transcribe(sound) == ""


def test_whisper_tiny_transcribes_and_aligns_speech_around_a_long_silence(tiny, real_data):
    listing = min(real_data("LibriSpeech").rglob("*.trans.txt"))
    lines = [each.split(" ", 1) for each in listing.read_text().splitlines()]
    present = [(path, x) for id, x in lines if (path := listing.with_name(f"{id}.flac")).exists()]
    first, second = (soundfile.read(path, dtype="float32")[0] for path, _ in present[:2])
    audio = np.concatenate([first, np.zeros(40 * 16_000, np.float32), second])
    text, pause = f"{present[0][1]} {present[1][1]}", len(first) / 16_000

    heard, aligned = tiny.recognize(audio), tiny.align(audio, text)

    assert edit_distance(normalize(text).split(), normalize(heard.text).split()) < 12
    assert heard.language == "en"
    assert sum(each.end <= pause for each in aligned.words) == len(present[0][1].split())
    for word in heard.words + aligned.words:
        assert word.end < pause + 0.2 or word.start > pause + 39.8
