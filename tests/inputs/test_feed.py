"""How a step is shared between hosts, split into micro-batches, and given static shapes."""

import functools
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asrkit.inputs import SpeechInput, Words, _shapes
from asrkit.tasks.asr import AsrTask, TransducerHead
from support.corpora import feed_of, fitted, never_lost, open_corpus, some_utterances, write_subset
from support.padding import LibriSpeechPlans


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return open_corpus(write_subset(tmp_path_factory.mktemp("train"), some_utterances(range(5))))


@pytest.fixture(scope="module")
def pipeline(corpus):
    p = SpeechInput.Params(batch_seconds=9, micro_batch_seconds=2.9, speeds=(0.9, 1.1))
    return fitted(p.Set(max_shapes=3), corpus)


@pytest.fixture(scope="module")
def steps(pipeline, corpus):
    @functools.cache
    def first_seven(static, **share):
        return list(feed_of(pipeline, corpus, static=static, **share).steps(range(7), never_lost))

    return first_seven


def utterances(step):
    return [
        (
            features.values[row, : features.lengths[row]].numpy().tobytes(),
            labels.lengths[row].numpy(),
        )
        for (features, labels, _), count in zip(step.batches, step.counts, strict=True)
        for row in range(count)
    ]


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize(("hosts", "devices"), [(2, 1), (3, 2), (9, 1)])
def test_the_hosts_shares_make_up_the_step(steps, static, hosts, devices):
    shares = [steps(static, host=host, hosts=hosts, devices=devices) for host in range(hosts)]

    for whole, *parts in zip(steps(static), *shares, strict=True):
        assert sorted(each for part in parts for each in utterances(part)) == sorted(
            utterances(whole)
        )
        assert np.ptp([sum(part.counts) for part in parts]) <= 1


def test_static_batches_have_few_shapes_and_play_each_speed_of_each_utterance(pipeline, corpus):
    feed = feed_of(pipeline, corpus, static=True)
    turn = range(round(2 * feed.plan.steps_per_epoch))

    steps = list(feed.steps(turn, never_lost))

    shapes = [
        {(*f.values.shape, *labels.values.shape) for f, labels, _ in s.batches} for s in steps
    ]
    assert all(len(each) == 1 for each in shapes)
    assert 1 < len(set.union(*shapes)) <= 3
    features, labels, _ = feed.costliest_batch()
    assert (*features.values.shape, *labels.values.shape) in set.union(*shapes)
    played = [
        zip(c.rows, c.variants, strict=True) for n in turn for c in feed.layout(n).micro_batches
    ]
    assert sorted(itertools.chain(*played)) == list(itertools.product(range(20), range(2)))
    assert steps[-1].epochs == 2
    for step in steps:
        assert sum(step.counts) * step.batches[0].features.values.shape[1] <= 900


@given(
    st.lists(st.integers(1, 40), min_size=1, max_size=9), st.integers(40, 300), st.integers(1, 3)
)
def test_the_buckets_are_within_a_hundredth_of_the_best_by_brute_force(lengths, budget, most):
    lengths = np.array(lengths)

    def padded(edges):
        counts = np.bincount(np.searchsorted(edges, lengths))
        limits = np.minimum(_shapes._divisible(budget // np.array(edges)), counts)
        return np.sum(-(-counts // limits) * limits * edges)

    edges, limits = _shapes.choose_buckets(lengths, budget, most)

    *inner, longest = np.unique(lengths)
    choices = [(*some, longest) for n in range(most) for some in itertools.combinations(inner, n)]
    assert len(edges) <= most
    assert (edges * limits <= budget).all()
    assert padded(edges) <= 1.01 * min(map(padded, choices))


def test_long_and_wordy_utterances_count_for_more(tmp_path):
    kinds = {"short": (5, 5), "long": (20, 20), "wordy": (5, 100)}
    lines = {
        f"{n}-1-{k}": (s, "A " * w) for n, (s, w) in enumerate(kinds.values()) for k in range(8)
    }
    corpus = open_corpus(write_subset(tmp_path, lines))
    p = SpeechInput.Params(tokenizer=Words.Params(), batch_seconds=160, micro_batch_seconds=40)
    pipeline = fitted(p, corpus)

    def most_at_once(kind, task):
        feed = feed_of(pipeline, corpus, task.Instantiate(80, 1024))
        seconds, words = kinds[kind]
        return int(feed._rows_that_fit(16000 * seconds, 100 * seconds - 2, words))

    ctc = AsrTask.Params().FromText("encoder.dim:16;encoder.num_blocks:4")
    transducer = ctc.Copy().Set(heads={"transducer": TransducerHead.Params()})
    assert most_at_once("short", ctc) == most_at_once("wordy", ctc) == 8
    assert most_at_once("long", ctc) == 1  # Two would fit, but for attention's square.
    assert most_at_once("wordy", transducer) < 4 < most_at_once("short", transducer)


@pytest.mark.parametrize("devices", [1, 2])
def test_no_micro_batch_costs_more_than_the_one_that_is_tried_first(pipeline, corpus, devices):
    feed = feed_of(pipeline, corpus, devices=devices)

    def frames(batch):
        return batch.features.values.shape[0] * batch.features.values.shape[1]

    seen = max(frames(b) for step in feed.steps(range(30), never_lost) for b in step.batches)
    assert seen <= frames(feed.costliest_batch()) <= 1.1 * seen


@pytest.fixture(scope="module")
def librispeech(real_data):
    return LibriSpeechPlans(real_data("LibriSpeech"))


@pytest.mark.parametrize(("static", "most"), [(False, 0.03), (True, 0.08)])
@pytest.mark.parametrize(
    ("devices", "micro_batch_seconds"), [(1, 40), (1, 2000), (8, 40), (8, 250)]
)
def test_padding_over_an_epoch_of_960_hours(
    librispeech, static, most, devices, micro_batch_seconds
):
    """On every 25th step. `make check-scale` measures all of them."""
    padding, shapes = librispeech.measure(static, devices, micro_batch_seconds, stride=25)
    assert padding <= most
    assert shapes <= 12
