"""`train.cut_long_rows`, with a demo model that has really learned."""

import json

import numpy as np
import soundfile

from asrkit._pretrained.find import find_source
from asrkit._store.logdir import Logdir
from asrkit.corpus import SyntheticDigits
from asrkit.runner.train._long_rows import LongRows
from support.corpora import open_corpus
from support.shared_run import STRINGS_PER_VOICE, copy_of_run
from support.spoken import joined


def test_a_long_row_is_cut_with_its_words_unless_they_are_not_heard(tmp_path, tmp_path_factory):
    digits = SyntheticDigits.Params(split="test", strings_per_voice=STRINGS_PER_VOICE)
    clips = digits.Instantiate().build_index(None).take(np.arange(12))
    audio = [soundfile.read(path)[0] for path in clips.paths]
    samples, spans = joined(audio, 16000, np.random.default_rng(0))
    soundfile.write(file := tmp_path / "long.flac", np.pad(samples, (16000, 0)), 16000)
    text, place = " ".join(clips.texts), {"audio_filepath": str(file), "offset": 1}
    rows = [
        {"id": "short", "audio_filepath": clips.paths[0], "text": clips.texts[0]},
        {"id": "long", **place, "duration": len(samples) / 16000, "text": text},
        {"id": "wrong", **place, "duration": len(samples) / 16000, "text": "a quick brown fox"},
    ]
    (manifest := tmp_path / "train.jsonl").write_text("\n".join(map(json.dumps, rows)))

    source = find_source(str(copy_of_run(tmp_path_factory)))
    p = source.params().FromText("input.max_seconds:6;input.speeds:(1.0,)")
    work = LongRows(p, Logdir(tmp_path / "run"), model := source.model(p), open_corpus(manifest))
    work.run(0, 1, lambda: None)
    cut = work.cut()
    assert (cut.ids[0], cut.ids[1], cut.ids[len(cut) - 1]) == ("short", "long/1", "wrong")
    pieces = cut.take(np.arange(1, len(cut) - 1))
    assert len(pieces) > 2
    assert pieces.seconds.max() <= 6
    assert " ".join(pieces.texts) == text
    for (start, end), own in zip(spans, clips.texts, strict=True):  # A clip that is not divided.
        is_around = (pieces.starts / 16000 - 1 <= start) & (
            end <= pieces.starts / 16000 - 1 + pieces.seconds
        )
        assert all(own in each for each in pieces.take(is_around).texts)
    heard = model.audio_decoder.transcribe_rows(pieces, {}, None, False)
    assert [len(heard[row].text.split()) for row in range(len(pieces))] == [
        len(x.split()) for x in pieces.texts
    ]
