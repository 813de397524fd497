"""The peer's input and training loop, as a user of Lhotse and PyTorch would write them."""

import json
import math
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import lhotse
import sentencepiece
import torch
from lhotse.dataset import OnTheFlyFeatures, SpecAugment
from torch import Tensor

from benchmarks import work
from benchmarks.torch_model import Recognizer


def cuts() -> Any:
    """Returns the utterances as Lhotse's cuts, numbered as in asrkit's manifest."""
    found = []
    for number, (file, text) in enumerate(work.librispeech().items()):
        cut = lhotse.Recording.from_file(file, str(number)).to_cut()
        cut.supervisions = [lhotse.SupervisionSegment(cut.id, cut.id, 0, cut.duration, text=text)]
        found.append(cut)
    return lhotse.CutSet.from_cuts(found)


def spec_augment(warp: int | None) -> Any:
    """Returns two frequency masks, and ten time masks of up to 5% of 1,200 frames."""
    return SpecAugment(warp, 2, 27, 10, 60, max_frames_mask_fraction=0.5, p=1)


class Batches(torch.utils.data.Dataset):
    def __init__(self) -> None:
        settings = lhotse.FbankConfig(num_mel_bins=80, high_freq=0)
        self._features, self._augment = OnTheFlyFeatures(lhotse.Fbank(settings)), spec_augment(None)
        self._pieces = sentencepiece.SentencePieceProcessor("sentencepiece.model")
        statistics = json.loads(Path("statistics.json").read_text())
        self._mean = torch.tensor(statistics["mean"]) - 2 * math.log(32768)  # Its samples' scale.
        self._stddev = torch.tensor(statistics["stddev"])

    def __getitem__(self, cuts: Any) -> tuple[Tensor, ...]:
        features, frames = self._features(cuts)
        features = self._augment((features - self._mean) / self._stddev)
        labels = [torch.tensor(self._pieces.encode(cut.supervisions[0].text)) for cut in cuts]
        padded = torch.nn.utils.rnn.pad_sequence(labels, batch_first=True)
        return features, frames, padded, torch.tensor([len(each) for each in labels])


def loader(sampler: Iterable[Any], workers: int) -> Any:
    return torch.utils.data.DataLoader(Batches(), None, sampler=sampler, num_workers=workers)


def train(model: Recognizer, steps: Sequence[Sequence[Any]]) -> list[float]:
    """Returns the seconds of each step: micro-batches, then clipping, AdamW and the average."""
    weights = list(model.parameters())
    optimizer = torch.optim.AdamW(weights, 1e-6, (0.9, 0.98), 1e-9, 1e-6, fused=True)
    average = [each.detach().clone() for each in weights]
    batches, seconds = iter(loader([each for step in steps for each in step], workers=1)), []
    for step in steps:
        start, own = time.perf_counter(), [next(batches) for _ in step]
        tokens = sum(batch[-1].sum() for batch in own)
        for batch in own:
            (model(*batch) / tokens).backward()
        torch.nn.utils.clip_grad_norm_(weights, 5.0, error_if_nonfinite=True, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        with torch.no_grad():
            torch._foreach_lerp_(average, weights, 0.0005)
        seconds.append(time.perf_counter() - start)
    return seconds
