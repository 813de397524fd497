"""Audio players whose clips are inside the page, as MP3, which every browser plays."""

import base64
import functools
import io

import numpy as np
import soundfile
import tensorflow as tf

from asrkit import ops
from asrkit._base.errors import RunError, UserError
from asrkit.core import Padded
from asrkit.corpus import _audio
from asrkit.corpus._native import Unreadable

PLAYED_SECONDS = 30
_RATE = 16000
_COMPRESSION = 0.88  # It gives 24 kbit/s.


def player(clip: _audio.Clip) -> str:
    """Returns a player of a clip's first `PLAYED_SECONDS`, or a note if it cannot be read."""
    try:
        source = f"data:audio/mpeg;base64,{_encoded(clip)}"
    except (Unreadable, RunError, UserError, soundfile.SoundFileError):
        return "<small>The audio is not at hand.</small>"
    is_cut = clip.num_samples > PLAYED_SECONDS * clip.sample_rate
    note = f"<small>The first {PLAYED_SECONDS} s:</small>" * is_cut
    return f'{note}<audio controls preload="metadata" src="{source}"></audio>'


@functools.lru_cache(256)  # Most of the worst utterances stay so from one checkpoint to the next.
def _encoded(clip: _audio.Clip) -> str:
    samples = next(_audio.read_in_parts(clip))[: PLAYED_SECONDS * clip.sample_rate]
    if not len(samples):
        raise Unreadable("it has no samples")
    with tf.device("CPU"):
        audio = Padded(tf.constant(samples[np.newaxis]), tf.constant([len(samples)]))
        samples = ops.resample(audio, tf.constant([clip.sample_rate]), _RATE).values.numpy()[0]
    file = io.BytesIO()
    options = {"bitrate_mode": "CONSTANT", "compression_level": _COMPRESSION}
    soundfile.write(file, samples.clip(-1, 1), _RATE, format="MP3", **options)
    return base64.b64encode(file.getvalue()).decode()
