"""Each search, made wide enough, against trying every sequence."""

import collections
import itertools
import types

import numpy as np
import pytest
import tensorflow as tf

from asrkit._decoding.arpa_files import read_arpa
from asrkit._searching.attention_search import AttentionSearcher, padded_ids
from asrkit._searching.search import Search
from asrkit.core import Padded
from asrkit.ops import _search
from asrkit.tasks.asr import CtcHead, LstmHead, TransducerHead, TransformerHead
from asrkit.tasks.asr._attention_decoder import TracedAttentionDecoder
from support.arpa_files import random_arpa, sentence_score
from support.random_models import with_random_weights

SPELLINGS = ["", "a", " b", " "]
WIDE, NO_HORIZON = 10_000, 10**9
HOTWORDS = {"a b": 1.5, "ba": 0.7}
PLAIN = _search.Fusion(SPELLINGS, None, {})


@pytest.fixture(params=["plain", "fused"])
def scoring(request, tmp_path):
    """A fusion, and what it should add to a sequence by KenLM and by counting."""
    if request.param == "plain":
        return PLAIN, lambda ids: 0
    path = random_arpa(tmp_path / "lm.arpa", ["a", "b", "aa", "ba", "baa"], order=3, seed=1)
    model, score = read_arpa(path), sentence_score(path)

    def added(ids):
        words = "".join(SPELLINGS[id] for id in ids).split()
        unknown_letters = sum(len(word) for word in words if word not in model.words)
        bonuses = sum(
            bonus
            for phrase, bonus in HOTWORDS.items()
            for at in range(len(words))
            if words[at : at + len(phrase.split())] == phrase.split()
        )
        return 0.4 * np.log(10) * (score(words) - unknown_letters) + 0.8 * len(words) + bonuses

    words = _search.WordScores(model, model.words, [], 0.4, 0.8)
    return _search.Fusion(SPELLINGS, words, HOTWORDS), added


def every_sequence(longest):
    return [s for size in range(longest + 1) for s in itertools.product([1, 2, 3], repeat=size)]


def log_likelihoods(head, encoded, sequences):
    """By the loss that trains the head."""
    copies = Padded(np.stack([encoded] * len(sequences)), np.int32([len(encoded)] * len(sequences)))
    return -head.loss(
        Padded(*map(tf.constant, copies)), Padded(*map(tf.constant, padded_ids(sequences))), None
    ).numpy()


def ids_of(tokens):
    return tuple(token[0] for token in tokens)


def assert_best_five(results, sequences, scores, added):
    totals = scores + [added(each) for each in sequences]
    best = np.argsort(-totals)[:5]
    assert [ids_of(tokens) for tokens, _ in results[:5]] == [sequences[n] for n in best]
    np.testing.assert_allclose([score for _, score in results[:5]], totals[best], atol=2e-4)


def frame_head(kind, seed, frames, **changes):
    tf.random.set_seed(seed)
    p = CtcHead.Params() if kind == "ctc" else TransducerHead.Params(dim=6, **changes)
    encoded = 3 * tf.random.normal([frames, 4]).numpy()
    head = with_random_weights(p.Instantiate(4, 4), 0.6)
    return head, encoded, head.search_frames(tf.constant(encoded)).numpy()


@pytest.mark.parametrize("seed", range(5))
def test_ctc(scoring, seed):
    (fusion, added), (head, encoded, frames) = scoring, frame_head("ctc", seed, frames=5)
    search = head.make_frame_searcher().start(fusion, WIDE, NO_HORIZON)
    search.advance(frames)
    sequences = every_sequence(5)
    assert_best_five(search.results(), sequences, log_likelihoods(head, encoded, sequences), added)


def narrow_ctc(fusion, frames):
    search = _search.CtcSearch(fusion, 3, NO_HORIZON)
    search.advance(frames)
    return {ids_of(tokens): score for tokens, score in search.results()}


@pytest.mark.parametrize("seed", range(3))
def test_a_narrow_ctc_beam_keeps_the_best_of_every_extension(seed):
    _, _, frames = frame_head("ctc", seed, frames=60)
    frames, beam = np.maximum(frames, -12), {(): (0, -np.inf)}  # After a blank, and after a token.
    for frame in frames.tolist():
        found = collections.defaultdict(lambda: np.full(2, -np.inf))
        for ids, (blank, token) in beam.items():
            either, last = np.logaddexp(blank, token), ids[-1] if ids else 0
            found[ids] = np.logaddexp(found[ids], [either + frame[0], token + frame[last]])
            for id in (1, 2, 3):
                reached = (blank if id == last else either) + frame[id]
                found[*ids, id] = np.logaddexp(found[*ids, id], [-np.inf, reached])
        beam = dict(sorted(found.items(), key=lambda each: -np.logaddexp(*each[1]))[:3])
    assert narrow_ctc(PLAIN, frames) == pytest.approx({k: np.logaddexp(*beam[k]) for k in beam})


@pytest.mark.parametrize("bonus", [-3, 8])
def test_the_bound_on_a_language_models_gain_loses_no_hypothesis(tmp_path, bonus):
    model = read_arpa(random_arpa(tmp_path / "lm.arpa", ["a", "aa", "ba", "baa"], order=2, seed=1))
    words = _search.WordScores(model, model.words, ["baaa"], 1, bonus)
    # With any hotword, every token is scored.
    bound, unbound = (_search.Fusion(SPELLINGS, words, each) for each in ({}, {"z": 0}))
    for seed in range(10):
        _, _, frames = frame_head("ctc", seed, frames=60)
        assert narrow_ctc(bound, frames) == narrow_ctc(unbound, frames)


def transducer_paths(head, encoded, most_per_frame):
    """Yields the tokens of each frame and the log probability, straight from the network."""
    frames, cache = head.from_frames(tf.constant(encoded)), {}
    for path in itertools.product(every_sequence(most_per_frame), repeat=len(encoded)):
        context, total = (0, 0), 0.0
        for time, tokens in enumerate(path):
            for token in (*tokens, 0):
                if (time, context) not in cache:
                    logits = head.joint_logits(
                        frames[time], head.predictor_output(tf.constant(context))
                    )
                    cache[time, context] = tf.nn.log_softmax(logits).numpy()
                total += cache[time, context][token]
                context = (context[1], token) if token else context
        yield path, total


@pytest.mark.parametrize("seed", range(3))
def test_transducer(scoring, seed):
    fusion, added = scoring
    head, encoded, frames = frame_head("transducer", seed, frames=3, max_tokens_per_frame=2)
    sums = {}
    for path, score in transducer_paths(head, encoded, 2):
        sums[sum(path, ())] = np.logaddexp(sums.get(sum(path, ()), -np.inf), score)
    search = head.make_frame_searcher().start(fusion, WIDE, NO_HORIZON)
    search.advance(frames)
    assert_best_five(search.results(), list(sums), np.array(list(sums.values())), added)


@pytest.fixture(
    scope="module",
    params=[TransformerHead.Params(dim=8, num_blocks=2, num_heads=2), LstmHead.Params(dim=6)],
    ids=["transformer", "lstm"],
)
def attention(request):
    head = request.param.Instantiate(4, 4)
    return head, AttentionSearcher(TracedAttentionDecoder(head, 4))


@pytest.mark.parametrize(("ctc_weight", "rescore"), [(0, False), (0.4, False), (0.4, True)])
def test_attention_alone_jointly_and_rescoring(attention, scoring, ctc_weight, rescore):
    (head, searches), (fusion, added), sequences = attention, scoring, every_sequence(4)
    p = Search.Params(nbest=5, ctc_weight=ctc_weight)
    search = types.SimpleNamespace(p=p, fusion=fusion, beam_width=WIDE)
    seed = round(10 * ctc_weight) + rescore + 2 * fusion.is_empty  # Another for each case.
    ctc, encoded, frames = frame_head("ctc", seed, frames=4)
    scores = log_likelihoods(with_random_weights(head, 0.6), encoded, sequences)
    if ctc_weight:
        scores += ctc_weight * (log_likelihoods(ctc, encoded, sequences) - scores)
    if rescore:
        first_pass = _search.CtcSearch(fusion, WIDE, NO_HORIZON)
        first_pass.advance(frames)
        results = searches.rescore(search, encoded, first_pass.results())
    else:
        results = searches.search(search, encoded, frames if ctc_weight else None)
    assert_best_five(results, sequences, scores, added)


def test_attention_that_never_ends_is_stopped_at_a_token_for_each_frame():
    search, steps = _search.AttentionSearch(PLAIN, 3, 1, 50, 0, np.zeros([0, 4])), 0
    rows = 1
    while rows:
        rows, steps = len(search.step(np.tile([-1e3, -1, -1, -1], (rows, 1)))[0]), steps + 1
    assert steps == 51


@pytest.mark.parametrize("size", [1, 4])
def test_a_transducer_that_never_says_blank_is_stopped_in_each_frame(size):
    head, _, frames = frame_head("transducer", 0, frames=200, max_tokens_per_frame=3)
    head.output.bias.assign([-30, 0, 0, 0])
    search = head.make_frame_searcher().start(_search.Fusion(SPELLINGS, None, {"b": 50}), size, 25)
    search.advance(frames)
    assert len(search.results()[0][0]) == 600


@pytest.mark.parametrize("kind", ["ctc", "transducer"])
def test_native_greedy_search_is_the_graphs(kind):
    for seed in range(2):
        head, encoded, frames = frame_head(kind, seed, frames=25)
        search = head.make_frame_searcher().start(PLAIN, 1, NO_HORIZON)
        search.advance(frames)
        decode = tf.function(head.decode, autograph=False)
        expected = decode(Padded(tf.constant([encoded]), tf.constant([25]))).values[0]
        assert ids_of(search.results()[0][0]) == tuple(expected.numpy())


@pytest.mark.parametrize("kind", ["ctc", "transducer"])
def test_a_settled_token_is_never_taken_back_and_the_rest_stays_short(kind):
    head, _, frames = frame_head(kind, 1, frames=300)
    search, seen = head.make_frame_searcher().start(PLAIN, 8, 10), []
    for time, frame in enumerate(frames):
        search.advance(frame[np.newaxis])
        seen.append(search.best(0)[: search.settled])
        assert all(time - token[2] <= 10 for token in search.best(search.settled))
    assert len(seen[-1]) > 50
    for tokens, _ in search.results():
        assert all(tokens[: len(each)] == each for each in seen)


@pytest.mark.parametrize("ids", [(), (1,), (1, 1), (2, 1, 3), (1, 1, 1, 2)])
def test_ctc_alignment_is_the_likeliest_path(ids):
    _, _, frames = frame_head("ctc", len(ids), frames=5)
    paths = {
        path: frames[range(5), path].sum()
        for path in itertools.product(range(4), repeat=5)
        if tuple(id for id, _ in itertools.groupby(path) if id) == ids
    }
    found = _search.align_ctc(frames, ids)
    if not paths:
        assert found is None
        return
    path = [0] * 5
    for id, first, last, log_prob in found[0]:
        path[first : last + 1] = [id] * (last + 1 - first)
        assert log_prob == frames[first : last + 1, id].max()
    assert tuple(path) == max(paths, key=paths.get)
    assert found[1] == pytest.approx(max(paths.values()), abs=1e-4)


@pytest.mark.parametrize("ids", [(), (3,), (1, 1), (2, 1, 3)])
def test_transducer_alignment_is_the_likeliest_path(ids):
    head, encoded, frames = frame_head("transducer", len(ids), frames=2)
    paths = {p: score for p, score in transducer_paths(head, encoded, 3) if sum(p, ()) == ids}
    tokens, score = head.make_frame_searcher().align(frames, ids)
    path = tuple(tuple(id for id, frame, _, _ in tokens if frame == time) for time in range(2))
    assert path == max(paths, key=paths.get)
    assert score == pytest.approx(paths[path], abs=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_a_transducers_beam_has_the_times_of_the_likeliest_path(seed):
    head, encoded, frames = frame_head("transducer", seed, frames=3, max_tokens_per_frame=2)
    paths = sorted(transducer_paths(head, encoded, 2), key=lambda each: each[1])
    times = {sum(p, ()): [time for time, ids in enumerate(p) for _ in ids] for p, _ in paths}
    search = head.make_frame_searcher().start(PLAIN, WIDE, NO_HORIZON)
    search.advance(frames)
    found = [tokens for tokens, _ in search.results()[:50]]
    assert [[token[1] for token in each] for each in found] == [times[ids_of(e)] for e in found]


def test_faint_chances_before_a_ctc_token_do_not_add_up_to_take_its_time():
    chances = np.array([0.05, 1e-9] * 20 + [0.4, 1e-9])
    frames = np.log(np.stack([1 - chances, chances, *np.full([2, 42], 1e-9)], axis=1))
    search = _search.CtcSearch(PLAIN, 8, NO_HORIZON)
    search.advance(frames)
    assert search.results()[0][0] == [(1, 40, 40, pytest.approx(np.log(0.4)))]


def test_a_transcript_far_longer_than_the_aligners_reach_is_aligned_in_full():
    head, encoded, frames = frame_head("transducer", 0, frames=150)
    ids = np.random.default_rng(0).integers(1, 4, 400).tolist()
    tokens, score = head.make_frame_searcher().align(frames, ids)
    assert list(ids_of(tokens)) == ids
    assert [token[1] for token in tokens] == sorted(token[1] for token in tokens)
    assert score <= log_likelihoods(head, encoded, [ids])[0]
    assert head.make_frame_searcher().align(frames[:10], ids) is None


def test_nan_is_refused_and_no_frames_give_no_tokens():
    search = _search.CtcSearch(PLAIN, 4, 10)
    with pytest.raises(OverflowError, match="NaN"):
        search.advance(np.full([2, 4], np.nan))
    search.advance(np.zeros([0, 4]))
    assert search.results() == [([], 0)]
