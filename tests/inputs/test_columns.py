"""A manifest's columns, on their way to the batches."""

import numpy as np
import pytest
import soundfile
import tensorflow as tf

from asrkit import UserError
from asrkit.corpus import DataOptions, Mixture
from asrkit.inputs import CategoryColumn, NumberColumn, SpeechInput
from support import formats
from support.corpora import feed_of, fitted, never_lost, noise, open_corpus

SETTINGS = (
    "columns:{'weight': 'NumberColumn', 'language': 'CategoryColumn'};"
    "columns.language.values:('fr', 'en');batch_seconds:4;micro_batch_seconds:2;max_shapes:2"
)


def write_manifest(path, extras):
    """Row n has n + 1 tokens, by which a batch's rows are told apart."""
    rows = []
    for n, extra in enumerate(extras):
        soundfile.write(audio := path.parent / f"{path.stem}{n}.wav", noise(0.8 + n / 50, n), 16000)
        rows.append({"wav": audio.name, "txt": "abcdefghij"[: n + 1], **extra})
    return formats.write_json(path, rows)


def good_rows(count):
    return [{"weight": n + 0.5, "language": ["fr", "en"][n % 2]} for n in range(count)]


def assert_columns_follow_rows(batch):
    rows = batch.labels.lengths.numpy() - 1
    np.testing.assert_array_equal(batch.columns["weight"], np.float32(rows + 0.5), strict=True)
    np.testing.assert_array_equal(batch.columns["language"], np.int32(rows % 2), strict=True)


@pytest.mark.parametrize("static", [False, True])
def test_columns_stay_with_their_rows_through_splits_filling_and_losses(tmp_path, static):
    corpus = open_corpus(write_manifest(tmp_path / "m.json", good_rows(7)))
    pipeline = fitted(SpeechInput.Params().FromText(SETTINGS), corpus)
    feed, lost = feed_of(pipeline, corpus, static=static), {}
    (tmp_path / "m3.wav").unlink()

    batches = [batch for step in feed.steps(range(4), lost.__setitem__) for batch in step.batches]
    batches += [batch for _, batch in pipeline.evaluation_batches(corpus, lost.__setitem__)]

    assert list(lost) == [3]
    for batch in batches:
        assert_columns_follow_rows(batch)
    costliest = feed.costliest_batch()
    assert pipeline.column_types() == {"weight": tf.float32, "language": tf.int32}
    assert {name: x.dtype for name, x in costliest.columns.items()} == pipeline.column_types()
    assert costliest.columns["weight"].numpy().tolist() == [0.5] * len(costliest.labels.lengths)


@pytest.mark.parametrize(
    ("text", "number"), [("1e3", 1000), ("-.5", -0.5), ("+2.", 2), ("007", 7), ("", 3)]
)
def test_plain_decimals_are_numbers(text, number):
    assert NumberColumn.Params(default=3).Instantiate().parse(text) == number


@pytest.mark.parametrize(
    "text", ["0,5", "1 000", "1_0", "nan", "inf", "1e39", "0x1", "٣", "-1", ""]
)
def test_no_number_is_guessed(text):
    with pytest.raises(ValueError, match=r"not a number|at most|at least|no value"):
        NumberColumn.Params(at_least=0).Instantiate().parse(text)


@pytest.mark.parametrize(
    "p",
    [
        NumberColumn.Params(at_least=2, at_most=1),
        NumberColumn.Params(at_least=2, default=1),
        CategoryColumn.Params(),
        CategoryColumn.Params(values=("a", "a ")),
        CategoryColumn.Params(values=("a",), default="b"),
    ],
)
def test_a_column_that_contradicts_itself_is_refused_by_its_key(p):
    with pytest.raises(UserError, match=r"^input\.columns\.x: "):
        fitted(SpeechInput.Params(columns={"x": p}), None)


def test_bad_values_are_listed_and_absent_columns_refused_except_for_transcription(tmp_path):
    changes = [{"weight": " 0.5 "}, {"weight": "0,5"}, {"language": "FR"}, {"weight": None}, {}]
    rows = [row | change for row, change in zip(good_rows(5), changes, strict=True)]
    corpus = open_corpus(write_manifest(tmp_path / "m.json", rows))
    bare = open_corpus(write_manifest(tmp_path / "bare.json", [{"wieght": 1}]))
    p = SpeechInput.Params().FromText(SETTINGS)
    pipeline = fitted(p, corpus)

    assert feed_of(pipeline, corpus).unusable == {
        1: "the column weight is '0,5', and not a number such as 0.5 or 1e3",
        2: "the column language is 'FR', which is not among its values. Did you mean fr?",
        3: "the column weight has no value, and no default",
    }
    with pytest.raises(UserError, match=r"is '0,5'.*m\.json:2"):
        list(pipeline.evaluation_batches(corpus, never_lost))
    with pytest.raises(UserError, match=r"no column 'language'. Its columns are: corpus, wieght"):
        pipeline.unusable_rows(bare, task=object())
    assert pipeline.unusable_rows(bare, None) == {}
    ((_, batch),) = pipeline.evaluation_batches(bare, never_lost, with_labels=False)
    assert batch.columns == {}

    pipeline = fitted(p.FromText("columns.weight.default:0.5;columns.language.default:fr"), corpus)
    ((_, batch),) = pipeline.evaluation_batches(bare, never_lost)
    assert_columns_follow_rows(batch)
    with pytest.raises(UserError, match="the training set has no column"):
        feed_of(pipeline, bare)


def test_the_speaker_and_a_mixtures_corpus_are_columns(tmp_path):
    first = write_manifest(tmp_path / "a.json", [{"speaker": "ann", "my-weight": 2}] * 2)
    second = write_manifest(tmp_path / "b.json", [{"speaker": "bob"}] * 2)
    paths = (str(first), str(second))
    corpus = (
        Mixture.Params(weights=dict.fromkeys(paths, 1)).Instantiate().build_index(DataOptions(""))
    )
    columns = {
        "corpus": CategoryColumn.Params(values=paths),
        "speaker": CategoryColumn.Params(values=("bob", "ann")),
        "weight": NumberColumn.Params(source="my-weight", default=1),
    }
    feed = feed_of(fitted(SpeechInput.Params(columns=columns), corpus), corpus)

    found = [step.batches[0].columns for step in feed.steps(range(2), never_lost)]

    values = sorted([each[name].numpy().tolist() for name in columns] for each in found)
    assert values == [[[0, 0], [1, 1], [2, 2]], [[1, 1], [0, 0], [1, 1]]]
