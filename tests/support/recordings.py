"""Test signals, and audio files in formats that libsndfile cannot write."""

import av
import numpy as np


def sweep(seconds, rate=16000):
    """Returns a rising tone. It never repeats, so a piece of it can come from one place only."""
    time = np.arange(round(seconds * rate)) / rate
    fade = np.minimum(np.minimum(time, seconds - time) * 20, 1)
    return 0.4 * fade * np.sin(2 * np.pi * (200 + 400 * time / seconds) * time)


def encode(path, codec, samples, rate=16000, video=False, options=None):
    with av.open(str(path), "w", options=options or {}) as container:
        picture = container.add_stream("mpeg4", rate=5, width=16, height=16) if video else None
        stream = container.add_stream(codec, rate=rate, layout="mono")
        if picture:
            container.mux(picture.encode(av.VideoFrame(16, 16, "yuv420p")) + picture.encode())
        frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), "flt", "mono")
        frame.sample_rate, frame.pts = rate, 0
        container.mux(stream.encode(frame) + stream.encode())
