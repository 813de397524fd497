"""Run in PyTorch's environment: MODEL CLIP TEXT OUT.npy. Saves the logits of a Parakeet or Whisper.

They are CTC's for each frame, the joint's for each frame before any token, or Whisper's before each
token of the text.
"""

import sys

import numpy as np
import soundfile
import torch
import transformers

name, clip, text, out = sys.argv[1:]
config = transformers.AutoConfig.from_pretrained(name)
processor = transformers.AutoProcessor.from_pretrained(name)
model = getattr(transformers, config.architectures[0]).from_pretrained(name, dtype=torch.float32)
inputs = processor(soundfile.read(clip, dtype="f4")[0], sampling_rate=16000, return_tensors="pt")
with torch.inference_mode():
    if config.model_type == "whisper":
        processor.tokenizer.set_prefix_tokens(language="en", task="transcribe")
        ids = processor.tokenizer(f" {text}", return_tensors="pt").input_ids
        logits = model(**inputs, decoder_input_ids=ids[:, :-2]).logits[0, 3:]
    elif config.model_type == "parakeet_ctc":
        logits = model(**inputs).logits[0]
    else:
        frames = model.encoder_projector(model.encoder(**inputs).last_hidden_state[0])
        prediction = model.decoder(torch.tensor([[config.blank_token_id]]))[0]
        logits = model.joint.head(torch.relu(frames + prediction))[:, : config.vocab_size]
np.save(out, logits.numpy())
