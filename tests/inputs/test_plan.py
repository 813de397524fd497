import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from asrkit.inputs._plan import BatchPlan, BucketPlan, MixedPlan, partition

some_lengths = st.lists(st.integers(1, 1000), min_size=1, max_size=60).map(np.array)


def epoch(plan, number):
    return [plan[number * plan.steps_per_epoch + step] for step in range(plan.steps_per_epoch)]


@given(
    some_lengths, st.integers(0, 5000), st.floats(0, 1), st.integers(0, 99), st.integers(0, 2**40)
)
def test_an_epoch_has_each_utterance_once_and_no_batch_passes_the_budget(
    lengths, slack, jitter, seed, number
):
    variants = np.stack([lengths, lengths * 9 // 10, lengths * 11 // 10])
    budget = variants.max() + slack

    batches = epoch(BatchPlan(variants, budget, jitter, seed), number)

    assert sorted(np.concatenate([batch.rows for batch in batches])) == list(range(len(lengths)))
    for batch in batches:
        assert 0 < len(batch.rows) * max(variants[batch.variants, batch.rows].max(), 1) <= budget


@given(some_lengths, st.integers(1, 3000))
def test_a_run_of_the_partition_fits_or_is_alone(lengths, budget):
    lengths = np.sort(lengths)
    runs = np.split(lengths, partition(lengths, budget)[1:-1])
    assert all(len(run) == 1 or 0 < len(run) * run.max() <= budget for run in runs)


def realistic(seed=1):
    lengths = np.random.default_rng(0).integers(2 * 16000, 17 * 16000, [1, 5000])
    return lengths[0], BatchPlan(lengths, 200 * 16000, 0.05, seed)


def test_a_step_is_a_function_of_the_seed_and_its_number_alone():
    (_, used), (_, fresh), (_, reseeded) = realistic(), realistic(), realistic(seed=2)
    for step in (0, 700, 3):
        used[step]
    for step in (10**12, 5):  # The first could never be reached by replaying.
        np.testing.assert_array_equal(used[step], fresh[step])
        assert set(used[step].rows) != set(reseeded[step].rows)


def test_members_and_order_change_between_epochs_and_little_is_wasted():
    lengths, plan = realistic()
    first, second = epoch(plan, 0), epoch(plan, 1)

    together = {frozenset(batch.rows) for batch in first} & {frozenset(b.rows) for b in second}
    assert len(together) <= 1
    assert [len(batch.rows) for batch in first] != [len(batch.rows) for batch in second]
    assert not set(first[0].seeds) & set(np.concatenate([batch.seeds for batch in second]))
    padded = sum(len(batch.rows) * lengths[batch.rows].max() for batch in first)
    assert lengths.sum() / padded > 0.97
    assert padded / (len(first) * 200 * 16000) > 0.9


def test_utterances_of_equal_length_mix_too():
    plan = BatchPlan(np.full([1, 100], 10), 100, 0.0, seed=1)
    assert not {frozenset(b.rows) for b in epoch(plan, 0)} & {
        frozenset(b.rows) for b in epoch(plan, 1)
    }


@given(some_lengths, st.integers(0, 99))
def test_sorted_epochs_go_from_short_to_long(lengths, seed):
    plan = BatchPlan(lengths[np.newaxis], 1000, 0.0, seed, sorted_epochs=2)
    for number in (0, 1):
        order = np.concatenate([lengths[batch.rows] for batch in epoch(plan, number)])
        assert order.tolist() == sorted(lengths)


def test_later_epochs_are_shuffled():
    lengths = np.arange(1, 200)
    plan = BatchPlan(lengths[np.newaxis], 200, 0.0, seed=1, sorted_epochs=1)
    assert np.concatenate([lengths[b.rows] for b in epoch(plan, 1)]).tolist() != lengths.tolist()


@given(some_lengths, st.lists(st.integers(1, 9), min_size=3, max_size=3), st.integers(0, 99))
def test_a_bucket_is_batched_alone_and_in_the_fewest_steps(lengths, limits, number):
    buckets = np.searchsorted([100, 500, 1000], lengths)

    batches = epoch(BucketPlan(lengths[np.newaxis], buckets, limits, seed=1), number)

    assert sorted(np.concatenate([batch.rows for batch in batches])) == list(range(len(lengths)))
    assert len(batches) == sum(-(-np.sum(buckets == k) // limits[k]) for k in range(3))
    for batch in batches:
        (bucket,) = set(buckets[batch.rows])
        assert len(batch.rows) <= limits[bucket]


@given(st.lists(st.floats(0.05, 20), min_size=1, max_size=4), st.sampled_from([0, 10**12]))
def test_a_mixture_keeps_to_its_weights_and_repeats_nothing_early(weights, first):
    parts = [
        (np.arange(5) + 5 * k, BatchPlan(np.ones([1, 5], int), 1, 0.0, k), weight)
        for k, weight in enumerate(weights)
    ]
    plan = MixedPlan(parts)

    counts = np.bincount([plan[first + step].rows[0] for step in range(200)], minlength=20)

    for k, weight in enumerate(weights):
        own = counts[5 * k : 5 * k + 5]
        assert abs(own.sum() - 200 * weight / sum(weights)) < len(weights)
        assert np.ptp(own) <= (2 if first else 1)
