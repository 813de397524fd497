"""Run in PyTorch's environment: OUT.json FOLDER... Writes what peers make of exported folders.

Each FOLDER has its clips, at 16 kHz, in FOLDER.npz. One whose name ends in `-ct2` also goes through
faster-whisper's converter.
"""

import functools
import json
import sys
from pathlib import Path

import numpy as np
import torch
import transformers


@torch.inference_mode()
def by_transformers(folder, clips):
    config = transformers.AutoConfig.from_pretrained(folder)
    processor = transformers.AutoProcessor.from_pretrained(folder)
    kind = getattr(transformers, config.architectures[0])
    model, report = kind.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    for clip in clips:
        inputs = processor(audio=clip, sampling_rate=16000, return_tensors="pt")
        if config.model_type.startswith("wav2vec2"):
            yield processor.batch_decode(model(**inputs).logits.argmax(-1))[0]
        else:
            found = model.generate(**inputs)
            ids = getattr(found, "sequences", found)
            yield processor.batch_decode(ids, skip_special_tokens=True)[0]


@functools.cache
def converted(folder):
    import ctranslate2
    import faster_whisper

    copied = ["tokenizer.json", "preprocessor_config.json"]
    converter = ctranslate2.converters.TransformersConverter(folder, copy_files=copied)
    return faster_whisper.WhisperModel(converter.convert(f"{folder}.ct2"), compute_type="float32")


def by_faster_whisper_unpadded(folder, clips):
    """It fills the window with features of zero, where the others have those of silence."""
    language = json.loads(Path(folder, "generation_config.json").read_text())["language"]
    greedy = {"beam_size": 1, "temperature": 0, "without_timestamps": True}
    for clip in clips:
        yield "".join(x.text for x in converted(folder).transcribe(clip, language, **greedy)[0])


def by_faster_whisper(folder, clips):
    return by_faster_whisper_unpadded(folder, [np.pad(x, (0, 480_000 - len(x))) for x in clips])


found = {}
for folder in sys.argv[2:]:
    clips = list(np.load(f"{folder}.npz").values())
    peers = [
        by_transformers,
        *[by_faster_whisper, by_faster_whisper_unpadded] * folder.endswith("-ct2"),
    ]
    found[folder] = {
        peer.__name__: [" ".join(text.split()) for text in peer(folder, clips)] for peer in peers
    }
Path(sys.argv[1]).write_text(json.dumps(found))
