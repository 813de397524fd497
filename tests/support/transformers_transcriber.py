"""Run in PyTorch's environment: MODEL FILES.txt OUT.jsonl OPTIONS.

Adds to OUT.jsonl transformers' greedy transcript of each 16 kHz file that it lacks, one at a time.
OPTIONS are those of `generate`, as JSON.
"""

import json
import sys
from pathlib import Path

import soundfile
import torch
import transformers

name, listing, out, options = sys.argv[1:]
config, out = transformers.AutoConfig.from_pretrained(name), Path(out)
processor = transformers.AutoProcessor.from_pretrained(name)
model = getattr(transformers, config.architectures[0]).from_pretrained(name, dtype=torch.float32)
options = json.loads(options)


def remember_last_call(encoder):
    """Saves half of the time: `generate` encodes a clip again after it has found the language."""
    forward, last = encoder.forward, []

    def remembering(input_features, *arguments, **keywords):
        if not (last and torch.equal(last[0], input_features)):
            last[:] = input_features, forward(input_features, *arguments, **keywords)
        return type(last[1])(**last[1])

    encoder.forward = remembering


if config.model_type == "whisper":
    remember_last_call(model.model.encoder)
done = {json.loads(line)["path"] for line in out.open()} if out.exists() else set()
for path in Path(listing).read_text().splitlines():
    if path in done:
        continue
    samples = soundfile.read(path, dtype="float32")[0]
    with torch.inference_mode():
        found = model.generate(
            **processor(samples, sampling_rate=16000, return_tensors="pt"), **options
        )
    ids = getattr(found, "sequences", found)
    text = " ".join(processor.batch_decode(ids, skip_special_tokens=True)[0].split())
    with out.open("a") as file:
        print(json.dumps({"path": path, "text": text, "ids": ids[0].tolist()}), file=file)
