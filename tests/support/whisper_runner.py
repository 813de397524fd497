"""Prints transformers' outputs for the tiny Whisper checkpoints, as tests/golden/ stores them.

It runs where PyTorch is installed: `python whisper_runner.py FOLDER`. FOLDER has a checkpoint for
each layout, with its clips in clips.npz and the sets of options to try in options.json.
"""

import json
import pathlib
import sys

import numpy as np
import torch
import transformers


def outputs(folder):
    model = transformers.WhisperForConditionalGeneration.from_pretrained(
        folder, dtype=torch.float32
    )
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(folder)
    clips = list(np.load(folder / "clips.npz").values())
    features = extractor(clips, sampling_rate=16000, return_tensors="pt").input_features
    found = {}
    for name, options in json.loads((folder / "options.json").read_text()).items():
        if prompt := options.pop("prompt", None):
            tokenizer = transformers.WhisperTokenizer.from_pretrained(folder)
            options["prompt_ids"] = tokenizer.get_prompt_ids(prompt, return_tensors="pt")
        # These two give the tokens as the search wrote them, after those of the prompt.
        options |= {"return_dict_in_generate": True, "force_unique_generate_call": True}
        found[name] = [model.generate(x[None], **options).sequences[0].tolist() for x in features]
    found["logits"] = [
        model(x[None], decoder_input_ids=torch.tensor([ids[:5]])).logits[0, -1, ::40].tolist()
        for x, ids in zip(features, found["default"], strict=True)
    ]
    found["logits"] = np.round(found["logits"], 5).tolist()
    return found


with torch.no_grad():
    folders = sorted(pathlib.Path(sys.argv[1]).iterdir())
    rows = (
        f' "{folder.name}/{name}": {json.dumps(each)}'
        for folder in folders
        for name, each in outputs(folder).items()
    )
    print("{\n" + ",\n".join(rows) + "\n}")
