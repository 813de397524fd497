"""The demo corpus: synthetic digit words, joined into strings in the cache on first use."""

import csv
import hashlib
import logging
import tempfile
from pathlib import Path
from typing import Any, Literal

import numpy as np
import soundfile
from numpy.typing import NDArray
from tqdm import tqdm

from asrkit._base import file_io
from asrkit._base.errors import UserError
from asrkit._base.parallel import in_parallel
from asrkit.corpus._dataset import DataOptions, Dataset
from asrkit.corpus._index import Index
from asrkit.corpus._indexing import index_parts
from asrkit.corpus._readers import librispeech
from asrkit.hyperparams import Define

_log = logging.getLogger(__name__)

FOLDER = Path(__file__).with_name("digits")
WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
SAMPLE_RATE = 16000
_VERSION = 1  # Of the way strings are composed. It is part of the name in the cache.


class SyntheticDigits(Dataset):
    """Strings of one to six digits, spoken by espeak-ng. No voice is in two splits."""

    class Params(Dataset.Params):
        split: Literal["train", "dev", "test"] = Define(
            "train", "The split, which has voices of its own."
        )
        strings_per_voice: int = Define(20, "The utterances made from each voice.", at_least=1)

    p: Params

    def build_index(self, data: DataOptions) -> Index:
        listing = (FOLDER / "voices.tsv").read_text()
        key = hashlib.sha256(f"{_VERSION} {self.p.strings_per_voice} {listing}".encode())
        cache = file_io.cache_folder() / "digits" / key.hexdigest()[:16]
        subset = cache / f"synthetic-{self.p.split}"
        if not subset.is_dir():
            _log.info("Composing synthetic digit strings for %s", self.p.split)
            voices = csv.DictReader(listing.splitlines(), delimiter="\t")
            try:
                self._write([voice for voice in voices if voice["split"] == self.p.split], subset)
            except OSError as error:
                raise UserError(f"{error}. Set ASRKIT_CACHE to a writable folder.") from None
        return index_parts([librispeech.part(subset)])

    def _write(self, voices: list[dict[str, str]], subset: Path) -> None:
        """Writes a subset in LibriSpeech's layout, and renames it into place when it is whole."""
        subset.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=subset.parent) as scratch:
            partial = Path(scratch, "partial")
            written = in_parallel(lambda x: self._write_voice(x, partial / x["name"] / "0"), voices)
            list(tqdm(written, "Composing", len(voices), unit="voice", leave=False, disable=None))
            try:
                partial.rename(subset)
            except OSError:
                if not subset.is_dir():  # Otherwise another job has just made the same thing.
                    raise

    def _write_voice(self, voice: dict[str, str], chapter: Path) -> None:
        chapter.mkdir(parents=True)
        words = read_words(voice)
        # RandomState, because NumPy promises that its stream never changes.
        random = np.random.RandomState(list(voice["name"].encode()))
        lines = []
        for number in range(self.p.strings_per_voice):
            name = f"{voice['name']}-0-{number:04}"
            digits = random.randint(10, size=random.randint(1, 7))
            samples = compose([words[digit] for digit in digits], random)
            soundfile.write(chapter / f"{name}.flac", samples, SAMPLE_RATE)
            lines.append(f"{name} {' '.join(WORDS[digit] for digit in digits)}\n")
        (chapter / f"{voice['name']}-0.trans.txt").write_text("".join(lines))


def speech(count: int) -> tuple[NDArray[Any], int]:
    """Returns the samples of `count` spoken digits, and their sample rate."""
    voices = list(csv.DictReader((FOLDER / "voices.tsv").read_text().splitlines(), delimiter="\t"))
    words, random = read_words(voices[count % len(voices)]), np.random.RandomState(count)
    return compose([words[digit] for digit in random.randint(10, size=count)], random), SAMPLE_RATE


def read_words(voice: dict[str, str]) -> list[NDArray[Any]]:
    """Returns the samples of a voice's ten words, cut from its one file."""
    samples, _ = soundfile.read(FOLDER / f"{voice['name']}.ogg")
    return np.split(samples, [int(end) for end in voice["word_ends"].split()])[:-1]


def compose(words: list[NDArray[Any]], random: np.random.RandomState) -> NDArray[Any]:
    """Joins words with random pauses and loudness, over faint noise."""
    pieces = [np.zeros(random.randint(800, 3200))]
    for word in words:
        pieces += [word * random.uniform(0.7, 1), np.zeros(random.randint(400, 2400))]
    speech = np.concatenate(pieces) * random.uniform(0.3, 1)
    return np.clip(speech + random.normal(0, 10 ** random.uniform(-4, -2.7), len(speech)), -1, 1)
