"""One model gives one transcript, whatever a subclass overrides."""

import types

import numpy as np
import pytest
import tensorflow as tf

from asrkit import UserError, ops
from asrkit.core import Padded, Seed
from asrkit.core._task import headline_of, prediction_of, stepper_of
from asrkit.layers import Linear
from asrkit.tasks.asr import (
    AsrTask,
    CtcHead,
    CtcScorer,
    CtcSearcher,
    Head,
    LogitFilter,
    LstmHead,
    SuppressTokens,
    TransducerHead,
)
from asrkit.tasks.classify import ClassifierTask
from support.tiny_tasks import (
    DIM,
    FEATURES,
    WORDS,
    Spelled,
    Unchanged,
    random_task,
    streamed,
    texts_of,
    transcriber_of,
)

FIRST = Padded(FEATURES.values[:1], FEATURES.lengths[:1])
LABELS = Padded(tf.constant([[2, 3, 4], [5, 0, 0], [0, 0, 0]]), tf.constant([3, 1, 0]))
SEED = Seed(tf.constant([1, 2]))
SMALL = {
    CtcHead: {},
    TransducerHead: {"dim": 6, "max_tokens_per_frame": 2},
    LstmHead: {"dim": 6, "num_layers": 1, "attention_dim": 4, "location_frames": 3},
}


def task_with(head, settings="", task=AsrTask, **changes):
    sizes = next((sizes for base, sizes in SMALL.items() if issubclass(head, base)), {})
    return random_task(task.Params(heads={"h": head.Params(**sizes, **changes)}).FromText(settings))


def texts(task, with_words=True):
    found = transcriber_of(task).transcribe(FEATURES, with_words)
    if with_words:
        for each, frames in zip(found, FEATURES.lengths.numpy(), strict=True):
            assert [word.word for word in each.words] == each.text.split()
            times = [0, *(time for word in each.words for time in (word.start, word.end))]
            assert times == sorted(times)
            assert times[-1] <= frames / 100 + len(each.words) / 1000
    return [each.text for each in found]


def graph_text(task):
    return WORDS.decode(prediction_of(task, FIRST).tokens.numpy().tolist())


class FirstThree:
    def decode(self, x):
        ids = super().decode(x)
        return Padded(ids.values, tf.minimum(ids.lengths, 3))


class ShortCtc(FirstThree, CtcHead):
    pass


class ShortTransducer(FirstThree, TransducerHead):
    pass


class ShortLstm(FirstThree, LstmHead):
    pass


class ShortTask(FirstThree, AsrTask):
    pass


@pytest.mark.parametrize(
    ("head", "task_class", "base"),
    [
        (ShortCtc, AsrTask, CtcHead),
        (ShortTransducer, AsrTask, TransducerHead),
        (ShortLstm, AsrTask, LstmHead),
        (CtcHead, ShortTask, CtcHead),
    ],
)
def test_an_overridden_decode_gives_the_text_the_words_and_the_graph(head, task_class, base):
    whole = texts_of(tf.function(task_with(base).decode, autograph=False)(FEATURES))
    assert len(whole[0].split()) > 3
    task = task_with(head, task=task_class)
    found = texts(task)
    assert found == texts(task, with_words=False)
    assert all(map(str.startswith, whole, found))
    assert 0 < len(found[0].split()) <= 3
    if base is not LstmHead:
        assert graph_text(task) == found[0]
        assert stepper_of(task) is None
        with pytest.raises(UserError, match=r"Short\w+ overrides decode, which a stream"):
            transcriber_of(task).open()


@pytest.mark.parametrize(
    ("head", "setting", "message"),
    [
        (ShortCtc, "beam_size:2", "a beam search .* logits_for_search"),
        (ShortCtc, "nbest:2", "an n-best list"),
        (ShortCtc, "hotwords:{}/hot", "hotwords"),
        (ShortTransducer, "lm:{}/lm", "a language model"),
        (ShortLstm, "beam_size:2", "a beam search .* logit_filters"),
    ],
)
def test_a_search_that_would_skip_decode_is_refused(tmp_path, head, setting, message):
    (tmp_path / "hot").write_text("ab\n")
    (tmp_path / "lm").write_text("\\data\\\nngram 1=3\n\\1-grams:\n-1 <s>\n-1 </s>\n-1 a\n\\end\\")
    task = task_with(head, f"search.{setting.format(tmp_path)}")
    with pytest.raises(UserError, match=f"{head.__name__} overrides decode, which {message}"):
        transcriber_of(task, Spelled(b"a", b"b", b" ", b"c"))


def test_such_a_run_stops_before_its_first_step(trainer, tmp_path):
    settings = (
        f"task:{__name__}.ShortTask;task.encoder.num_blocks:0;task.search.beam_size:2;"
        "train.data.strings_per_voice:1;dev.strings_per_voice:1;test:None"
    )
    flags = [
        "--model=demo.Conformer",
        f"--logdir={tmp_path}",
        f"--model_params_override={settings}",
    ]
    assert "ShortTask overrides decode" in trainer(*flags, status=2).err
    assert not list(tmp_path.glob("train/ckpt*"))


class TooLong(CtcHead):
    def decode(self, encoded):
        rows = tf.size(encoded.lengths)
        return Padded(tf.fill([rows, 50], 2), tf.fill([rows], 50))


def test_ids_that_cannot_be_aligned_are_spread_out_with_no_confidence():
    task = task_with(TooLong)
    assert texts(task) == [" ".join("a" * 50)] * 3
    found = transcriber_of(task).transcribe(FEATURES, True)[0]
    assert {word.confidence for word in found.words} == {0}
    assert (found.score, found.words[25].start) == (None, pytest.approx(0.2, abs=0.03))


class Negating(AsrTask):
    def decode(self, features):
        return super().decode(Padded(-features.values, features.lengths))


class Halving(AsrTask):
    def decode(self, features):
        return super().decode(Padded(features.values[:, ::2], (features.lengths + 1) // 2))


class Widening(AsrTask):
    def decode(self, features):
        wide = Padded(tf.tile(features.values, [1, 1, 2]), features.lengths)
        return self.heads["h"].decode(self.encoder(wide))


def test_words_are_timed_on_the_features_that_a_task_has_changed():
    plain = transcriber_of(task_with(CtcHead))
    negated = Padded(-FEATURES.values, FEATURES.lengths)
    ours = transcriber_of(task_with(CtcHead, task=Negating))
    for a, b in zip(ours.transcribe(FEATURES, True), plain.transcribe(negated, True), strict=True):
        assert (a.text, a.words) == (b.text, b.words)
    assert ours.align(FIRST, ["a"]) == plain.align(Padded(-FIRST.values, FIRST.lengths), ["a"])

    (halved,) = transcriber_of(task_with(CtcHead, task=Halving)).transcribe(FIRST, True)
    assert halved.words[-1].start > 0.3

    narrow = Padded(FIRST.values[:, :, :4], FIRST.lengths)
    widening = transcriber_of(task := task_with(CtcHead, task=Widening), feature_dim=4)
    assert [widening.transcribe(narrow, True)[0].text] == texts_of(task.decode(narrow))
    with pytest.raises(UserError, match="an alignment"):
        widening.align(narrow, ["a"])


class NeverB:
    def logits_for_search(self, logits):
        return tf.where(tf.range(6) == 3, -np.inf, logits)


class CtcWithoutB(NeverB, CtcHead):
    pass


class TransducerWithoutB(NeverB, TransducerHead):
    pass


@pytest.mark.parametrize(
    ("head", "base"), [(CtcWithoutB, CtcHead), (TransducerWithoutB, TransducerHead)]
)
def test_logits_for_search_reaches_every_search_and_not_the_loss(head, base):
    task, plain = task_with(head), task_with(base)
    assert "b" in texts(plain)[0]
    found = texts(task)
    assert found == texts(task, with_words=False)
    assert found[0] == graph_text(task) == streamed(transcriber_of(task), FIRST.values[0])[0].text
    assert "b" not in "".join(found + texts(task_with(head, "search.beam_size:4")))
    np.testing.assert_array_equal(
        *(x.loss(FEATURES, LABELS, None)["loss"][0] for x in (task, plain))
    )


class Sharper(CtcHead):
    def ctc_logits(self, encoded):
        return 2 * super().ctc_logits(encoded)


def test_ctc_logits_reaches_the_loss_too():
    task, doubled = (
        task_with(Sharper, "search.beam_size:3"),
        task_with(CtcHead, "search.beam_size:3"),
    )
    for variable in doubled.trainable_variables:
        variable.assign(2 * variable)
    np.testing.assert_allclose(
        *(x.loss(FEATURES, LABELS, None)["loss"][0] for x in (task, doubled))
    )
    ours, theirs = (transcriber_of(x).transcribe(FIRST, True)[0] for x in (task, doubled))
    assert (ours.text, ours.score) == (theirs.text, pytest.approx(theirs.score))


class Negated(Linear):
    def __call__(self, x):
        return -super().__call__(x)


class Squashed(Linear):
    def __call__(self, x):
        return 3 * tf.tanh(super().__call__(x))


@pytest.mark.parametrize("part", ["output", "from_tokens"])
def test_a_transducers_native_search_follows_its_layers_or_is_refused(part):
    def task_of(layer, settings=""):
        task = task_with(TransducerHead, settings)
        getattr(task.heads["h"], part).__class__ = layer
        return task

    assert texts(task_of(Negated)) == texts(task_of(Negated), False) != texts(task_of(Linear))
    assert texts(task_of(Squashed)) == texts(task_of(Squashed), False)
    with pytest.raises(UserError, match="Override make_frame_searcher"):
        transcriber_of(task_of(Squashed, "search.beam_size:2"))


def test_a_transcriber_follows_the_weights_when_they_change():
    task = task_with(TransducerHead)
    transcriber, before = transcriber_of(task), texts(task)
    assert transcriber.transcribe(FIRST, True)[0].text == before[0]
    task.heads["h"].output.kernel.assign(-task.heads["h"].output.kernel)
    assert transcriber.transcribe(FIRST, True)[0].text == texts(task, False)[0] != before[0]


class NegatingEncoder(Unchanged):
    def __call__(self, x, seed=None):
        return Padded(-super().__call__(x, seed).values, x.lengths)


def test_an_encoders_overridden_call_gives_the_beams_frames_and_stops_a_stream():
    task, plain = (task_with(CtcHead, "search.beam_size:2") for _ in range(2))
    task.encoder = NegatingEncoder.Params().Instantiate(DIM)
    expected = transcriber_of(plain).transcribe(Padded(-FIRST.values, FIRST.lengths), True)
    assert transcriber_of(task).transcribe(FIRST, True) == expected
    with pytest.raises(UserError, match="NegatingEncoder overrides __call__"):
        transcriber_of(task).open()


class FindsNothing(CtcSearcher):
    def start(self, fusion, beam_size, horizon):
        return types.SimpleNamespace(advance=len, results=lambda: [([], 0.0)])


class OwnSearcher(CtcHead):
    def make_frame_searcher(self):
        return FindsNothing()


def test_a_subclasses_own_searcher_gives_the_plain_text_too():
    assert texts(task_with(OwnSearcher), with_words=False) == [""] * 3


class Alternating(LogitFilter):
    """Allows only a, b, a, b, a and then the end."""

    def apply(self, logits, tokens):
        last = tf.pad(tokens, [[0, 0], [1, 0]], constant_values=3)[:, -1:]
        wanted = tf.where(tf.shape(tokens)[1] < 5, 5 - last, 0)
        return tf.where(tf.range(6) == wanted, logits, -np.inf)


def test_logit_filters_reach_greedy_search_beams_and_rescoring():
    task = task_with(LstmHead, logit_filters=[Alternating.Params()])
    assert texts_of(task.decode(FIRST)) + texts(task) == ["a b a b a"] * 3 + [""]

    def rescored(*filters):
        head = LstmHead.Params(**SMALL[LstmHead], logit_filters=list(filters))
        p = AsrTask.Params(heads={"a": head, "c": CtcHead.Params()})
        task = random_task(p.FromText("search.rescore:True;search.beam_size:200"))
        return transcriber_of(task).transcribe(Padded(FIRST.values[:, :3], [3]), False)[0].text

    assert "<unk>" in rescored()
    assert "<unk>" not in rescored(SuppressTokens.Params(ids=(1,)))
    with pytest.raises(UserError, match="the id 6"):
        task_with(LstmHead, logit_filters=[SuppressTokens.Params(ids=(6,))])


class OwnCtc(Head, CtcScorer):
    def __init__(self, p, input_dim, vocab_size):
        super().__init__(p, input_dim, vocab_size)
        self.output = Linear(input_dim, vocab_size)

    def ctc_logits(self, encoded):
        return self.output(encoded)

    def loss(self, encoded, labels, seed):
        return ops.ctc_loss(Padded(self.output(encoded.values), encoded.lengths), labels)

    def decode(self, encoded):
        return Padded(tf.fill([tf.size(encoded.lengths), 1], 4), tf.minimum(encoded.lengths, 1))


def test_any_head_with_ctc_logits_has_consistency_word_times_and_a_graph():
    ours, theirs = (task_with(head, "consistency:Consistency") for head in (OwnCtc, CtcHead))
    np.testing.assert_allclose(*(x.loss(FEATURES, LABELS, SEED)["loss"][0] for x in (ours, theirs)))
    assert [*texts(ours), graph_text(ours)] == ["c", "c", "", "c"]
    with pytest.raises(UserError, match="OwnCtc has no beam search"):
        transcriber_of(task_with(OwnCtc, "search.beam_size:2"))


class BySentence(AsrTask):
    headline = "ser"


def test_a_subclasses_headline_is_kept():
    assert headline_of(BySentence.Params()) == "ser"
    assert headline_of(ShortTask.Params(metric="cer")) == "cer"


class Contrary(ClassifierTask):
    """Picks the next label after the best for the negated features, and none for a short clip."""

    def decode(self, features):
        best = super().decode(Padded(-features.values, features.lengths))
        return Padded((best.values - 1) % 4 + 2, tf.cast(features.lengths > 20, tf.int32))


def test_a_classifiers_decode_gives_its_transcript_and_its_graph():
    task = random_task(Contrary.Params())
    mean = -np.mean(FIRST.values[0], 0).reshape(1, DIM)
    probabilities = tf.nn.softmax(task.output(tf.constant(mean)))[0].numpy()
    chosen = (probabilities.argmax() + 1) % 4
    assert [*texts(task), graph_text(task)] == ["abcd"[chosen], "", "", "abcd"[chosen]]
    (word,) = transcriber_of(task).transcribe(FIRST, True)[0].words
    assert word.confidence == pytest.approx(probabilities[chosen], abs=1e-4)
