"""The peer's model: torchaudio's Conformer, between a subsampling and heads of asrkit's sizes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
import torchaudio
from torch import Tensor, nn
from torch.nn import functional

DIM, HEADS, JOINT, TOKENS = 144, 4, 320, 1024


def conformer() -> Any:
    """Returns torchaudio's Conformer, with dropout only where asrkit has it, to be fair."""
    model = torchaudio.models.Conformer(DIM, HEADS, 4 * DIM, 16, 31, dropout=0.1)
    for layer in model.conformer_layers:
        layer.self_attn.dropout = 0.0
        layer.ffn1.sequential[3] = layer.ffn2.sequential[3] = nn.Identity()
    return model


class Recognizer(nn.Module):
    def __init__(self, transducer: bool) -> None:
        super().__init__()
        self.convolutions = nn.Sequential(
            nn.Conv2d(1, DIM, 3, 2, 1), nn.ReLU(True), nn.Conv2d(DIM, DIM, 3, 2, 1), nn.ReLU(True)
        ).to(memory_format=torch.channels_last)
        self.projection = nn.Sequential(
            nn.Linear(20 * DIM, DIM), nn.LayerNorm(DIM), nn.Dropout(0.1)
        )
        self.conformer, self.ctc, self.transducer = conformer(), nn.Linear(DIM, TOKENS), transducer
        if transducer:
            self.embedding = nn.Sequential(nn.Embedding(TOKENS, JOINT), nn.Dropout(0.1))
            self.from_tokens, self.from_frames = nn.Linear(2 * JOINT, JOINT), nn.Linear(DIM, JOINT)
            self.output = nn.Linear(JOINT, TOKENS)

    def forward(self, features: Tensor, frames: Tensor, labels: Tensor, tokens: Tensor) -> Tensor:
        """Returns the batch's summed loss."""
        x = self.convolutions(features[:, None]).permute(0, 2, 3, 1).flatten(2)
        x, frames = self.conformer(self.projection(x), (frames + 3) // 4)
        log_probs = self.ctc(x).log_softmax(-1).transpose(0, 1)
        ctc = functional.ctc_loss(log_probs, labels, frames, tokens, reduction="sum")
        if not self.transducer:
            return ctc
        contexts = functional.pad(labels, (2, 0)).unfold(1, 2, 1)
        predictions = self.from_tokens(self.embedding(contexts).flatten(2))
        logits = self.output(torch.tanh(self.from_frames(x)[:, :, None] + predictions[:, None]))
        sizes = (labels.int(), frames.int(), tokens.int())
        return 0.3 * ctc + torchaudio.functional.rnnt_loss(logits, *sizes, 0, reduction="sum")


class _NormOfChannels(nn.LayerNorm):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.transpose(1, 2)).transpose(1, 2)


class _RotaryAttention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.parts, self.output = nn.Linear(DIM, 3 * DIM), nn.Linear(DIM, DIM)

    def forward(self, query: Tensor, **_: Any) -> tuple[Tensor, None]:
        half = DIM // HEADS // 2
        q, k, v = self.parts(query).unflatten(2, (3, HEADS, -1)).permute(2, 1, 3, 0, 4)
        angles = torch.arange(len(query))[:, None] * 10000 ** -(torch.arange(half) / half)
        turned = (torch.complex(*x.chunk(2, -1)) * torch.exp(1j * angles) for x in (q, k))
        q, k = (torch.cat([x.real, x.imag], -1) for x in turned)
        mixed = functional.scaled_dot_product_attention(q, k, v)
        return self.output(mixed.permute(2, 0, 1, 3).flatten(2)), None


def as_asrkit(model: Any) -> Any:
    """Gives a model asrkit's weights, positions and norm, to compare results and not times."""
    weights = {name: torch.from_numpy(each) for name, each in np.load("weights.npz").items()}
    modules: dict[str, Any] = {}
    for number, layer in enumerate(getattr(model, "conformer", model).conformer_layers):
        block = f"encoder.blocks.{number}"
        modules |= {f"{block}.{name}": each for name, each in _block(layer).items()}
        depthwise = layer.conv_module.sequential[2]
        depthwise.weight.data = weights[f"{block}.convolution.kernel"][0].permute(1, 2, 0)
        depthwise.bias = None
    if isinstance(model, Recognizer):
        for number, layer in enumerate(model.convolutions[::2]):
            layer.weight.data = weights[f"encoder.subsampling.kernels.{number}"].permute(3, 2, 0, 1)
            layer.bias.data = weights[f"encoder.subsampling.biases.{number}"]
        modules["encoder.subsampling.output"], modules["encoder.subsampling.norm"], _ = (
            model.projection
        )
        modules["heads.ctc.output"] = model.ctc
        if model.transducer:
            model.embedding[0].weight.data = weights["heads.transducer.embedding"]
            for name in ("from_tokens", "from_frames", "output"):
                modules[f"heads.transducer.{name}"] = getattr(model, name)
    for name, module in modules.items():
        value = weights.get(f"{name}.scale")
        value = weights[f"{name}.kernel"].T if value is None else value
        module.weight.data = value.reshape(module.weight.shape)
        module.bias.data = weights[f"{name}.bias"]
    return model.eval()


def _block(layer: Any) -> Mapping[str, Any]:
    """Its modules under asrkit's names, after the two changes."""
    convolution = layer.conv_module.sequential
    layer.self_attn, convolution[3] = _RotaryAttention(), _NormOfChannels(DIM)
    modules = {
        "attention.norm": layer.self_attn_layer_norm,
        "attention.query_key_value": layer.self_attn.parts,
        "attention.output": layer.self_attn.output,
        "convolution.norm": layer.conv_module.layer_norm,
        "convolution.gate": convolution[0],
        "convolution.inner_norm": convolution[3],
        "convolution.output": convolution[5],
        "norm": layer.final_layer_norm,
    }
    for name, each in (("feed_forward_in", layer.ffn1), ("feed_forward_out", layer.ffn2)):
        for part, at in (("norm", 0), ("hidden", 1), ("output", 4)):
            modules[f"{name}.{part}"] = each.sequential[at]
    return modules
