"""Transcribes 16-bit mono WAV files with an export. It needs only `pip install ai-edge-litert`.

python run_tflite.py model.tflite FILE.wav...
"""

import json
import sys
import wave

import numpy as np
from ai_edge_litert.interpreter import Interpreter

run = Interpreter(sys.argv[1]).get_signature_runner()
shapes = {name: each["shape"] for name, each in run.get_input_details().items()}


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
