"""From any kind of token to words, subtitles and a stream's text."""

import json
import re

import hypothesis
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import strategies

from asrkit import UserError, ops
from asrkit._text.output_formats import Printer, cues
from asrkit._text.transcripts import Transcript, Word
from asrkit._text.writing_systems import join_words
from asrkit.core import Padded
from asrkit.inputs import Characters, LingvoLogMel, LogMel, SentencePieces, SpeechInput, Words
from asrkit.inputs._extractor import SpeechFeatures
from asrkit.layers import Chunks, Conformer
from asrkit.tasks.asr import AsrTask
from support.corpora import fitted, noise, open_corpus, write_subset

ENGLISH, JAPANESE = ["the cat sat", "a dog ran to the mat"], ["東京に行く", "京都に住む"]


def transcriber(folder, texts, tokenizer, settings="", **changes):
    """Of an untrained model, which writes nonsense."""
    write_subset(folder / "train", {f"1-1-{n}": (1, text) for n, text in enumerate(texts)})
    p = SpeechInput.Params(frontend=LogMel.Params(num_bins=8), tokenizer=tokenizer, **changes)
    input = fitted(p, open_corpus(folder))
    encoder = Conformer.Params(dim=8, num_blocks=1, num_heads=2, chunks=Chunks.Params())
    tf.random.set_seed(0)
    task = AsrTask.Params(encoder=encoder).FromText(settings).Instantiate(8, len(input.vocabulary))
    features = (extractor := input.make_feature_extractor())(
        Padded(tf.constant([noise(12)], "float32"), [192000])
    )
    for head in task.heads.values():
        head.output.bias.assign([5.0 * (each == " ") for each in input.vocabulary])
        head.output.kernel.assign(8 * head.output.kernel)
    return task.make_transcriber(input.make_vocabulary(), extractor, 1), features


@pytest.mark.parametrize(
    ("texts", "tokenizer"),
    [
        (ENGLISH, Characters.Params()),
        (ENGLISH, Words.Params()),
        (ENGLISH, SentencePieces.Params(vocab_size=24)),
        (JAPANESE, Characters.Params()),
    ],
)
def test_words_and_a_streams_text_add_up_to_the_transcript(tmp_path, texts, tokenizer):
    found, features = transcriber(tmp_path, texts, tokenizer, "search.beam_size:3")
    (whole,), stream = found.transcribe(features, True), found.open()
    assert len(whole.words) > 3
    assert "".join(word.word for word in whole.words) == whole.text.replace(" ", "")
    if texts is ENGLISH:
        assert [word.word for word in whole.words] == whole.text.split()
    for part in np.array_split(features.values[0], 50):
        stream.add(part)
        assert whole.text.startswith(stream.settled)
    assert len(stream.settled) > len(whole.text) / 3
    assert stream.finish().text == whole.text

    (aligned,) = found.align(features, [texts[1]])
    assert join_words(word.word for word in aligned.words) == texts[1]
    assert len(aligned.words) == (6 if texts is ENGLISH else 5)


def test_an_attention_head_without_ctc_gives_times_too(tmp_path):
    head = "heads:{'a': 'TransformerHead'};heads.a.dim:8;heads.a.num_blocks:1"
    found, features = transcriber(tmp_path, ENGLISH, Words.Params(), head)
    (aligned,) = found.align(features, [ENGLISH[1]])
    times = [time for word in aligned.words for time in (word.start, word.end)]
    assert len(times) == 12
    assert times == sorted(times)


def test_a_model_that_needs_all_the_audio_says_that_it_cannot_stream(tmp_path):
    settings = {"settings": "encoder.chunks:None", "normalization": "utterance"}
    found, _ = transcriber(tmp_path, ENGLISH, Words.Params(), **settings)
    with pytest.raises(UserError, match="ConformerStreaming"):
        found.open()
    with pytest.raises(UserError, match="normalization is utterance"):
        found._extractor.open_stream(16000)


@pytest.mark.parametrize("rate", [8000, 16000, 44100, 11027])
@pytest.mark.parametrize("p", [LogMel.Params(frame_step_ms=37), LingvoLogMel.Params()])
def test_features_of_pieces_are_those_of_the_whole(p, rate):
    frontend, samples = p.Instantiate(), np.float32(noise(2.2, rate=rate))
    audio = ops.resample(Padded(tf.constant([samples]), [len(samples)]), [rate], 16000)
    whole = frontend.normalized_features(audio).values[0]
    cuts = np.cumsum(np.random.default_rng(0).choice([0, 1, 159, 161, 4000], 200))
    stream = SpeechFeatures(frontend).open_stream(rate)
    parts = [stream.add(piece, is_last=False) for piece in np.split(samples, cuts)]
    np.testing.assert_allclose(np.concatenate([*parts, stream.add(samples[:0], True)]), whole, 1e-6)


@hypothesis.given(
    strategies.lists(
        strategies.tuples(
            strategies.integers(1, 20), strategies.floats(0.01, 1.5), strategies.floats(0, 1.2)
        ),
        max_size=60,
    )
)
def test_cues_hold_every_word_once_and_can_be_read(shapes):
    words, clock = [], 0
    for letters, length, pause in shapes:
        words.append(Word("x" * letters, clock + pause, clock := clock + pause + length, 1))
    left, reached = iter(words), 0
    for start, end, text in cues(words, clock):
        own = [next(left) for _ in text.split()]
        assert text.split() == [word.word for word in own]
        assert reached <= start == own[0].start < own[-1].end <= end <= min(start + 7.001, clock)
        assert text.count("\n") <= 1
        assert max(map(len, text.split("\n"))) <= 42
        reached = end
    assert next(left, None) is None


def printed(capsys, format):
    first = (Word("a<b>", 0.5, 0.75, 0.5), Word("&", 0.8, 0.9, 1), Word("c", 3599.5, 3600, 0.25))
    printer = Printer(format)
    printer.print("u", Transcript("a<b> & c", first), 3600.25)
    printer.print("v", Transcript("東京", (Word("東", 0, 1, 1), Word("京", 1, 2, 1))), 2)
    return capsys.readouterr().out


def test_the_formats(capsys):
    srt = (
        "1\n00:00:00,500 --> 00:00:01,500\na\u2039b\u203a &\n\n"
        "2\n00:59:59,500 --> 01:00:00,250\nc\n\n"
        "3\n01:00:00,250 --> 01:00:02,250\n東京\n\n"
    )
    assert printed(capsys, "srt") == srt
    vtt = re.sub(r"(?m)^\d\n", "", srt).replace(",", ".")
    assert printed(capsys, "vtt") == "WEBVTT\n\n" + vtt.replace(
        "\u2039b\u203a &", "&lt;b&gt; &amp;"
    )
    assert printed(capsys, "ctm").startswith("u 1 0.500 0.250 a<b> 0.5000\n")
    assert json.loads(printed(capsys, "jsonl").splitlines()[1]) == {
        "id": "v",
        "text": "東京",
        "words": [
            {"word": "東", "start": 0, "end": 1, "confidence": 1},
            {"word": "京", "start": 1, "end": 2, "confidence": 1},
        ],
    }
