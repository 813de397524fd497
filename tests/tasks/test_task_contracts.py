"""`check_head` and `check_task` on good and flawed parts, and what a loss gets of the columns."""

import numpy as np
import pytest
import tensorflow as tf

from asrkit import UserError
from asrkit.core import Padded, Seed, weight
from asrkit.tasks.asr import AsrTask, CtcHead, CtcSearcher, TransducerHead, TransformerHead
from asrkit.tasks.classify import ClassifierTask
from asrkit.testing import check_head, check_task
from support.tiny_tasks import FEATURES, Unchanged, random_task

SEED = Seed(tf.constant([1, 2]))
LABELS = Padded(tf.constant([[2], [5], [3]]), tf.constant([1, 1, 0]))


@pytest.mark.parametrize(
    "p",
    [
        CtcHead.Params(),
        TransducerHead.Params(dim=6),
        TransformerHead.Params(dim=8, num_blocks=1, num_heads=2),
    ],
    ids=lambda p: p.cls.__name__,
)
def test_the_built_in_heads_pass(p):
    check_head(p)


@pytest.mark.parametrize("task", [AsrTask, ClassifierTask])
def test_the_built_in_tasks_pass(task):
    p = task.Params(encoder=Unchanged.Params(), weight_column="w")
    check_task(p, columns={"w": [1.0, 0.5, 2.0]})


class SeesPadding(CtcHead):
    def loss(self, encoded, labels, seed):
        return super().loss(encoded, labels, seed) + tf.cast(tf.shape(encoded.values)[1], "float32")


class NanGradient(CtcHead):
    def loss(self, encoded, labels, seed):
        logits = Padded(self.output(encoded.values), encoded.lengths)
        return tf.reduce_sum(logits.zeroed(), [1, 2])


class UnusedWeight(CtcHead):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.spare = weight([2])


class Stateful(CtcHead):
    def loss(self, encoded, labels, seed):
        return super().loss(encoded, labels, seed) + (tf.random.uniform([]) if seed else 0)


class DecodesPadding(CtcHead):
    def decode(self, encoded):
        full = tf.zeros_like(encoded.lengths) + tf.shape(encoded.values)[1]
        return super().decode(Padded(encoded.zeroed() + 1, full))


class MixesFrames(CtcHead):
    def search_frames(self, encoded):
        return super().search_frames(tf.cumsum(encoded, 1))


class WrongSearcher(TransducerHead):
    class Params(TransducerHead.Params):
        dim = 6

    def make_frame_searcher(self):
        return CtcSearcher()


class ExportsLess(CtcHead):
    def greedy_for_export(self, encoded, context):
        return super().greedy_for_export(Padded(encoded.values, encoded.lengths - 3), context)


class Forgetful(TransformerHead):
    class Params(TransformerHead.Params):
        dim = 8
        num_blocks = 1
        num_heads = 2

    def run_decoder(self, memory, state, tokens, seed):
        return super().run_decoder(memory, state, tokens, seed)._replace(state=state)


@pytest.mark.parametrize(
    ("head", "message"),
    [
        (SeesPadding, "loss of row 0 depends on the padding"),
        (NanGradient, "reaches the gradient of output.kernel"),
        (UnusedWeight, "spare gets no gradient"),
        (Stateful, "one seed gives two losses"),
        (DecodesPadding, "decode's row . depends on the padding"),
        (MixesFrames, "each frame on its own"),
        (WrongSearcher, "the search at beam 1 disagrees"),
        (ExportsLess, "greedy_for_export disagrees"),
        (Forgetful, "differs a token at a time"),
    ],
)
def test_a_flawed_head_fails(head, message):
    with pytest.raises(AssertionError, match=message):
        check_head(head.Params())


class WrongHeadline(ClassifierTask):
    headline = "f1"


def test_a_task_whose_score_lacks_its_headline_fails():
    with pytest.raises(AssertionError, match="no entry for the headline, 'f1'"):
        check_task(WrongHeadline.Params(encoder=Unchanged.Params()))


@pytest.mark.parametrize("task", [AsrTask, ClassifierTask])
def test_a_weight_of_two_counts_a_row_twice_and_zero_leaves_it_out(task):
    def mean(p, rows, labels):
        features = Padded(*(tf.gather(each, rows) for each in FEATURES))
        total, count = random_task(p).loss(features, labels, None)["loss"]
        return np.sum(total) / np.sum(count)

    labels = Padded(tf.constant([[2], [5], [3]]), tf.constant([1, 1, 1]))
    repeated = Padded(tf.constant([[2], [2], [5]]), labels.lengths)
    p = task.Params(weight_column="w")
    weighted = mean(p, [0, 1, 1], labels.with_columns({"w": tf.constant([2.0, 1, 0])}))
    assert weighted == pytest.approx(mean(task.Params(), [0, 0, 1], repeated))
    with pytest.raises(UserError, match=r"input\.columns does not name"):
        mean(p, [0, 1, 1], labels)
    with pytest.raises(UserError, match="must be a NumberColumn"):
        mean(p, [0, 1, 1], labels.with_columns({"w": tf.constant([2, 1, 0])}))


class ReadsAColumn(CtcHead):
    def loss(self, encoded, labels, seed):
        return labels.columns["cost"]


def test_heads_see_the_columns_of_both_copies_under_consistency():
    p = AsrTask.Params(heads={"h": ReadsAColumn.Params()}).FromText("consistency:Consistency")
    labels = LABELS.with_columns({"cost": tf.constant([3.0, 4, 5])})
    assert list(random_task(p).loss(FEATURES, labels, SEED)["loss_h"].total) == [3, 4, 5]
