import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from asrkit import ops
from asrkit.core import Padded

EVERYTHING = {
    "freq_mask_count": 2,
    "freq_mask_max_bins": 5,
    "time_mask_count": 3,
    "time_mask_max_ratio": 0.2,
    "time_warp_max_frames": 4,
    "freq_warp_bins": 9.0,
    "filter_gain": 0.5,
}


def augment(values, lengths=None, seeds=None, **settings):
    lengths = [values.shape[1]] * len(values) if lengths is None else lengths
    seeds = np.arange(len(values)) if seeds is None else seeds
    return ops.spec_augment(Padded(values, lengths), seeds, **settings).values.numpy()


def ones(rows, frames, bins=8):
    return np.ones([rows, frames, bins], np.float32)


@given(st.lists(st.integers(0, 30), min_size=1, max_size=5), st.integers(0, 2**62))
def test_a_row_depends_on_its_seed_alone_and_its_padding_stays(lengths, seed):
    values = np.random.default_rng(0).normal(size=[len(lengths), 32, 8]).astype(np.float32)
    for row, length in enumerate(lengths):
        values[row, length:] = np.nan
    seeds = seed + np.arange(len(lengths))

    together = augment(values, lengths, seeds, **EVERYTHING)

    for row, length in enumerate(lengths):
        alone = augment(values[row : row + 1, :length], seeds=seeds[row : row + 1], **EVERYTHING)
        assert np.isfinite(alone).all()
        np.testing.assert_array_equal(together[row, :length], alone[0])
        assert np.isnan(together[row, length:]).all()


def test_by_default_nothing_changes():
    values = np.random.default_rng(0).normal(size=[2, 9, 8]).astype(np.float32)
    np.testing.assert_array_equal(augment(values), values)


def test_a_frequency_mask_is_one_band_of_uniform_width_over_all_frames():
    masked = augment(ones(4000, 3), freq_mask_count=1, freq_mask_max_bins=3) == 0
    assert (masked == masked[:, :1]).all()
    bands = masked[:, 0].astype(int)
    assert (np.diff(bands, prepend=0) == 1).sum(1).max() == 1
    np.testing.assert_allclose(np.bincount(bands.sum(1)) / 4000, [0.25] * 4, atol=0.03)
    assert bands.any(0).all()


def test_a_time_mask_obeys_the_tighter_of_its_two_limits():
    def widest(length):
        settings = {"time_mask_count": 1, "time_mask_max_frames": 10, "time_mask_max_ratio": 0.1}
        return (augment(ones(500, 200), [length] * 500, **settings) == 0).all(2).sum(1).max()

    assert (widest(200), widest(50), widest(9)) == (10, 5, 0)


def test_adaptive_time_masks_grow_in_number_up_to_the_count():
    def most(length):
        settings = {"time_mask_count": 4, "time_mask_max_frames": 1, "time_masks_per_frame": 0.01}
        return (augment(ones(500, 900, 1), [length] * 500, **settings) == 0).sum(1).max()

    assert (most(99), most(100), most(250), most(900)) == (0, 1, 2, 4)


def test_time_warp_is_two_straight_pieces_that_keep_the_ends():
    ramp = np.broadcast_to(np.arange(60, dtype=np.float32)[:, None], [300, 60, 2]).copy()

    source = augment(ramp, time_warp_max_frames=7)[..., 0]

    np.testing.assert_array_equal(source[:, [0, -1]], [[0, 59]] * 300)
    assert (np.diff(source) > 0).all()
    assert (np.abs(np.diff(source, 2)) > 1e-4).sum(1).max() == 1
    shifts = source - np.arange(60)
    assert (shifts.min(), shifts.max()) == (-7, 7)


def amplitudes(curves, waves):
    """Of the waves that make up each curve, which must be all that there is to it."""
    found = np.linalg.lstsq(waves.T, curves.T, rcond=None)[0].T
    np.testing.assert_allclose(found @ waves, curves, atol=1e-4)
    return found


def test_the_frequency_warp_and_the_filter_are_the_waves_of_the_docs():
    ramp, angles = np.arange(40) * ones(300, 2, 40), np.linspace(0, np.pi, 40)
    shifts, offsets = (
        augment(ramp, **{key: 2}) - ramp for key in ("freq_warp_bins", "filter_gain")
    )

    sines = amplitudes(shifts[:, 0], np.sin(np.outer(range(1, 4), angles))) * [1, 2, 3]
    cosines = amplitudes(offsets[:, 0], np.cos(np.outer(range(6), angles))) / [2, 1, 1, 1, 1, 1]

    for each in (sines, cosines):
        np.testing.assert_allclose([-each.min(0), each.max(0)], 2, atol=0.1)
    for each in (shifts, offsets):
        np.testing.assert_array_equal(each[:, 0], each[:, 1])
