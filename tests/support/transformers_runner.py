"""Run in PyTorch's environment: MODEL CLIPS.npz OUT.npz. Saves each clip's logits."""

import sys

import numpy as np
import torch
import transformers

name, clips, out = sys.argv[1:]
model, report = transformers.AutoModelForCTC.from_pretrained(name, output_loading_info=True)
assert not report["missing_keys"], report
extractor = transformers.Wav2Vec2FeatureExtractor.from_pretrained(name)
with torch.no_grad():
    inputs = (
        extractor(x, sampling_rate=16000, return_tensors="pt") for x in np.load(clips).values()
    )
    np.savez(out, *(model(each.input_values).logits[0].numpy() for each in inputs))
