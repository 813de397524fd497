"""Transcribes files with a folder from `asrkit export --format=sherpa`, and no asrkit.

pip install sherpa-onnx numpy soundfile
python run_sherpa.py FOLDER AUDIO...
"""

import json
import sys
from pathlib import Path

import numpy as np
import sherpa_onnx
import soundfile

folder = Path(sys.argv[1])
manifest = json.loads((folder / "sherpa.json").read_bytes())
kind, method = manifest["loader"].split(".")
files = {name: str(folder / file) for name, file in manifest["files"].items()}
recognizer = getattr(getattr(sherpa_onnx, kind), method)(**files, **manifest["arguments"])

for path in sys.argv[2:]:
    channels, rate = soundfile.read(path, dtype="float32", always_2d=True)
    stream = recognizer.create_stream()
    lead = np.zeros(round(manifest["lead_seconds"] * rate))  # It lines the frames up.
    end_mark = 1e9 * np.arange(1, round(manifest["tail_seconds"] * rate) + 1)  # Only for a stream.
    stream.accept_waveform(rate, np.concatenate([lead, channels.mean(axis=1), end_mark]))
    if kind == "OfflineRecognizer":
        recognizer.decode_stream(stream)
        text = stream.result.text
    else:
        while recognizer.is_ready(stream):
            recognizer.decode_stream(stream)
        text = recognizer.get_result(stream)
    print(" ".join(text.split()))
