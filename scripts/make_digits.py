"""Makes the synthetic demo corpus in asrkit/corpus/digits, and examples/digits.flac.

Needs the espeak-ng program; the committed files come from version 1.51.
"""

import csv
import io
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from asrkit.corpus._synthetic import FOLDER, SAMPLE_RATE, WORDS, compose, read_words

# espeak-ng's voice variants, without those that are near copies of another, robots or whispers.
VARIANTS = """
    Alex Alicia Andrea Andy Annie Denis Diogo Gene Henrique Hugo Jacky Lee Marco Mario Michael Mike
    Nguyen Storm adam anika antonio aunty belinda benjamin boris caleb david ed edward f1 f2 f3 f4
    f5 grandma grandpa gustave iven john klatt linda m1 m2 m3 m4 m5 m6 m7 m8 max michel miguel
    norbert pablo paul pedro quincy rob robert sandro shelby steph travis victor zac
""".split()  # noqa: SIM905
ACCENTS = ("en", "en-us", "en-gb-x-rp", "en-029", "en-gb-scotland")
DEV_VOICES, TEST_VOICES = 7, 10
EXAMPLE = Path(__file__).parent.parent / "examples" / "digits.flac"
EXAMPLE_DIGITS = (3, 1, 4, 1, 5, 9)


def speak(word: str, voice: str, pitch: int, words_per_minute: int) -> NDArray[Any]:
    command = ["espeak-ng", "--stdout", f"-v{voice}", f"-p{pitch}", f"-s{words_per_minute}", word]
    wav = subprocess.run(command, check=True, capture_output=True).stdout
    samples, rate = soundfile.read(io.BytesIO(wav))
    samples = soxr.resample(samples, rate, SAMPLE_RATE)
    samples *= 0.7 / np.abs(samples).max()
    audible = np.flatnonzero(np.abs(samples) > 0.005)
    return samples[audible[0] : audible[-1] + 1]


def main() -> None:
    random = np.random.RandomState(0)
    splits = ["test"] * TEST_VOICES + ["dev"] * DEV_VOICES + ["train"] * len(VARIANTS)
    voices = []
    for number, variant in enumerate(random.permutation(VARIANTS)):
        name, espeak = f"v{number:02}", f"{ACCENTS[number % len(ACCENTS)]}+{variant}"
        pitch, speed = random.randint(35, 66), random.randint(150, 211)
        words = [speak(word, espeak, pitch, speed) for word in WORDS]
        soundfile.write(FOLDER / f"{name}.ogg", np.concatenate(words), SAMPLE_RATE)
        ends = " ".join(map(str, np.cumsum([len(word) for word in words])))
        voices.append({"name": name, "split": splits[number], "espeak": espeak, "word_ends": ends})
    with (FOLDER / "voices.tsv").open("w") as file:
        writer = csv.DictWriter(file, list(voices[0]), delimiter="\t", lineterminator="\n")
        writer.writeheader()
        writer.writerows(voices)

    held_out = read_words(voices[0])
    example = compose([held_out[digit] for digit in EXAMPLE_DIGITS], random)
    soundfile.write(EXAMPLE, example, SAMPLE_RATE)


if __name__ == "__main__":
    main()
