"""The Free Spoken Digit Dataset: `<digit>_<speaker>_<index>.wav`. Indexes 0 to 4 are Test."""

import functools
import re
from collections.abc import Iterator

from asrkit._base.file_io import AnyPath
from asrkit.corpus._listing import Part, Survey, Utterance, entries

_NAME = re.compile(r"((\d)_(\w+)_(\d+))\.wav")


def find(folder: AnyPath, split: str) -> list[Part]:
    if not folder.is_dir() or not any(map(_NAME.fullmatch, entries(folder)[1])):
        return []
    listing = functools.partial(_utterances, folder, split == "test")
    return [Part(f"fsdd_{split}", f"{folder} ({split})", listing)]


def _utterances(folder: AnyPath, is_test: bool, survey: Survey) -> Iterator[Utterance]:
    for name in entries(survey.watch(folder))[1]:
        if (match := _NAME.fullmatch(name)) and (int(match[4]) < 5) == is_test:
            path = f"{folder}/{name}"
            yield Utterance(match[1], path, match[2], path, match[3])
