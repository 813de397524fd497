"""A dataset for a layout that asrkit does not know: long recordings, each with a file of labels.

train/ann.flac
train/ann.labels    a line for each utterance: `start<TAB>end<TAB>text`, in seconds

cd examples && trainer --model=own_dataset.Digits
"""

import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import soundfile

from asrkit import registry
from asrkit.core import TrainParams
from asrkit.corpus import DataOptions, ListedDataset, NotPresent, SyntheticDigits, Utterance
from asrkit.hyperparams import Define
from asrkit.params import demo


class Sessions(ListedDataset):
    """A long recording of each speaker under --data_dir, cut up by its file of labels."""

    class Params(ListedDataset.Params):
        split: Literal["train", "dev"] = Define("train", "The subfolder to read.")

    p: Params

    def list_utterances(self, data: DataOptions) -> Iterator[Utterance]:
        folder = data.path / self.p.split
        if not folder.is_dir():  # Without a Dev set, the run holds some speakers out.
            raise NotPresent(f"there is no folder {folder}", "Point --data_dir at the sessions.")
        for labels in folder.glob("*.labels"):
            for number, line in enumerate(labels.read_text().splitlines()):
                start, end, text = line.split("\t")
                yield Utterance(
                    f"{labels.stem}-{number:04}",
                    labels.with_suffix(".flac"),
                    text,
                    speaker=labels.stem,
                    start=float(start),
                    end=float(end),
                    extra={"num_words": len(text.split())},  # `input.columns` can name it.
                )


# The rest supplies sample data in that layout, and a recipe.

_SAMPLE = tempfile.TemporaryDirectory()


@functools.cache
def write_sample(split: Literal["train", "dev"]) -> DataOptions:
    """Joins each voice of the demo corpus into one recording, and returns where they are."""
    data = DataOptions(_SAMPLE.name)
    corpus = SyntheticDigits.Params(split=split).Instantiate().build_index(data)
    Path(data.path, split).mkdir()
    for speaker in set(corpus.speakers):
        own = corpus.take([each == speaker for each in corpus.speakers])
        audio, lines = data.path / split / f"{speaker}.flac", []
        with soundfile.SoundFile(audio, "w", 16000, 1) as file:
            for path, text in zip(own.paths, own.texts, strict=True):
                start = file.frames / 16000
                file.write(soundfile.read(path, dtype="int16")[0])
                lines.append(f"{start}\t{file.frames / 16000}\t{text}\n")
        audio.with_suffix(".labels").write_text("".join(lines))
    return data


class SampleSessions(Sessions):
    """The sample, in place of whatever --data_dir holds."""

    def list_utterances(self, data: DataOptions) -> Iterator[Utterance]:
        return super().list_utterances(write_sample(self.p.split))


@registry.RegisterSingleTaskModel
class Digits(demo.Conformer):
    """The demo's model, trained on segments of long recordings."""

    def Train(self) -> TrainParams:
        return super().Train().Set(data=SampleSessions.Params(split="train"))

    def Dev(self) -> Any:
        return SampleSessions.Params(split="dev")
