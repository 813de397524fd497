"""CTC-CRF: its n-gram model against counting by hand, and its normaliser against every path."""

import collections
import itertools
import math

import numpy as np
import pytest
import tensorflow as tf

from asrkit import testing
from asrkit.core import Padded, Seed
from asrkit.layers import Chunks, Conformer
from asrkit.ops._crf import crf_normalizer
from asrkit.ops._found import ids_of
from asrkit.tasks.asr import CtcCrfHead, Search
from asrkit.tasks.asr._crf_graph import estimate_graph
from support.arpa_files import random_arpa
from support.tiny_tasks import Spelled

CLASSES = 4


def random_texts(seed, count=60):
    random = np.random.default_rng(seed)
    sizes = random.integers(0, 12, count)
    return [random.choice([1, 2, 3], size, p=[0.6, 0.3, 0.1]).tolist() for size in sizes]


def estimated(texts, contexts):
    halves = (texts[: len(texts) // 2], texts[len(texts) // 2 :])
    return estimate_graph([tf.ragged.constant(x, tf.int32, 1) for x in halves], contexts)


def probability(graph, text):
    state, found = 0, 1.0
    for token in text:
        arcs = np.flatnonzero((graph.sources == state) & (graph.tokens[graph.targets] == token))
        if not len(arcs):
            return 0.0
        (arc,) = arcs
        state, found = graph.targets[arc], found * float(graph.probabilities[arc])
    return found


@pytest.mark.parametrize("contexts", [0, 1, 7, 40, 10_000])
def test_the_model_conditions_on_the_longest_of_the_commonest_histories(contexts):
    texts = [(0, *text) for text in random_texts(contexts)]
    seen = collections.Counter(
        text[at : at + size]
        for text in texts
        for size in range(2, 7)
        for at in range(len(text) - size + 1)
    )
    least = next(n for n in itertools.count(2) if sum(x >= n for x in seen.values()) <= contexts)

    def steps(text):
        for at in range(1, len(text)):
            suffixes = (text[first:at] for first in range(at))
            yield next(x for x in suffixes if len(x) == 1 or seen[x] >= least), text[at]

    counts = collections.Counter(step for text in texts for step in steps(text))
    totals = collections.Counter(history for history, _ in counts.elements())
    expected = [math.prod(counts[x] / totals[x[0]] for x in steps(text)) for text in texts]
    graph, entropy = estimated([text[1:] for text in texts], contexts)
    assert [probability(graph, text[1:]) for text in texts] == pytest.approx(expected, rel=1e-5)
    assert entropy == pytest.approx(-np.log(expected).sum() / counts.total())
    assert len(graph.tokens) <= contexts + CLASSES


def by_listing(log_probs, graph):
    total, posteriors = 0.0, np.zeros(log_probs.shape)
    for path in itertools.product(range(CLASSES), repeat=len(log_probs)):
        text = [token for token, _ in itertools.groupby(path) if token]
        at = np.arange(len(path)), np.array(path, int)
        weight = probability(graph, text) * np.exp(log_probs[at].sum())
        total += weight
        posteriors[at] += weight
    return np.log(total), posteriors / total


def normalizer(values, lengths, graph, compiled):
    @tf.function(jit_compile=compiled)
    def with_gradient(values):
        with tf.GradientTape() as tape:
            tape.watch(values)
            totals = crf_normalizer(Padded(values, tf.constant(lengths)), graph)
        return totals, tape.gradient(totals, values)

    return [each.numpy() for each in with_gradient(tf.constant(values, tf.float32))]


@pytest.mark.parametrize("compiled", [False, True])
def test_the_normalizer_and_its_gradient_are_sums_over_every_path(compiled):
    graph, _ = estimated(random_texts(1), 12)
    lengths = [5, 0, 1, 3, 2, 4, 2, 1, 4, 3]  # More rows than the kernel has lanes.
    values = 2 * np.random.default_rng(2).normal(size=[len(lengths), 6, CLASSES]) - 2
    values[np.arange(6) >= np.array(lengths)[:, None]] = np.nan
    totals, gradient = normalizer(values, lengths, graph, compiled)
    for row, length in enumerate(lengths):
        total, posteriors = by_listing(values[row, :length], graph)
        assert totals[row] == pytest.approx(total, abs=1e-4)
        np.testing.assert_allclose(gradient[row, :length], posteriors, atol=1e-5)
        assert not gradient[row, length:].any()


def test_both_forms_agree_on_long_confident_outputs_that_the_graph_forbids():
    graph, _ = estimated([[1, 2, 3] * 9, [1, 2, 2, 3]], 20)
    values = tf.nn.log_softmax(40 * np.random.default_rng(3).normal(size=[2, 2000, CLASSES]))
    native, plain = (normalizer(values.numpy(), [2000, 1500], graph, x) for x in (False, True))
    assert all(np.isfinite(each).all() for each in (*native, *plain))
    np.testing.assert_allclose(native[0], plain[0], rtol=1e-3)
    assert np.abs(native[1]).max() <= 1.001


def test_the_kernel_refuses_an_arc_that_leaves_the_graph():
    graph, _ = estimated(random_texts(1), 3)
    with pytest.raises(tf.errors.InvalidArgumentError, match="arc 0 leaves the graph"):
        normalizer(
            np.zeros([1, 2, CLASSES]), [2], graph._replace(sources=graph.sources + 99), False
        )


def test_the_probabilities_of_all_texts_add_up_to_one():
    head = CtcCrfHead.Params(plain_weight=0, smoothing=0).Instantiate(5, CLASSES)
    head.learn_from_labels([tf.ragged.constant(random_texts(4), tf.int32)])
    graph, entropy = estimated(random_texts(4), head.p.contexts)
    texts = [x for size in range(4) for x in itertools.product([1, 2, 3], repeat=size)]
    texts = list(itertools.compress(texts, head.min_frames(tf.ragged.constant(texts)) <= 3))
    labels = tf.ragged.constant(texts, tf.int32)
    counts = tf.cast(labels.row_lengths(), tf.int32)
    frames = tf.repeat(8 * tf.random.stateless_normal([1, 3, 5], [0, 1]), len(texts), 0)
    encoded = Padded(frames, tf.fill([len(texts)], 3))
    losses = head.loss(encoded, Padded(labels.to_tensor(), counts), Seed(tf.constant([1, 2])))
    own = [probability(graph, text) * math.exp(entropy * len(text)) for text in texts]
    assert np.exp(-losses.numpy()) @ own == pytest.approx(1, abs=1e-4)


def test_the_head_keeps_the_contract():
    testing.check_head(CtcCrfHead.Params())


@pytest.mark.parametrize(
    ("tokens", "has_lm", "expected"),
    [("ab ", True, "b"), ("ab ", False, "a"), ("ab AB,.", True, "a")],
)
def test_only_a_language_model_that_scores_every_token_gets_the_crf(
    tmp_path, tokens, has_lm, expected
):
    vocabulary = Spelled(*map(str.encode, tokens))
    size, (a, b) = len(vocabulary.token_bytes()), vocabulary.encode("ab")
    head = CtcCrfHead.Params().Instantiate(3, size)
    head.output.bias.assign(30 * tf.one_hot(a, size))
    head.crf_output.bias.assign(30 * tf.one_hot(b, size))
    lm = str(random_arpa(tmp_path / "lm", ["a", "b"], 2, 0)) if has_lm else None
    fusion = Search.Params(lm=lm).Instantiate(vocabulary, False).fusion
    search = head.make_frame_searcher().start(fusion, 4, 100)
    search.advance(head.search_frames(tf.zeros([1, 2, 3]))[0].numpy())
    assert vocabulary.decode(ids_of(search.results()[0])) == expected


@pytest.mark.parametrize("chunks", [None, Chunks.Params(size=2, training_sizes=(2,), history=4)])
def test_an_encoder_that_upsamples_keeps_the_contract(chunks):
    p = Conformer.Params(dim=12, num_blocks=2, num_heads=2, upsampling=3, chunks=chunks)
    testing.check_layer(encoder := p.Instantiate(8))
    encoded = encoder(Padded(tf.ones([1, 9, 8]), tf.constant([9])))
    assert (encoded.values.shape, encoded.lengths[0]) == ([1, 9, 4], 9)
