"""librispeech.ConformerCtc's forward and backward pass in plain PyTorch, for its time alone."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

NAME = f"PyTorch {torch.__version__}, without torch.compile"
_DIM, _HEADS, _KERNEL, _TOKENS, _DROPOUT = 256, 4, 31, 1024, 0.1


def _feed_forward() -> Any:
    hidden, output = nn.Linear(_DIM, 4 * _DIM), nn.Linear(4 * _DIM, _DIM)
    return nn.Sequential(nn.LayerNorm(_DIM), hidden, nn.SiLU(), output, nn.Dropout(_DROPOUT))


class _Block(nn.Module):
    """A Conformer block. It is spared asrkit's rotary positions."""

    def __init__(self) -> None:
        super().__init__()
        self.first, self.last, self.norm = _feed_forward(), _feed_forward(), nn.LayerNorm(_DIM)
        self.parts = nn.Sequential(nn.LayerNorm(_DIM), nn.Linear(_DIM, 3 * _DIM))
        self.attended = nn.Sequential(nn.Linear(_DIM, _DIM), nn.Dropout(_DROPOUT))
        self.gate = nn.Sequential(nn.LayerNorm(_DIM), nn.Linear(_DIM, 2 * _DIM), nn.GLU())
        self.depthwise = nn.Conv1d(_DIM, _DIM, _KERNEL, padding="same", groups=_DIM, bias=False)
        self.convolved = nn.Sequential(
            nn.LayerNorm(_DIM), nn.SiLU(), nn.Linear(_DIM, _DIM), nn.Dropout(_DROPOUT)
        )

    def forward(self, x: Tensor, valid: Tensor) -> Tensor:
        x = x + 0.5 * self.first(x)
        parts = self.parts(x).unflatten(2, (3, _HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(*parts, valid[:, None, None])
        x = x + self.attended(mixed.transpose(1, 2).flatten(2))
        gated = self.gate(x).masked_fill(~valid[:, :, None], 0)
        x = x + self.convolved(self.depthwise(gated.transpose(1, 2)).transpose(1, 2))
        return self.norm(x + 0.5 * self.last(x))


class _Recognizer(nn.Module):
    def __init__(self, blocks: int) -> None:
        super().__init__()
        self.subsampling = nn.Sequential(
            nn.Conv2d(1, _DIM, 3, 2, 1),
            nn.ReLU(True),
            nn.Conv2d(_DIM, _DIM, 3, 2, 1),
            nn.ReLU(True),
        ).to(memory_format=torch.channels_last)
        self.projection = nn.Sequential(nn.Linear(20 * _DIM, _DIM), nn.LayerNorm(_DIM))
        self.blocks = nn.ModuleList(_Block() for _ in range(blocks))
        self.output = nn.Linear(_DIM, _TOKENS)

    def forward(self, features: Tensor, frames: Tensor) -> Tensor:
        x = self.projection(self.subsampling(features[:, None]).permute(0, 2, 3, 1).flatten(2))
        valid = torch.arange(x.shape[1], device=x.device) < frames[:, None]
        for block in self.blocks:
            x = block(x, valid)
        return self.output(x).float().log_softmax(-1).transpose(0, 1)


def step_on(platform: str, batch: Sequence[Any], blocks: int) -> Callable[[], None] | None:
    """Returns a step in bfloat16 on JAX's kind of device, or None if PyTorch lacks that."""
    if platform != "cpu" and not torch.cuda.is_available():
        return None
    device, torch.backends.cudnn.benchmark = "cpu" if platform == "cpu" else "cuda", True
    features, frames, labels, tokens = map(torch.from_numpy, batch)
    model, frames = _Recognizer(blocks).to(device), (frames + 3) // 4
    inputs, labels = (features.to(device), frames.to(device)), labels.to(device)

    def step() -> None:
        # A CPU without instructions for bfloat16 would be far slower in it.
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            log_probs = model(*inputs)
        functional.ctc_loss(log_probs, labels, frames, tokens, reduction="sum").backward()
        model.zero_grad()
        if device == "cuda":
            torch.cuda.synchronize()

    return step
