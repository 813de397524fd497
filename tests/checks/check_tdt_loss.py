"""The TDT loss beside transformers', at Parakeet's size too. `make check-pretrained` runs this."""

import os
import subprocess

import numpy as np
import pytest
import tensorflow as tf

from asrkit import ops
from asrkit.core import Padded
from support.corpora import ROOT
from support.tdt_cases import CASES, random_case


def traced(durations, sigma, xla):
    def loss_and_gradient(logits, frames, labels, counts):
        with tf.GradientTape() as tape:
            tape.watch(logits)
            loss = ops.tdt_loss(Padded(logits, frames), Padded(labels, counts), durations, sigma)
        return loss, tape.gradient(loss, logits)

    return tf.function(loss_and_gradient, autograph=False, jit_compile=xla)


@pytest.mark.parametrize("name", CASES)
def test_the_loss_and_its_gradient_in_both_forms(tmp_path, name):
    script, out = ROOT / "tests/support/tdt_cases.py", tmp_path / "peer.npz"
    subprocess.run([os.environ["TORCH_PYTHON"], script, name, out], check=True)
    peer, (*_, durations, sigma) = np.load(out), CASES[name]

    for xla in (False, True):
        loss, gradient = traced(durations, sigma, xla)(*random_case(*CASES[name][:4]))
        # Without the duration 0, some nodes cannot be reached, and transformers' gradient has NaN.
        is_known = np.isfinite(peer["gradient"]) | (0 in durations)
        error = np.abs(gradient - peer["gradient"])[is_known].max()
        assert np.isfinite(gradient).all()
        print(f"{name}, XLA {xla}: gradient within {error:.1e} at {is_known.mean():.0%}")
        np.testing.assert_allclose(loss, peer["loss"], rtol=1e-5)
        assert error < 1e-4


def test_long_confident_input_stays_precise_under_xla_and_its_loops_are_counted():
    durations = (0, 1, 2, 3, 4)
    logits, *rest = random_case([400, 211, 9], [90, 120, 2], 20, durations, spread=8)
    logits[2, 3, 1] = np.nan
    case = list(map(tf.constant, [logits, *rest]))
    plain, native = (traced(durations, 0.0, xla)(*case) for xla in (True, False))
    np.testing.assert_allclose(plain[0][:2], native[0][:2], rtol=1e-5)
    np.testing.assert_allclose(plain[1][:2], native[1][:2], atol=1e-3, equal_nan=False)
    assert not np.isfinite(plain[0][2])

    hlo = traced(durations, 0.0, True).experimental_get_compiler_ir(*case)("optimized_hlo")
    loops = [line for line in hlo.splitlines() if " while(" in line]
    assert len(loops) == 2
    assert all('"known_trip_count":{"n":"522"}' in line for line in loops)
