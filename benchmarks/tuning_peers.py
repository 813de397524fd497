"""Fine-tuning as it is usually done: transformers with peft, on the matrices that asrkit trains."""

import json
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import peft
import torch
import transformers

from benchmarks import work
from benchmarks.work import Measured

Utterances = Sequence[tuple[Path, str]]

_WHISPER_BATCH = 4  # Windows. On a CPU, more are no faster.
# The end of each of asrkit's names for a matrix, and transformers' modules for it.
_PARAKEET_MODULES = {
    "feed_forward_in.hidden": ["feed_forward1.linear1"],
    "feed_forward_in.output": ["feed_forward1.linear2"],
    "feed_forward_out.hidden": ["feed_forward2.linear1"],
    "feed_forward_out.output": ["feed_forward2.linear2"],
    **{f"attention.{x}": [f"self_attn.{x[0]}_proj"] for x in ("query", "key", "value", "output")},
    "convolution.gate": ["conv.pointwise_conv1"],
    "convolution.output": ["conv.pointwise_conv2"],
}
_PARAKEET_HEAD = {
    "from_frames": "encoder_projector",
    "predictor.output": "decoder.decoder_projector",
    "output": "joint.head",
}
_WHISPER_MODULES = {
    "attention.query_key_value": [f"self_attn.{x}_proj" for x in "qkv"],
    "attention.output": ["self_attn.out_proj"],
    "source_attention.query": ["encoder_attn.q_proj"],
    "source_attention.key_value": ["encoder_attn.k_proj", "encoder_attn.v_proj"],
    "source_attention.output": ["encoder_attn.out_proj"],
    "feed_forward.hidden": ["fc1"],
    "feed_forward.output": ["fc2"],
}


def _settings() -> dict[str, Any]:
    return json.loads(Path("settings.json").read_text())


def _in_blocks(stacks: Mapping[str, str], modules: Mapping[str, list[str]]) -> Iterator[str]:
    """Yields the modules for asrkit's adapted matrices, in each of its stacks of blocks."""
    for name in _settings()["matrices"]:
        if found := re.fullmatch(r"(.+)\.blocks\.(\d+)\.(.+)\.kernel", name):
            yield from (f"{stacks[found[1]]}.layers.{found[2]}.{x}" for x in modules[found[3]])


def _tune(
    base: str,
    targets: list[str],
    batches: Sequence[Utterances],
    first: Utterances,
    loss_of: Callable[[Any, Any, Utterances], torch.Tensor],
) -> Measured:
    """Times one epoch, once the model is loaded. With no cache, every epoch costs the same."""
    torch.set_flush_denormal(True)
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    architecture = transformers.AutoConfig.from_pretrained(base).architectures[0]
    model = getattr(transformers, architecture).from_pretrained(base, dtype=torch.float32)
    processor = transformers.AutoProcessor.from_pretrained(base)
    with torch.no_grad():
        loss = float(loss_of(model, processor, first))
    rank = _settings()["rank"]
    model = peft.get_peft_model(
        model, peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=targets)
    )
    trained = [each for each in model.parameters() if each.requires_grad]
    optimizer = torch.optim.AdamW(trained, 1e-4)

    start = time.perf_counter()  # The model stays in evaluation mode, so no block is dropped.
    for batch in batches:
        loss_of(model, processor, batch).backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
    audio = work.duration([file for batch in batches for file, _ in batch])
    return Measured([time.perf_counter() - start], {"loss": loss}, audio)


def finetune_parakeet() -> Measured:
    def loss_of(model: Any, processor: Any, batch: Utterances) -> torch.Tensor:
        audio, texts = (
            [work.resampled(x) for x, _ in batch],
            [work.as_sentence(x) for _, x in batch],
        )
        inputs = processor(audio, texts, sampling_rate=work.RATE, return_tensors="pt")
        return model(**inputs, reduction="sum").loss

    utterances, batches = list(work.speechocean().items()), [list[tuple[Path, str]]()]
    for each in sorted(utterances, key=lambda x: work.duration([x[0]])):
        if (len(batches[-1]) + 1) * work.duration([each[0]]) > _settings()["seconds"]:
            batches.append([])
        batches[-1].append(each)
    targets = list(_in_blocks({"encoder": "encoder"}, _PARAKEET_MODULES))
    ours = _settings()["matrices"]
    targets += [x for name, x in _PARAKEET_HEAD.items() if f"heads.tdt.{name}.kernel" in ours]
    return _tune(work.PARAKEET, targets, batches, utterances[:1], loss_of)


def finetune_whisper() -> Measured:
    def loss_of(model: Any, processor: Any, batch: Utterances) -> torch.Tensor:
        processor.tokenizer.set_prefix_tokens(language="fa", task="transcribe")
        audio = [work.resampled(file) for file, _ in batch]
        features = processor(audio, sampling_rate=work.RATE, return_tensors="pt").input_features
        text = processor.tokenizer([f" {x}" for _, x in batch], padding=True, return_tensors="pt")
        logits = model(input_features=features, decoder_input_ids=text.input_ids[:, :-1]).logits
        labels = text.input_ids.masked_fill(text.attention_mask == 0, -100)[:, 4:]
        return torch.nn.functional.cross_entropy(logits[:, 3:].mT, labels, reduction="sum")

    utterances = list(work.persian().items())
    some = utterances[::5]  # Each costs a window, whatever its length.
    batches = [some[at : at + _WHISPER_BATCH] for at in range(0, len(some), _WHISPER_BATCH)]
    stacks = {"encoder": "model.encoder", "heads.attention": "model.decoder"}
    targets = list(_in_blocks(stacks, _WHISPER_MODULES))
    return _tune(work.WHISPER, targets, batches, utterances[:1], loss_of)


if __name__ == "__main__":
    work.serve(globals())
