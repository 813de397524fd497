"""A corpus of tones, each a word, which the tiniest model learns in a few steps."""

import json

import numpy as np
import soundfile

HERTZ = {"do": 250, "re": 900, "mi": 2200, "fa": 5000}
# With these overrides, the recipe Tiny of own_recipes.py learns them.
SETTINGS = (
    "train.score_start:True;train.score_normalized:True;train.score_loss:False;"
    "train.learning_rate:0.1;train.max_steps:40;train.save_interval_steps:20;input.spec_augment:None"
    ";dev:Corpus;dev.split:dev;test:Corpus;test.split:test;train.keep_checkpoints:1"
)


def write_tones(folder, split, count, seed, relabel=str):
    """Writes `split`.jsonl. `relabel` changes a text, as a careless or a stylish labeller would."""
    random, time = np.random.default_rng(seed), np.arange(800) / 16000
    (folder / "clips").mkdir(parents=True, exist_ok=True)
    with (folder / f"{split}.jsonl").open("w") as manifest:
        for number in range(count):
            words = random.permutation(list(HERTZ))[: 2 + number % 3]
            tones = [np.pad(0.3 * np.sin(2 * np.pi * HERTZ[x] * time), 320) for x in words]
            samples, name = np.concatenate(tones), f"clips/{split}-{number}.wav"
            soundfile.write(folder / name, samples + random.normal(0, 1e-3, len(samples)), 16000)
            row = {"audio_filepath": name, "text": relabel(" ".join(words))}
            row |= {"speaker": f"{split}{number % 10}", "room": "AB"[number % 2]}
            manifest.write(json.dumps(row) + "\n")
    return folder
