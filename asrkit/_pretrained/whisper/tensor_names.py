"""From the names and layouts of transformers' Whisper tensors to those of asrkit's layers."""

import numpy as np
from numpy.typing import NDArray

from asrkit._pretrained.hub import Tensors
from asrkit._store.source import Weights

_EMBEDDING, _OUTPUT = "decoder.embed_tokens.weight", "proj_out.weight"
_HEAD = "heads.attention"


def encoder(tensors: Tensors, num_blocks: int) -> Weights:
    """Yields the weights of a WhisperEncoder."""
    for number in range(2):
        name, module = f"encoder.convolutions.{number}", f"encoder.conv{number + 1}"
        yield f"{name}.kernel", _get(tensors, f"{module}.weight").T
        yield f"{name}.bias", _get(tensors, f"{module}.bias")
    yield "encoder.positions", _get(tensors, "encoder.embed_positions.weight")
    for number in range(num_blocks):
        yield from _block(tensors, f"encoder.blocks.{number}", f"encoder.layers.{number}")
    _require_no_block(tensors, f"encoder.layers.{num_blocks}")
    yield from _norm(tensors, "encoder.norm", "encoder.layer_norm")


def decoder(tensors: Tensors, num_blocks: int) -> Weights:
    """Yields the weights of a WhisperHead, but for those with a row for each token."""
    yield f"{_HEAD}.positions", _get(tensors, "decoder.embed_positions.weight")
    for number in range(num_blocks):
        name, module = f"{_HEAD}.blocks.{number}", f"decoder.layers.{number}"
        yield from _block(tensors, name, module)
        name, module = f"{name}.source_attention", f"{module}.encoder_attn"
        yield from _norm(tensors, f"{name}.norm", f"{module}_layer_norm")
        yield from _linear(tensors, f"{name}.query", f"{module}.q_proj")
        yield from _linear(tensors, f"{name}.key_value", f"{module}.k_proj", f"{module}.v_proj")
        yield from _linear(tensors, f"{name}.output", f"{module}.out_proj")
    _require_no_block(tensors, f"decoder.layers.{num_blocks}")
    yield from _norm(tensors, f"{_HEAD}.norm", "decoder.layer_norm")


def vocabulary(tensors: Tensors, end: int, is_tied: bool) -> Weights:
    """Yields the embedding and any output of its own, with the end first and then an unused row."""

    def renumbered(rows: NDArray[np.float32]) -> NDArray[np.float32]:
        return np.concatenate([[rows[end]], np.zeros_like(rows[:1]), rows[:end], rows[end + 1 :]])

    # Of two tied tensors, a file keeps either.
    names = (_EMBEDDING, *[_OUTPUT] * is_tied)
    yield f"{_HEAD}.embedding", renumbered(_get(tensors, *names))
    if not is_tied:
        yield f"{_HEAD}.output", renumbered(_get(tensors, _OUTPUT))


def has_own_output(tensors: Tensors) -> bool:
    """Returns whether the checkpoint stores an output layer that differs from its embedding."""
    try:
        return not np.array_equal(_get(tensors, _OUTPUT), _get(tensors, _EMBEDDING))
    except KeyError:
        return False


def _get(tensors: Tensors, *names: str) -> NDArray[np.float32]:
    """Returns the first of these tensors that exists, with or without the model's prefix."""
    for name in (prefix + name for name in names for prefix in ("model.", "")):
        try:
            return tensors(name)
        except KeyError:
            continue
    raise KeyError(names[0])


def _require_no_block(tensors: Tensors, module: str) -> None:
    try:
        _get(tensors, f"{module}.fc1.bias")
    except KeyError:
        return
    raise ValueError(f"a further block, {module}")


def _norm(tensors: Tensors, name: str, module: str) -> Weights:
    yield f"{name}.scale", _get(tensors, f"{module}.weight")
    yield f"{name}.bias", _get(tensors, f"{module}.bias")


def _linear(tensors: Tensors, name: str, *modules: str) -> Weights:
    """Yields one Linear from these side by side. Whisper's keys have no bias."""
    matrices = [_get(tensors, f"{module}.weight") for module in modules]
    biases = [
        np.zeros(len(matrix), np.float32)
        if module.endswith("k_proj")
        else _get(tensors, f"{module}.bias")
        for module, matrix in zip(modules, matrices, strict=True)
    ]
    yield f"{name}.kernel", np.concatenate(matrices).T
    yield f"{name}.bias", np.concatenate(biases)


def _block(tensors: Tensors, name: str, module: str) -> Weights:
    """Yields the self-attention and the feed-forward module of a block."""
    projections = (f"{module}.self_attn.{each}_proj" for each in "qkv")
    yield from _norm(tensors, f"{name}.attention.norm", f"{module}.self_attn_layer_norm")
    yield from _linear(tensors, f"{name}.attention.query_key_value", *projections)
    yield from _linear(tensors, f"{name}.attention.output", f"{module}.self_attn.out_proj")
    yield from _norm(tensors, f"{name}.feed_forward.norm", f"{module}.final_layer_norm")
    yield from _linear(tensors, f"{name}.feed_forward.hidden", f"{module}.fc1")
    yield from _linear(tensors, f"{name}.feed_forward.output", f"{module}.fc2")
