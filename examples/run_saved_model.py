"""Transcribes 16-bit mono WAV files with an export. It needs only `pip install tensorflow`.

python run_saved_model.py FOLDER FILE.wav...
"""

import json
import sys
import wave
from typing import Any

import numpy as np
import tensorflow as tf

model = tf.saved_model.load(sys.argv[1])
signature = model.signatures["serving_default"]
shapes = {name: each.shape for name, each in signature.structured_input_signature[1].items()}


def run(**inputs: Any) -> Any:
    return {name: each.numpy() for name, each in signature(**inputs).items()}


for path in sys.argv[2:]:
    with wave.open(path) as file:
        rate, is_mono_16 = file.getframerate(), (file.getnchannels(), file.getsampwidth()) == (1, 2)
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2") / np.float32(32768)
    if "state" in shapes:  # It streams. Here it gets a tenth of a second at a time.
        state, text, size = np.zeros(shapes["state"], np.float32), b"", rate // 10
        for at in range(0, len(samples) + 1, size):
            last = np.array([at + size > len(samples)], np.int32)
            outputs = run(samples=samples[at : at + size], state=state, last=last)
            state, text = outputs["next_state"], text + bytes(outputs["text"][:-1])
    else:
        outputs = run(samples=samples)
        text = bytes(outputs["text"][:-1])
    if not is_mono_16 or rate != json.loads(bytes(outputs["about"]))["sample_rate"]:
        sys.exit(f"{path} must be 16-bit mono, at the model's sample rate")
    print(" ".join(text.decode(errors="replace").split()))
