"""Whisper's searches and word times, on a tiny model and against brute force."""

import itertools

import numpy as np
import pytest
import tensorflow as tf

from asrkit import UserError
from asrkit._searching.whisper import cache, timing
from asrkit._searching.whisper.rules import log_sum
from asrkit._searching.whisper.searches import Beam, Sampler, run_searches
from asrkit._searching.whisper.windows import Request
from asrkit.core import Padded
from asrkit.ops._search import Fusion
from asrkit.tasks.asr import Search, SuppressTokens
from asrkit.tasks.asr._attention import teacher_forced
from asrkit.tasks.asr._whisper.network import _HeadFilters
from support.whisper_models import shared


@pytest.fixture
def decoder():
    yield shared().decoder
    shared().decoder.set_search(Search.Params())


def mixed_requests(decoder):
    windows, prompt = shared().windows, decoder.prompt_ids("the cat in a hat " * 9)
    return [
        Request(windows[0]),
        Request(windows[1], "fa", "translate", prompt),
        Request(windows[1], prompt=prompt[:2], timestamps=True),
        Request(windows[3], temperature=0.7, seed=3),
        Request(windows[4], "French"),
    ]


@pytest.mark.parametrize("search", [{}, {"beam_size": 4, "nbest": 3}])
def test_no_row_depends_on_the_others_or_on_the_size_of_a_step(decoder, monkeypatch, search):
    decoder.set_search(Search.Params(**search))
    requests = mixed_requests(decoder)
    together = decoder.decode(requests)
    monkeypatch.setattr(cache, "_MOST_TOKENS", 3)
    assert together == [decoder.decode([each])[0] for each in requests]
    assert [len(x.hypotheses) for x in together] == ([3, 3, 3, 1, 3] if search else [1] * 5)


def test_the_cache_for_a_gpu_gives_the_same(decoder, monkeypatch):
    expected = decoder.decode(requests := mixed_requests(decoder))
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["a GPU"])
    assert decoder.decode(requests) == expected


def test_the_searches_agree_with_what_training_computes(decoder):
    head, windows = shared().head, shared().windows[:3]
    encoded = Padded(tf.stack([each.encoded for each in windows]), tf.constant([100] * 3))
    greedy = [each.hypotheses[0].ids for each in decoder.decode(list(map(Request, windows)))]
    ids, lengths = map(np.asarray, head.decode(encoded))
    assert [row[:size].tolist() for row, size in zip(ids, lengths, strict=True)] == greedy

    decoder.set_search(Search.Params(beam_size=12, nbest=8))  # Enough to reuse slots of the cache.
    hypotheses = decoder.decode([Request(windows[2])])[0].hypotheses
    assert [x.score for x in hypotheses] == sorted((x.score for x in hypotheses), reverse=True)
    for each in hypotheses:
        labels = Padded(tf.constant([each.ids]), tf.constant([len(each.ids)]))
        logits = teacher_forced(head, Padded(*(x[2:] for x in encoded)), labels, None).logits
        expected = [
            tf.nn.log_softmax(head.apply_logit_filters(logits[:, at], labels.values[:, :at]))[0, id]
            for at, id in enumerate([*each.ids, 0])
        ]
        np.testing.assert_allclose(each.log_probs, expected, atol=1e-4)


def test_a_beam_writes_a_hotword(decoder, tmp_path):
    request = Request(shared().windows[0])
    plain = decoder.text(decoder.decode([request])[0].hypotheses[0].ids)
    (tmp_path / "hotwords.txt").write_text("cat :8")
    decoder.set_search(Search.Params(hotwords=str(tmp_path / "hotwords.txt")))
    favoured = decoder.text(decoder.decode([request])[0].hypotheses[0].ids)
    assert "cat" in favoured.lower().split()
    assert "cat" not in plain.lower().split()


def run_on_table(search, table):
    """Searches a decoder whose logits depend on the place and the last token."""

    def advance(states, ids):
        return [n + 1 for n in states], table[states[0] + 1, ids]

    run_searches([search], [[]], [0], table[0, :1].copy(), advance)
    return search.results()


@pytest.mark.parametrize("seed", range(5))
def test_a_wide_beam_finds_the_best_means(seed):
    table = np.random.default_rng(seed).normal(size=[4, 4, 4]).astype(np.float32)
    log_probs = table - np.logaddexp.reduce(table, -1, keepdims=True)

    def mean(ids):
        path = [0, *ids, 0]
        return sum(log_probs[n, a, b] for n, (a, b) in enumerate(itertools.pairwise(path[:5]))) / (
            len(ids) + 1
        )

    texts = [ids for size in range(5) for ids in itertools.product([1, 2, 3], repeat=size)]
    found = run_on_table(Beam(4, Fusion([""] * 4, None, {}), 200, len(texts)), table)
    assert [tuple(each.ids) for each in found[:9]] == sorted(texts, key=mean, reverse=True)[:9]
    assert [x.mean_log_prob for x in found] == pytest.approx([mean(x.ids) for x in found], abs=1e-5)


def test_samples_follow_the_tempered_distribution():
    table = np.float32([[[0, 1, -np.inf, 0.5]]])
    drawn = [run_on_table(Sampler(1, 0.5, seed), table)[0].ids or [0] for seed in range(2000)]
    expected = np.exp(2 * table[0, 0] - log_sum(2 * table[0, 0]))
    np.testing.assert_allclose(np.bincount(np.ravel(drawn)) / 2000, expected, atol=0.03)


def test_a_head_s_logit_filters_are_applied(decoder):
    request = Request(shared().windows[0])
    first = decoder.decode([request])[0].hypotheses[0].ids[0]
    p = shared().head.p.Copy().Set(logit_filters=[SuppressTokens.Params(ids=(first,))])
    rule = _HeadFilters(p.Instantiate(16, len(shared().own_ids)))
    assert first not in decoder.decode([request._replace(rules=[rule])])[0].hypotheses[0].ids


def test_a_language_that_the_model_lacks_is_named(decoder):
    with pytest.raises(UserError, match="does not know German"):
        decoder.check("de", None)


@pytest.mark.parametrize("shape", [(1, 1), (1, 4), (4, 1), (3, 5), (5, 3), (4, 6)])
def test_warping_takes_the_best_path(shape):
    gains = np.random.default_rng(sum(shape)).normal(size=shape)

    def paths(row, column):
        if (row, column) == (0, 0):
            yield [(0, 0)]
        for before in ((row - 1, column), (row, column - 1), (row - 1, column - 1)):
            if min(before) >= 0:
                yield from ([*path, (row, column)] for path in paths(*before))

    best = max(paths(shape[0] - 1, shape[1] - 1), key=lambda path: sum(gains[x] for x in path))
    starts = [min(column for row, column in best if row == n) for n in range(shape[0])]
    assert timing.warp(gains).tolist() == starts


def test_attention_is_smoothed_by_a_median():
    weights = np.random.default_rng(0).random([3, 20], np.float32)
    padded = np.pad((weights - weights.mean(0)) / weights.std(0), [(0, 0), (3, 3)], "reflect")
    medians = np.median(np.lib.stride_tricks.sliding_window_view(padded, 7, 1), -1)
    np.testing.assert_allclose(timing._contrasted(weights), medians, atol=1e-6)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("شما the cat", ["شما", "the", "cat"]),
        ("你好,cat", ["你", "好,", "cat"]),
        ("A [noise] CAT.", ["A", "[noise]", "CAT."]),
        ("", []),
    ],
)
def test_a_text_whose_tokens_split_characters_is_aligned(decoder, text, words):
    found = decoder.align(shared().windows[1], text, "en").words
    assert [each.word for each in found] == words
    edges = [0, *(time for each in found for time in (each.start, each.end)), 0.8]
    assert edges == sorted(edges)
    if "[" not in text:
        timed = decoder.words(shared().windows[1], decoder.prompt_ids(text), "en")
        assert [each.word for each in timed] == words


def test_a_text_that_cannot_fit_is_not_aligned(decoder):
    assert decoder.align(shared().windows[4], "x" * 30) is None
    assert decoder.align(shared().windows[2], "the cat in a hat") is None
