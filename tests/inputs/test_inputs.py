"""The built-in tokenizers, and the batches of a SpeechInput."""

import numpy as np
import pytest
import tensorflow as tf

from asrkit import UserError
from asrkit.inputs import Characters, SentencePieces, SpeechInput, Words, _feed
from asrkit.tasks.asr import AsrTask
from support.corpora import feed_of, fitted, never_lost, open_corpus, some_utterances, write_subset

TEXTS = ["THE CAT'S HAT", "a naïve ﬁsh", "日本 語", "THE THEME OF THE CAT"]


@pytest.mark.parametrize(
    "p",
    [
        Characters.Params(),
        Words.Params(),
        SentencePieces.Params(),
        SentencePieces.Params(algorithm="bpe"),
    ],
)
def test_tokens_give_the_text_back_and_leave_0_for_the_blank(p):
    tokenizer = fitted(p, TEXTS)
    assert list(tokenizer.vocabulary[:2]) == ["<blank>", "<unk>"]
    for text in [*TEXTS, ""]:
        assert tokenizer.decode(tokenizer.encode(text)) == text
        assert min(tokenizer.encode(text), default=2) >= 2
    texts = [*TEXTS, "", "THE Z"]
    assert tokenizer.encode_texts(texts).to_list() == [tokenizer.encode(text) for text in texts]
    assert 1 in tokenizer.encode("THE Z")
    assert 0 not in tokenizer.encode("<blank>")


def test_too_few_pieces_for_the_alphabet_is_explained():
    with pytest.raises(UserError, match=r"vocab_size is 5, .* need 24"):
        fitted(SentencePieces.Params(vocab_size=5), TEXTS)
    assert len(fitted(SentencePieces.Params(vocab_size=24), TEXTS).vocabulary) == 24


@pytest.fixture
def corpus(tmp_path):
    return open_corpus(write_subset(tmp_path / "train", some_utterances([1, 2, 3])))


def as_arrays(steps):
    return [each.numpy() for step in steps for each in tf.nest.flatten(step.batches)]


def test_steps_are_the_same_wherever_the_pipeline_starts(corpus, monkeypatch):
    p = SpeechInput.Params(batch_seconds=5, micro_batch_seconds=3, speeds=(0.9, 1.1))
    pipeline = fitted(p, corpus)
    monkeypatch.setattr(_feed, "_STEPS_PER_REQUEST", 4)

    unbroken = list(feed_of(pipeline, corpus).steps(range(11), never_lost))
    resumed = list(feed_of(pipeline, corpus).steps(range(6, 11), never_lost))

    assert (len(unbroken), len(resumed)) == (11, 5)
    np.testing.assert_equal(as_arrays(resumed), as_arrays(unbroken[6:]))
    for step in unbroken:
        shapes = [batch.features.values.shape for batch in step.batches]
        assert sum(rows * frames for rows, frames, _ in shapes) <= 500
        assert all(rows * frames <= 300 for rows, frames, _ in shapes)
    assert max(len(step.batches) for step in unbroken) > 1
    assert any((batch.features.values[:, 0] == 0).numpy().any() for batch in unbroken[0].batches)


def test_training_batches_pair_each_recording_with_its_labels(tmp_path):
    utterances = {f"1-1-{n}": (0.5 + n / 10, "A" * n) for n in range(1, 9)}
    corpus = open_corpus(write_subset(tmp_path / "train", utterances))
    pipeline = fitted(SpeechInput.Params(batch_seconds=4, micro_batch_seconds=2), corpus)
    for step in feed_of(pipeline, corpus).steps(range(6), never_lost):
        for features, labels, _ in step.batches:
            np.testing.assert_array_equal(features.lengths, 48 + 10 * labels.lengths)


def test_evaluation_sees_each_utterance_once_with_normalised_features(corpus):
    pipeline = fitted(SpeechInput.Params(batch_seconds=3), corpus)
    seen, frames = [], []
    for rows, (features, labels, _) in pipeline.evaluation_batches(corpus, never_lost):
        seen += rows.tolist()
        frames.append(features.values[features.mask()])
        for row, ids, count in zip(rows, *labels, strict=True):
            assert pipeline.make_vocabulary().decode(ids[:count].numpy()) == corpus.texts[row]
    assert sorted(seen) == list(range(12))
    np.testing.assert_allclose(np.concatenate(frames).mean(0), 0, atol=1e-3)
    np.testing.assert_allclose(np.concatenate(frames).std(0), 1, atol=1e-3)


def test_unusable_utterances_are_named_exactly(tmp_path):
    # 0.145 s is 13 frames, or 4 after subsampling. CTC needs one more for each repeat.
    utterances = {
        "1-1-0": (0.145, "ABAB"),
        "1-1-1": (0.145, "ABBA"),
        "1-1-2": (0.135, "ABAB"),
        "1-1-3": (2.0, "A"),
        "1-1-4": (2.001, "A"),
        "1-1-5": (0, ""),
        "1-1-6": (0.025, ""),
    }
    corpus = open_corpus(write_subset(tmp_path / "train", utterances))
    pipeline = fitted(SpeechInput.Params(batch_seconds=2), corpus)
    task = AsrTask.Params().FromText("encoder.num_blocks:0").Instantiate(80, 4)

    reasons = feed_of(pipeline, corpus, task).unusable

    assert list(reasons) == [1, 2, 4, 5]
    assert reasons[1] == "too short: 13 frames for 4 tokens"
    assert "input.batch_seconds is 2 s" in reasons[4]
    assert list(pipeline.unusable_rows(corpus, task)) == [1, 2, 5]
    strict = fitted(SpeechInput.Params(max_seconds=1), corpus)
    assert list(strict.unusable_rows(corpus, task)) == [1, 2, 3, 4, 5]
    assert strict.unusable_rows(corpus, None) == {}
