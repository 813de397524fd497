"""Untrained tasks that write something in nearly every frame, with stand-ins for their input."""

import numpy as np
import tensorflow as tf

from asrkit import testing
from asrkit.core import Padded, StreamingLayer, Vocabulary, named_weights

DIM = 8
FEATURES = testing.random_padded([40, 17, 0], DIM)


class Spelled(Vocabulary):
    """Tokens that are given as bytes. A text is spelled by the longest that fit."""

    def __init__(self, *spellings):
        self._bytes = [b"", b"<unk>", *spellings]
        self.tokens = ["<blank>", *self.spellings()[1:]]

    def token_bytes(self):
        return self._bytes

    def encode(self, text):
        data, ids = text.encode(), []
        while data:
            fits = [each for each in self._bytes[2:] if each and data.startswith(each)]
            best = max(fits, key=len, default=None)
            ids.append(self._bytes.index(best) if best else 1)
            data = data[len(best or "?") :]
        return ids

    def decode(self, ids):
        return " ".join(b"".join(self._bytes[id] for id in ids).decode(errors="replace").split())

    def normalize(self, text):
        return text


WORDS = Spelled(b" a ", b" b ", b" c ", b" d ")


class Extractor:
    """As much of a feature extractor as a transcriber uses. All frames are equally loud."""

    frame_seconds = 0.01

    def __init__(self, feature_dim=DIM):
        self.feature_dim = feature_dim

    def loudness(self, features):
        return np.zeros(len(features), np.float32)


class Unchanged(StreamingLayer):
    """An encoder whose frames are its features."""

    step_frames = 2

    def initial_state(self, batch):
        return tf.zeros([batch, 1])

    def step(self, x, state, seed=None):
        return Padded(x.zeroed(), x.lengths), state


def random_task(p, vocabulary=WORDS):
    """Each weight depends on its name alone, so a subclass gets the same ones."""
    task = p.Set(encoder=Unchanged.Params()).Instantiate(DIM, len(vocabulary.tokens))
    for name, variable in named_weights(task).items():
        random, deviation = np.random.default_rng(list(name.encode())), 0.7
        variable.assign(random.normal(0, deviation / (1 + 6 * ("bias" in name)), variable.shape))
    return task


def transcriber_of(task, vocabulary=WORDS, feature_dim=DIM):
    return task.make_transcriber(vocabulary, Extractor(feature_dim), 1)


def texts_of(ids, vocabulary=WORDS):
    rows = zip(*(each.numpy().tolist() for each in ids), strict=True)
    return [vocabulary.decode(row[:length]) for row, length in rows]


def streamed(transcriber, features):
    """Returns the final transcript, and the settled and the whole text after each frame."""
    stream, partials = transcriber.open(), []
    for frame in np.asarray(features):
        stream.add(frame[np.newaxis])
        partials.append((stream.settled, stream.settled + stream.pending))
    return stream.finish(), partials
