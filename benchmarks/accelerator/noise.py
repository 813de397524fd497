"""A made-up corpus, for the checks that need audio and no speech."""

import json
import string
from pathlib import Path

import numpy as np
import soundfile

CLIP_SECONDS = 15


def noise_corpus(folder: Path, clips: int) -> Path:
    """Writes clips of noise, with about as many made-up words as speech has real ones."""
    random, letters = np.random.default_rng(0), list(string.ascii_lowercase)
    words = ["".join(random.choice(letters, random.integers(2, 8))) for _ in range(1000)]
    with (manifest := folder / "train.jsonl").open("w") as rows:
        for number in range(clips):
            samples = random.normal(0, 0.02, int(16000 * CLIP_SECONDS * random.uniform(0.95, 1)))
            soundfile.write(folder / f"{number}.flac", samples, 16000)
            text = " ".join(random.choice(words, 2 * CLIP_SECONDS))
            print(json.dumps({"audio_filepath": f"{number}.flac", "text": text}), file=rows)
    return manifest
