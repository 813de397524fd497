"""The names and layouts of transformers' Whisper tensors, beside those of asrkit's layers.

All but OUTPUT's are without PREFIX, which a checkpoint may lack.
"""

import numpy as np

from asrkit._pretrained import tensor_table as links
from asrkit._pretrained.hub import Tensors
from asrkit._pretrained.tensor_table import Link, Table
from asrkit._store.source import Weights

PREFIX, OUTPUT = "model.", "proj_out.weight"
_EMBEDDING = "decoder.embed_tokens.weight"


def encoder(num_blocks: int) -> Table:
    """Links the weights of a WhisperEncoder."""
    for number in range(2):
        name, module = f"encoder.convolutions.{number}", f"encoder.conv{number + 1}"
        yield links.transposed(f"{name}.kernel", f"{module}.weight")
        yield links.same(f"{name}.bias", f"{module}.bias")
    yield links.same("encoder.positions", "encoder.embed_positions.weight")
    for number in range(num_blocks):
        yield from _block(f"encoder.blocks.{number}", f"encoder.layers.{number}")
    yield _no_block(f"encoder.layers.{num_blocks}")
    yield from links.norm("encoder.norm", "encoder.layer_norm")


def decoder(head: str, num_blocks: int, end: int, is_tied: bool) -> Table:
    """Links the weights of a WhisperHead. `end` is the checkpoint's id of <|endoftext|>."""
    yield links.same(f"{head}.positions", "decoder.embed_positions.weight")
    for number in range(num_blocks):
        name, module = f"{head}.blocks.{number}", f"decoder.layers.{number}"
        yield from _block(name, module)
        name, module = f"{name}.source_attention", f"{module}.encoder_attn"
        yield from links.norm(f"{name}.norm", f"{module}_layer_norm")
        yield links.linear(f"{name}.query", f"{module}.q_proj")
        yield _projections(f"{name}.key_value", module, "kv")
        yield links.linear(f"{name}.output", f"{module}.out_proj")
    yield _no_block(f"decoder.layers.{num_blocks}")
    yield from links.norm(f"{head}.norm", "decoder.layer_norm")
    # Of two tied tensors, a file keeps either.
    yield _by_token(f"{head}.embedding", [_EMBEDDING, *[OUTPUT] * is_tied], end)
    if not is_tied:
        yield _by_token(f"{head}.output", [OUTPUT], end)


def has_own_output(tensors: Tensors) -> bool:
    """Returns whether the checkpoint stores an output layer that differs from its embedding."""
    read = links.with_any_prefix(tensors, PREFIX)
    try:
        return not np.array_equal(read(OUTPUT), read(_EMBEDDING))
    except KeyError:
        return False


def _by_token(ours: str, theirs: list[str], end: int) -> Link:
    """Links a table of tokens, in which asrkit has the end first and then an unused row."""

    def load(read: Tensors) -> Weights:
        rows = links.first_of(read, *theirs)
        first = [[rows[end]], np.zeros_like(rows[:1])]
        yield ours, np.concatenate([*first, rows[:end], rows[end + 1 :]])

    def save(read: Tensors) -> Weights:
        rows = read(ours)
        yield theirs[0], np.concatenate([rows[2 : end + 2], rows[:1], rows[end + 2 :]])

    return Link(load, save)


def _no_block(module: str) -> Link:
    """Links nothing, and refuses to load a checkpoint that has this block."""

    def load(read: Tensors) -> Weights:
        try:
            read(f"{module}.fc1.bias")
        except KeyError:
            return iter(())
        raise ValueError(f"a further block, {module}")

    return Link(load, lambda read: iter(()))


def _projections(ours: str, attention: str, parts: str) -> Link:
    """Links one Linear with some of the projections q, k and v.

    Whisper's keys have no bias. Ours is dropped in saving, since a softmax ignores it.
    """
    modules, key = [f"{attention}.{part}_proj" for part in parts], f"{attention}.k_proj"

    def save(read: Tensors) -> Weights:
        tensors = links.linear(ours, *modules).save(read)
        return (each for each in tensors if each[0] != f"{key}.bias")

    return links.linear(ours, *modules, unbiased=[key])._replace(save=save)


def _block(name: str, module: str) -> Table:
    """Links the self-attention and the feed-forward module of a block."""
    yield from links.norm(f"{name}.attention.norm", f"{module}.self_attn_layer_norm")
    yield _projections(f"{name}.attention.query_key_value", f"{module}.self_attn", "qkv")
    yield links.linear(f"{name}.attention.output", f"{module}.self_attn.out_proj")
    yield from links.norm(f"{name}.feed_forward.norm", f"{module}.final_layer_norm")
    yield links.linear(f"{name}.feed_forward.hidden", f"{module}.fc1")
    yield links.linear(f"{name}.feed_forward.output", f"{module}.fc2")
