"""An AsrTask's model as its searches see it, computed by ONNX Runtime."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from asrkit._base.errors import UserError
from asrkit._searching import searchers
from asrkit._searching.network import AttentionDecoder, ChunkEncoder, Network, Traits, Utterance
from asrkit._searching.searchers import BatchSearcher, CtcSearcher, Frames, FrameSearcher
from asrkit.core import Padded
from asrkit.core._padded import rows_of
from asrkit.core._vocabulary import BLANK
from asrkit.inference._runtimes import Arrays, OnnxSession
from asrkit.inference.onnx.archive import Archive

SEARCHERS = {
    each.__name__: each
    for each in (
        searchers.CtcSearcher,
        searchers.CrfSearcher,
        searchers.TdtSearcher,
        searchers.TransducerSearcher,
    )
}
_MOST_FRAMES = 512  # Feature frames in one step of a streaming encoder through a whole utterance.


class OnnxNetwork(Network):
    """Encodes each utterance alone, so that none depends on its batch or pays for padding."""

    def __init__(self, archive: Archive, vocab_size: int) -> None:
        facts, self._arrays, self._vocab_size = archive.manifest, archive.arrays(), vocab_size
        self.traits, self._searcher_facts = Traits(**facts["traits"]), facts["searcher"]
        self._encoder, self._chunk = archive.session("encoder"), facts["chunk"]
        self._initial_state = _named("state_", self._arrays)
        if facts["has_attention"]:
            self.attention = _Attention(archive)
        self.forbid_tokens(facts["forbidden"])

    def utterances(
        self, features: Padded, with_ids: bool, greedy: FrameSearcher | None
    ) -> list[Utterance]:
        found = list(map(self._utterance, rows_of(features)))
        if isinstance(greedy, BatchSearcher):
            results = greedy.search_greedily([x.frames for x in found if x.frames is not None])
            return [each._replace(greedy=x) for each, x in zip(found, results, strict=True)]
        return found

    def frame_searcher(self, required: bool) -> FrameSearcher | None:
        return self._searcher

    def chunk_encoder(self) -> ChunkEncoder:
        if isinstance(self._chunk, str):
            raise UserError(self._chunk)
        return _Chunks(self, self._chunk, self._initial_state)

    def forbidden_tokens(self) -> list[int]:
        return self._forbidden

    def forbid_tokens(self, ids: Sequence[int]) -> None:
        self._forbidden, self._searcher = sorted(ids), None
        if self._searcher_facts:
            cls = SEARCHERS[self._searcher_facts["class"]]
            arguments = _with_arrays(self._searcher_facts["arguments"], self._arrays)
            if not issubclass(cls, CtcSearcher):
                arguments["forbidden"] = self._forbidden
            self._searcher = cls(**arguments)

    def with_own_head(self) -> "OnnxNetwork":
        return copy.copy(self)

    def encode(self, features: Frames, state: Arrays) -> tuple[Arrays, Arrays]:
        """Returns an Utterance's fields and the next state, for [batch, time, dim], unpadded."""
        batch, time, _ = features.shape
        inputs = {"features": _not_empty(features, 1), "lengths": np.full(batch, time, np.int32)}
        outputs = self._encoder.run(inputs | state)
        length = outputs["encoded_lengths"][0]
        fields = {name: x[:, :length] for name, x in outputs.items() if name in Utterance._fields}
        if self._forbidden and isinstance(self._searcher, CtcSearcher):
            fields["frames"] = self._without_forbidden(fields["frames"])
        return fields, _next_state(outputs)

    def _utterance(self, features: Frames) -> Utterance:
        """A streaming encoder goes in steps, so that its memory does not grow with the square."""
        step = len(features) + 1
        if not isinstance(self._chunk, str):
            step = max(_MOST_FRAMES // self._chunk, 1) * self._chunk
        state, parts = self._initial_state, []
        for first in range(0, max(len(features), 1), step):
            fields, state = self.encode(features[np.newaxis, first : first + step], state)
            parts.append(fields)
        joined: Any = {name: np.concatenate([each[name][0] for each in parts]) for name in fields}
        return Utterance(features, **joined)

    def _without_forbidden(self, frames: Frames) -> Frames:
        """Does what a TokenForbidder does, to each of the distributions in CTC's frames."""
        outputs = frames.shape[-1] // self._vocab_size
        log_probs = frames.reshape(*frames.shape[:-1], outputs, self._vocab_size).copy()
        tokens = log_probs[..., BLANK + 1 :]
        before = np.logaddexp.reduce(tokens, -1, keepdims=True)
        log_probs[..., self._forbidden] = searchers.LOWEST_LOGIT
        tokens += before - np.logaddexp.reduce(tokens, -1, keepdims=True)
        return log_probs.reshape(frames.shape)


class _Chunks(ChunkEncoder):
    def __init__(self, network: OnnxNetwork, chunk: int, initial_state: Arrays) -> None:
        self._network, self.chunk, self.initial_state = network, chunk, initial_state

    def step(self, features: Frames, state: Any) -> tuple[Frames, Any]:
        fields, state = self._network.encode(features[np.newaxis], state)
        return fields["frames"][0], state

    def step_each(self, chunks: Sequence[Frames], states: Sequence[Any]) -> list[tuple[Any, Any]]:
        state = {name: np.concatenate([each[name] for each in states]) for name in states[0]}
        fields, state = self._network.encode(np.stack(chunks), state)
        return [  # A view would keep the whole batch alive.
            (frames, {name: each[row : row + 1].copy() for name, each in state.items()})
            for row, frames in enumerate(fields["frames"])
        ]


class _Attention(AttentionDecoder):
    def __init__(self, archive: Archive) -> None:
        names = ("start", "step", "scores", "timing")
        self._start, self._step, self._scores, self._timing = map(archive.session, names)

    def start(self, encoded: Frames) -> tuple[Any, Any]:
        outputs = self._start.run({"encoded": _not_empty(encoded, 0)})
        return _named("memory_", outputs), _named("state_", outputs)

    def step(self, memory: Any, state: Any, parents: Any, tokens: Any) -> tuple[Any, Any]:
        outputs = self._step.run(memory | state | {"parents": parents, "tokens": tokens})
        return outputs["log_probs"], _next_state(outputs)

    def scores(self, encoded: Frames, labels: Padded) -> Any:
        return _forced(self._scores, encoded, labels)["log_probs"]

    def timing(self, encoded: Frames, labels: Padded) -> tuple[Any, Any]:
        outputs = _forced(self._timing, encoded, labels)
        return outputs["log_probs"], outputs["attention"]


def _forced(session: OnnxSession, encoded: Frames, labels: Padded) -> Arrays:
    inputs = {"encoded": _not_empty(encoded, 0), "labels": _not_empty(labels.values, 1)}
    outputs = session.run(inputs | {"lengths": labels.lengths})
    return {name: each[:, : labels.values.shape[1] + 1] for name, each in outputs.items()}


def _not_empty(x: Any, axis: int) -> Any:
    """Gives an empty axis one place of zeros, since ONNX's Reshape takes a 0 for another size."""
    return x if x.shape[axis] else np.pad(x, [(0, int(n == axis)) for n in range(x.ndim)])


def _named(prefix: str, arrays: Arrays) -> Arrays:
    return {name: each for name, each in arrays.items() if name.startswith(prefix)}


def _next_state(outputs: Arrays) -> Arrays:
    return {name.removeprefix("next_"): x for name, x in _named("next_state_", outputs).items()}


def _with_arrays(value: Any, arrays: Mapping[str, Any]) -> Any:
    """Returns a searcher's arguments from the manifest, where a string is the name of an array."""
    if isinstance(value, dict):
        return {name: _with_arrays(each, arrays) for name, each in value.items()}
    if isinstance(value, list):
        return [_with_arrays(each, arrays) for each in value]
    return arrays[value].astype(np.float32, copy=False) if isinstance(value, str) else value
