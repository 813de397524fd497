"""The TDT head: its searches against listing every path, its LSTM, and forbidden tokens."""

import collections
import functools
import itertools

import numpy as np
import pytest
import tensorflow as tf

from asrkit import testing
from asrkit._base.errors import UserError
from asrkit.core import Padded
from asrkit.layers import lstm_outputs, lstm_step
from asrkit.ops._found import ids_of
from asrkit.ops._search import Fusion
from asrkit.tasks.asr import CtcHead, TdtHead, TransducerHead
from support.random_models import rows_of, with_random_weights

SPELLINGS = ["", "a", " b", " "]
PLAIN, HOT = (Fusion(SPELLINGS, None, each) for each in ({}, {"a b": 1.5, "ba": 0.7}))
WIDE, NO_HORIZON = 10_000, 10**9
KINDS = [(0, 1, 3), (1, 2), ()]


def random_head(p, frames, vocab_size=4, deviation=0.5):
    """Returns a head, some encoded frames, and its search's frames for those."""
    tf.random.set_seed(0)
    head = with_random_weights(p.Instantiate(4, vocab_size), deviation)
    encoded = Padded(tf.random.normal([1, frames, 4]), tf.constant([frames]))
    return head, encoded, head.search_frames(encoded.values)[0].numpy()


def searched(head, frames, size, fusion=PLAIN):
    search = head.make_frame_searcher().start(fusion, size, NO_HORIZON)
    search.advance(frames)
    return search.results()


def every_path(head, frames, most_tokens):
    """Yields each path past the last frame: its tokens' (id, first, last frame), and its score."""
    p = head.p

    @functools.cache
    def prediction(ids):
        return head.predictor(tf.constant([[0, *ids]]))[0, -1].numpy()

    def log_probs(layer, hidden):
        logits = hidden @ layer.kernel.numpy() + layer.bias.numpy()
        return logits - np.logaddexp.reduce(logits)

    @functools.cache
    def steps(t, ids):
        hidden = np.maximum(frames[t] + prediction(ids), 0)
        tokens = list(enumerate(log_probs(head.output, hidden)))
        if not p.durations:
            return [(id, int(not id), a) for id, a in tokens]
        durations = list(zip(p.durations, log_probs(head.duration_output, hidden), strict=True))
        return [(id, d, a + b) for id, a in tokens for d, b in durations if id or d]

    def paths(t, tokens, score):
        if t >= len(frames):
            yield tokens, score
            return
        for id, duration, log_prob in steps(t, tuple(each[0] for each in tokens)):
            more = [(id, t, min(t + max(duration, 1), len(frames)) - 1)] if id else []
            in_frame = sum(each[1] == t for each in tokens + more)
            if len(tokens + more) <= most_tokens and in_frame <= p.max_tokens_per_frame:
                yield from paths(t + duration, tokens + more, score + log_prob)

    return paths(0, [], 0.0)


@pytest.mark.parametrize("durations", KINDS)
def test_a_wide_beam_sums_every_path_and_an_alignment_is_the_best_one(durations):
    p = TdtHead.Params(dim=5, num_layers=2, durations=durations, max_tokens_per_frame=2)
    head, _, frames = random_head(p, frames=3)
    by_ids = collections.defaultdict(list)
    for tokens, score in every_path(head, frames, most_tokens=3):
        by_ids[tuple(each[0] for each in tokens)].append((score, tokens))

    for fusion in (PLAIN, HOT):
        found = {tuple(ids_of(each)): each for each in searched(head, frames, WIDE, fusion)}
        for ids, paths in by_ids.items():
            total = np.logaddexp.reduce([score for score, _ in paths]) + fusion.score(ids)
            assert found[ids][1] == pytest.approx(total, abs=2e-3)
            assert [each[:3] for each in found[ids][0]] == max(paths)[1]
    searcher = head.make_frame_searcher()
    for ids, paths in by_ids.items():
        if len(ids) <= 2:  # An alignment has no limit within one frame.
            tokens, score = searcher.align(frames, ids)
            assert score == pytest.approx(max(paths)[0], abs=1e-4)
            assert [each[:3] for each in tokens] == max(paths)[1]
    assert searcher.align(frames, [1] * (4 if durations == (1, 2) else 7)) is None
    assert searcher.align(frames[:0], []) == ([], 0)
    assert searcher.align(frames[:0], [1]) is None


@pytest.mark.parametrize("durations", KINDS)
def test_the_head_keeps_its_contract(durations):
    testing.check_head(TdtHead.Params(dim=6, durations=durations, max_tokens_per_frame=3))


@pytest.mark.parametrize("durations", KINDS)
def test_long_input_gives_the_same_whole_in_chunks_and_in_a_batch_and_aligns(durations):
    p = TdtHead.Params(dim=40, num_layers=2, durations=durations, max_tokens_per_frame=2)
    head, _, frames = random_head(p, frames=900, vocab_size=70, deviation=0.3)
    searcher, fusion = head.make_frame_searcher(), Fusion([""] * 70, None, {})
    for size in (1, 5):
        whole, stream = (searcher.start(fusion, size, 10) for _ in range(2))
        whole.advance(frames)
        settled = []
        for chunk in np.array_split(frames, 130):
            stream.advance(chunk)
            settled += stream.best(len(settled))[: stream.settled - len(settled)]
        tokens = whole.results()[0][0]
        assert stream.results() == whole.results()
        assert len(settled) > 200
        assert settled == tokens[: len(settled)]

    rows = [frames[:50], frames[:0], frames[7:9], frames[100:171], frames[300:340], frames[5:66]]
    alone = [searched(head, each, 1, fusion)[0] for each in rows]
    assert searcher.search_greedily(rows) == alone

    aligned, _ = searcher.align(frames, [each[0] for each in tokens])
    edges = [frame for token in aligned for frame in token[1:3]]
    assert edges == sorted(edges)
    assert edges[-1] < len(frames)
    assert [each[0] for each in aligned] == [each[0] for each in tokens]


def test_a_hypothesis_that_is_pruned_and_made_again_within_a_frame_can_go_on():
    head, _, frames = random_head(TdtHead.Params(dim=8), frames=3000, deviation=0.6)
    head.duration_output.bias.assign([3, 0, 0, 0, 0])
    head.output.bias.assign([-1, 2, 0, 0])
    searcher = head.make_frame_searcher()
    for size, fusion in itertools.product([2, 3, 5, 8], [PLAIN, HOT]):
        search = searcher.start(fusion, size, 20)
        search.advance(frames)
        texts = [tuple(ids_of(each)) for each in search.results()]
        assert 0 < len(texts) == len(set(texts)) <= size


def test_a_token_that_never_moves_on_stops_at_the_limit():
    head, encoded, frames = random_head(TdtHead.Params(dim=4, max_tokens_per_frame=3), frames=2)
    head.duration_output.bias.assign([50, 0, 0, 0, 0])
    for best, expected in ((2, [2] * 6), (0, [])):
        head.output.bias.assign(50 * tf.one_hot(best, 4))
        assert rows_of(head.decode(encoded)) == [expected]
        assert ids_of(searched(head, frames, 1)[0]) == expected


class Doubled(tf.Module):
    def __init__(self, layer):
        self.layer = layer

    def __call__(self, x):
        return 2 * self.layer(x)


class Adapted(TdtHead):
    def __init__(self, p, input_dim, vocab_size):
        super().__init__(p, input_dim, vocab_size)
        self.output, self.predictor.output = Doubled(self.output), Doubled(self.predictor.output)

    def logits_for_search(self, logits):
        return tf.where(tf.range(logits.shape[-1]) == 3, -np.inf, logits)


class Squared(TdtHead):
    def logits_for_search(self, logits):
        return logits**2


def test_the_searches_follow_a_subclass_or_refuse():
    testing.check_head(Adapted.Params(dim=6))
    with pytest.raises(UserError, match="Squared has no beam search"):
        random_head(Squared.Params(dim=6), 1)[0].make_frame_searcher()
    with pytest.raises(UserError, match="must rise and include 1"):
        TdtHead.Params(durations=(0, 2)).Instantiate(4, 4)


@pytest.mark.parametrize(
    "p", [CtcHead.Params(), TransducerHead.Params(dim=6), TdtHead.Params(dim=6)]
)
def test_forbidden_tokens_give_way_to_others_and_not_to_the_blank(p):
    head, encoded, _ = random_head(p, frames=6, deviation=0.1)
    head.output.bias.assign([4.0, 0, 8, 2])  # The blank is the second likeliest.
    labels = Padded(tf.constant([[2]]), tf.constant([1]))
    loss = head.loss(encoded, labels, None).numpy()
    assert set(*rows_of(head.decode(encoded))) == {2}

    head.forbid_tokens([2])

    frames = head.search_frames(encoded.values)[0].numpy()
    (decoded,) = rows_of(head.decode(encoded))
    assert set(decoded) == {3}
    assert ids_of(searched(head, frames, 1)[0]) == decoded
    if isinstance(head, TdtHead):
        assert ids_of(*head.make_frame_searcher().search_greedily([frames])) == decoded
    assert {id for each in searched(head, frames, 8, HOT) for id in ids_of(each)} <= {1, 3}
    assert head.loss(encoded, labels, None).numpy() == loss
    if not isinstance(head, CtcHead):  # A transcriber aligns that one by its `ctc_logits`.
        assert head.make_frame_searcher().align(frames, [2])[0][0][3] > -0.1


@pytest.mark.parametrize(("directions", "forget_bias"), [([], 0), ([2], 1)])
def test_the_lstms_own_gradient_is_that_of_its_steps(directions, forget_bias):
    tf.random.set_seed(0)
    inputs = [tf.random.normal([5, *directions, 3, 16]), tf.random.normal([*directions, 4, 16])]
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(inputs)
        outputs, steps = lstm_outputs(*inputs, forget_bias), []
        output = cell = tf.zeros([*directions, 3, 4])
        for gates in inputs[0]:
            output, cell = lstm_step(gates + output @ inputs[1], cell, forget_bias)
            steps.append(output)
        expected = tf.stack(steps)

    np.testing.assert_allclose(outputs, expected, atol=1e-6)
    up = tf.random.normal(outputs.shape)
    found = (tape.gradient(each, inputs, up) for each in (outputs, expected))
    for ours, theirs in zip(*found, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
