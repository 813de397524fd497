"""From the names and layouts of transformers' wav2vec2 tensors to those of asrkit's layers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asrkit._pretrained.hub import Tensors
from asrkit._store.source import Weights

_IMPOSSIBLE = -1e4  # The logit of a token that the checkpoint lacks.


class _Module:
    """The tensors of one module in a Hugging Face checkpoint. `module / name` is a submodule."""

    def __init__(self, tensors: Tensors, path: str) -> None:
        self._tensors, self._path = tensors, path

    def __truediv__(self, name: str | int) -> "_Module":
        return _Module(self._tensors, f"{self._path}{name}.")

    def get(self, *names: str, default: Any = None) -> NDArray[np.float32]:
        """Returns the first of these tensors that exists, with or without the model's prefix."""
        for name in names:
            for model in ("wav2vec2.", "wav2vec2_conformer.", ""):
                try:
                    return self._tensors(f"{model}{self._path}{name}")
                except KeyError:
                    continue
        if default is None:
            raise KeyError(self._path + names[0])
        return default


def encoder(tensors: Tensors, layout: Any) -> Weights:
    """Yields the weights of a Wav2Vec2 with this layout."""
    top, dim = _Module(tensors, ""), layout.dim
    for number, channels in enumerate(layout.channels):
        layer = top / "feature_extractor.conv_layers" / number
        bias = layer.get("conv.bias", default=np.zeros(channels, np.float32))
        yield f"encoder.features.kernels.{number}", layer.get("conv.weight").T
        yield f"encoder.features.biases.{number}", bias
        if number == 0 or layout.convolution_norm == "layer":
            yield from _norm(f"encoder.features.norms.{number}", layer / "layer_norm")
    yield from _norm("encoder.feature_norm", top / "feature_projection.layer_norm")
    yield from _linear("encoder.projection", top / "feature_projection.projection")
    yield "encoder.mask", top.get("masked_spec_embed", default=np.zeros(dim, np.float32))
    yield from _norm("encoder.norm", top / "encoder.layer_norm")
    if layout.blocks != "conformer":  # A Conformer stores this convolution, but never uses it.
        yield from _positions("encoder.positions", top / "encoder.pos_conv_embed.conv")
    for number in range(layout.num_blocks):
        name, module = f"encoder.blocks.{number}", top / "encoder.layers" / number
        if layout.blocks == "conformer":
            yield f"{name}.attention.speeds", top.get("encoder.embed_positions.inv_freq")
            yield from _conformer_block(name, module)
        else:
            yield from _transformer_block(name, module)


def head(tensors: Tensors, order: Sequence[int | None]) -> Weights:
    """Yields the CTC head's weights. `order` has each token's id in the checkpoint, or None."""
    module, rows = _Module(tensors, "lm_head."), [id or 0 for id in order]
    is_there = np.array([id is not None for id in order])
    yield "heads.ctc.output.kernel", module.get("weight")[rows].T * is_there
    yield (
        "heads.ctc.output.bias",
        np.where(is_there, module.get("bias")[rows], np.float32(_IMPOSSIBLE)),
    )


def _norm(name: str, module: _Module) -> Weights:
    yield f"{name}.scale", module.get("weight")
    yield f"{name}.bias", module.get("bias")


def _linear(name: str, *modules: _Module) -> Weights:
    """Yields one Linear from these side by side. Each may be a 1x1 convolution with no bias."""
    matrices = [module.get("weight") for module in modules]
    biases = [
        module.get("bias", default=np.zeros(len(matrix), np.float32) if matrix.ndim == 3 else None)
        for module, matrix in zip(modules, matrices, strict=True)
    ]
    yield f"{name}.kernel", np.concatenate([each.reshape(each.shape[:2]) for each in matrices]).T
    yield f"{name}.bias", np.concatenate(biases)


def _positions(name: str, module: _Module) -> Weights:
    """Yields the convolution that gives positions, with its weight norm multiplied out."""
    size = module.get("weight_g", "parametrizations.weight.original0")
    direction = module.get("weight_v", "parametrizations.weight.original1").astype(np.float64)
    kernel = size * direction / np.linalg.norm(direction, axis=(0, 1), keepdims=True)
    yield f"{name}.kernel", kernel.T.astype(np.float32)
    yield f"{name}.bias", module.get("bias")


def _attention(
    name: str, norm: _Module, query: _Module, key: _Module, value: _Module, out: _Module
) -> Weights:
    yield from _norm(f"{name}.norm", norm)
    yield from _linear(f"{name}.query_key", query, key)
    yield from _linear(f"{name}.value", value)
    yield from _linear(f"{name}.output", out)


def _feed_forward(name: str, norm: _Module, module: _Module) -> Weights:
    yield from _norm(f"{name}.norm", norm)
    yield from _linear(f"{name}.hidden", module / "intermediate_dense")
    yield from _linear(f"{name}.output", module / "output_dense")


def _transformer_block(name: str, module: _Module) -> Weights:
    projections = (module / f"attention.{each}_proj" for each in ("q", "k", "v", "out"))
    yield from _attention(f"{name}.attention", module / "layer_norm", *projections)
    yield from _feed_forward(
        f"{name}.feed_forward", module / "final_layer_norm", module / "feed_forward"
    )


def _conformer_block(name: str, module: _Module) -> Weights:
    projections = (module / f"self_attn.linear_{each}" for each in ("q", "k", "v", "out"))
    yield from _attention(f"{name}.attention", module / "self_attn_layer_norm", *projections)
    for ours, theirs in (("feed_forward_in", "ffn1"), ("feed_forward_out", "ffn2")):
        yield from _feed_forward(f"{name}.{ours}", module / f"{theirs}_layer_norm", module / theirs)
    yield from _convolution(f"{name}.convolution", module / "conv_module")
    yield from _norm(f"{name}.norm", module / "final_layer_norm")


def _convolution(name: str, module: _Module) -> Weights:
    yield from _norm(f"{name}.norm", module / "layer_norm")
    yield from _linear(f"{name}.gate", module / "pointwise_conv1")
    yield f"{name}.kernel", module.get("depthwise_conv.weight").transpose(1, 2, 0)[..., np.newaxis]
    norm = module / "batch_norm"
    scale = norm.get("weight") / np.sqrt(norm.get("running_var") + np.float32(1e-5))
    yield f"{name}.inner_norm.scale", scale
    yield f"{name}.inner_norm.bias", norm.get("bias") - scale * norm.get("running_mean")
    yield from _linear(f"{name}.output", module / "pointwise_conv2")
