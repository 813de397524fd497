"""Prints tests/golden/parakeet_outputs.json: what transformers makes of the tiny checkpoints.

It runs where PyTorch is installed: `python parakeet_runner.py FOLDER`. FOLDER has the clips in
clips.npz, and a checkpoint under the name of each layout.
"""

import json
import pathlib
import sys

import numpy as np
import torch
import transformers


@torch.inference_mode()
def outputs(folder, clip):
    model = getattr(transformers, f"ParakeetFor{folder.name.upper()}").from_pretrained(folder)
    inputs = transformers.ParakeetFeatureExtractor.from_pretrained(folder)(
        clip, sampling_rate=16000, return_tensors="pt"
    )
    encoded = model.encoder(**inputs)
    frames = encoded.last_hidden_state[:, : encoded.attention_mask.sum()]
    found = {}
    if folder.name == "ctc":
        scores = model(**inputs).logits[0, : frames.shape[1]]
        ids = torch.unique_consecutive(scores.argmax(-1))
    else:
        scores, blank = model.encoder_projector(frames)[0], model.config.blank_token_id
        predictions = model.decoder(torch.tensor([[blank, 3, 7]]))[0]
        found["joint"] = model.joint.head(torch.relu(scores[:3] + predictions))
        durations = list(range(blank + 1, model.joint.head.out_features))
        options = {"decoder_start_token_id": blank, "suppress_tokens": durations or None}
        ids = model.generate(**inputs, **options).sequences[0]
    tokenizer = transformers.ParakeetTokenizer(tokenizer_file=str(folder / "tokenizer.json"))
    text = tokenizer.decode(ids, skip_special_tokens=True, group_tokens=False)
    found["scores"] = scores
    found = {k: v.double().numpy().round(4).tolist() for k, v in found.items()}
    return found | {"text": " ".join(text.split())}


if __name__ == "__main__":
    root = pathlib.Path(sys.argv[1])
    clips = np.load(root / "clips.npz").values()
    names = ("ctc", "tdt", "rnnt")
    print(json.dumps({name: [outputs(root / name, each) for each in clips] for name in names}))
