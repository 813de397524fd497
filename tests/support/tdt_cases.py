"""Seeded inputs of the TDT loss, and what transformers makes of them.

With PyTorch, `python tdt_cases.py small` prints tests/golden/tdt_loss.json.
"""

import json
import sys

import numpy as np

CASES = {  # Frames, labels, tokens, durations and sigma.
    "small": ([5, 3, 4], [2, 0, 1], 3, (0, 1, 2, 4), 0.05),
    "parakeet": ([60, 37, 9], [25, 11, 14], 8193, (0, 1, 2, 3, 4), 0.02),
    "no zero": ([40, 33], [12, 20], 30, (1, 2, 8), 0.0),
}


def random_case(frames, counts, vocab_size, durations, spread=2):
    """Returns logits, frame lengths, labels and their lengths."""
    random = np.random.default_rng(0)
    shape = [len(frames), max(frames), max(counts) + 1, vocab_size + len(durations)]
    logits = spread * random.standard_normal(shape, np.float32)
    labels = random.integers(1, vocab_size, [len(frames), max(counts)], np.int32)
    return logits, np.int32(frames), labels, np.int32(counts)


def by_transformers(name):
    import torch
    from transformers.loss.loss_tdt import tdt_loss

    *_, vocab_size, durations, sigma = CASES[name]
    logits, frames, labels, counts = map(torch.tensor, random_case(*CASES[name][:4]))
    logits.requires_grad = True
    parts = logits[..., :vocab_size], logits[..., vocab_size:]
    losses = tdt_loss(*parts, labels.long(), frames, counts, 0, list(durations), sigma, "none")
    losses.sum().backward()
    return {"loss": losses.detach().numpy(), "gradient": logits.grad.numpy()}


if __name__ == "__main__":
    found = by_transformers(sys.argv[1])
    if sys.argv[2:]:
        np.savez(sys.argv[2], **found)
    else:
        print(json.dumps({k: v.astype(float).round(6).tolist() for k, v in found.items()}))
