"""Features in the compiled step, against the C++ ops that make them on the host."""

import numpy as np
import pytest
import soundfile
import tensorflow as tf

from asrkit import ops, registry, testing
from asrkit._store.model import Model
from asrkit.core import HostShare
from asrkit.corpus import write_pack
from asrkit.corpus._audio import Clip, read
from asrkit.corpus._detect import open_corpus
from support.corpora import some_utterances, write_subset

KEYS = "input.speeds:(0.9,1.0,1.1);input.max_shapes:1;input.batch_seconds:11"


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "train-1"
    return open_corpus(str(write_subset(folder, some_utterances([1, 2]))))


def feed_of(corpus, keys=""):
    p = registry.get_params("support.own_recipes.Tiny").FromText(KEYS).FromText(keys)
    model = Model(p, p.input.cls.fit_assets(p.input, corpus))
    return model.input.make_feed(corpus, model.task, 1, HostShare(static=True))


def first_batch(feed):
    return next(feed.steps([0], None)).batches[0]


@pytest.mark.parametrize(
    ("keys", "is_packed"),
    [
        ("input.frontend.num_bins:80", False),
        ("input.frontend:ParakeetLogMel", True),
        ("input.normalization:utterance;input.frontend.sample_rate:8000;input.speeds:(1.0,)", True),
    ],
)
def test_the_step_makes_the_hosts_features(corpus, tmp_path, keys, is_packed):
    if is_packed:
        write_pack(corpus, tmp_path / "pack", uncompressed=True)
    expected = first_batch(feed_of(corpus, keys))
    feed = feed_of(open_corpus(f"{tmp_path}/pack") if is_packed else corpus, keys)
    assert feed.move_features_to_device() is None
    sent, step = (
        first_batch(feed),
        tf.function(feed.device_features, jit_compile=True, autograph=False),
    )

    found = step(sent)

    assert sent.features.values.dtype == tf.int16
    assert sent.features.values.shape == feed.costliest_batch().features.values.shape
    np.testing.assert_array_equal(found.features.lengths, expected.features.lengths)
    np.testing.assert_array_equal(found.labels.values, expected.labels.values)
    values = expected.features.values.numpy()
    errors = np.abs(found.features.values[:, : values.shape[1]] - values)
    # Slowed noise has an empty top bin, where float32 has only its rounding. At another rate, the
    # host rounds what it has resampled.
    assert errors[values > -30].max() < (0.02 if "8000" in keys else 1e-3)
    assert errors.max() < 0.02
    assert "operand_precision={highest,highest}" in step.experimental_get_compiler_ir(sent)("hlo")


@pytest.mark.parametrize(
    ("keys", "cause"),
    [("input.normalization:speaker", "speaker"), ("input.speeds:(0.913,)", "many decimals")],
)
def test_what_needs_the_host_is_named(corpus, keys, cause):
    assert cause in (feed := feed_of(corpus, keys)).move_features_to_device()
    assert first_batch(feed).features.values.dtype == tf.float32


def test_spec_augment_is_the_same_under_xla():
    features = testing.random_padded([300, 0, 1, 4, 5, 37, 299], 13)
    seeds = tf.constant([0, 1, -5, 2**62, 7, 8, -(2**63)], tf.int64)
    settings = {"freq_mask_count": 2, "freq_mask_max_bins": 4, "time_mask_count": 5}
    settings |= {"time_mask_max_ratio": 0.1, "time_masks_per_frame": 0.06}
    settings |= {"time_warp_max_frames": 20, "freq_warp_bins": 2.0, "filter_gain": 0.3}

    def augmented(x, seeds):
        return ops.spec_augment(x, seeds, **settings).values

    found = tf.function(augmented, jit_compile=True, autograph=False)(features, seeds)
    np.testing.assert_allclose(found, augmented(features, seeds), atol=1e-4)


def test_an_uncompressed_pack_rounds_to_16_bits_and_clips(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.tile([0.25, 0.3, -1.5, 1.5], 900), 22050, "FLOAT")
    (tmp_path / "train.jsonl").write_text('{"audio_filepath": "a.wav", "text": "a"}')
    write_pack(open_corpus(f"{tmp_path}/train.jsonl"), tmp_path / "pack", uncompressed=True)
    samples = read(Clip.of(open_corpus(f"{tmp_path}/pack"), 0))
    np.testing.assert_array_equal(samples * 2**15, np.tile([8192, 9830, -32768, 32767], 900))
