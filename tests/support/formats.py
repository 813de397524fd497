"""Writes the same utterances in each format that asrkit reads."""

import csv
import gzip
import json
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

from support.corpora import noise


class Spoken(NamedTuple):
    """An utterance as the tests know it, to compare with what asrkit reads."""

    id: str
    path: Path
    text: str
    speaker: str
    seconds: float


def some_speech(folder, texts=('say "hi", then; go', "007", "null", "caf\u00e9 \u65e5\u672c")):
    folder.mkdir(parents=True, exist_ok=True)
    spoken = []
    for n, text in enumerate(texts):
        path = folder / f"u{n}.wav"
        soundfile.write(path, noise(0.5 + n / 8, n), 16000)
        spoken.append(Spoken(path.stem, path, text, f"s{n % 2}", 0.5 + n / 8))
    return spoken


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    data = "".join(f"{line}\n" for line in lines).encode()
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    return path


def write_json(path, rows):
    return write_lines(path, (json.dumps(row, default=str) for row in rows))


def _copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)


def _joined(spoken, folder):
    """Writes the utterances as one long recording, and returns where each starts in it."""
    folder.mkdir(parents=True, exist_ok=True)
    pieces = [soundfile.read(each.path, dtype="int16")[0] for each in spoken]
    soundfile.write(folder / "long.flac", np.concatenate(pieces), 16000)
    return (np.cumsum([0, *map(len, pieces)])[:-1] / 16000).tolist()


def librispeech(spoken, folder):
    for each in spoken:
        chapter = folder / "test" / each.speaker / "1"
        chapter.mkdir(parents=True, exist_ok=True)
        soundfile.write(chapter / f"{each.id}.flac", *soundfile.read(each.path, dtype="int16"))
        with (chapter / f"{each.speaker}-1.trans.txt").open("a") as file:
            file.write(f"{each.id} {each.text}\n")
    return folder


def sphinx(spoken, folder):
    for each in spoken:
        _copy(each.path, folder / "wav" / each.speaker / f"{each.id}.wav")
    write_lines(folder / "etc/x_test.fileids", (f"{e.speaker}/{e.id}" for e in spoken))
    write_lines(
        folder / "etc/x_test.transcription", (f"<s> {e.text} </s> ({e.id})" for e in spoken)
    )
    return folder


def kaldi(spoken, folder):
    write_lines(folder / "wav.scp", (f"{e.id} {e.path}" for e in spoken))
    write_lines(folder / "text", (f"{e.id} {e.text}" for e in reversed(spoken)))
    write_lines(folder / "utt2spk", (f"{e.id} {e.speaker}" for e in spoken))
    return folder


def kaldi_segments(spoken, folder):
    starts = _joined(spoken, kaldi(spoken, folder))
    write_lines(folder / "wav.scp", ["long long.flac"])
    times = zip(spoken, starts, [*starts[1:], -1], strict=True)
    write_lines(folder / "segments", (f"{e.id} long {start} {end}" for e, start, end in times))
    return folder


def nemo(spoken, folder):
    rows = (
        {"audio_filepath": e.path, "duration": 0.1, "text": e.text, "speaker": e.speaker}
        for e in spoken
    )
    return write_json(folder / "manifest.json", rows)


def nemo_offsets(spoken, folder):
    rows = [
        {"audio_filepath": "long.flac", "duration": e.seconds, "text": e.text, "offset": start}
        for e, start in zip(spoken, _joined(spoken, folder), strict=True)
    ]
    del rows[0]["offset"]
    return write_json(folder / "manifest.json", rows)


def wenet(spoken, folder):
    rows = ({"key": e.id, "wav": e.path, "txt": e.text} for e in spoken)
    return write_json(folder / "data.list", rows)


def wenet_segments(spoken, folder):
    rows = (
        {"key": e.id, "wav": "long.flac", "txt": e.text, "start": start, "end": start + e.seconds}
        for e, start in zip(spoken, _joined(spoken, folder), strict=True)
    )
    return write_json(folder / "data.list", rows)


def recording(id, path, channels=(0,), **more):
    source = {"type": "file", "channels": channels, "source": path}
    return {"id": id, "sources": [source], "sampling_rate": 16000, **more}


def supervision(each, recording_id, start=0, channel=0):
    times = {"start": start, "duration": each.seconds, "channel": channel}
    return {"id": each.id, "recording_id": recording_id, **times, "text": each.text}


def lhotse_pair(spoken, folder):
    write_json(folder / "x_recordings_test.jsonl.gz", (recording(e.id, e.path) for e in spoken))
    write_json(folder / "x_supervisions_test.jsonl.gz", (supervision(e, e.id) for e in spoken))
    return folder


def lhotse_cuts(spoken, folder):
    cuts = (
        {
            "id": f"cut-{e.id}",
            "start": start / 2,
            "duration": start / 2 + e.seconds,
            "channel": 0,
            "supervisions": [supervision(e, "long", start / 2)],
            "recording": recording("long", "long.flac"),
            "type": "MonoCut",
        }
        for e, start in zip(spoken, _joined(spoken, folder), strict=True)
    )
    return write_json(folder / "cuts.jsonl.gz", cuts)


def athena(spoken, folder):
    rows = (f"{e.path}\t{round(1000 * e.seconds)}\t{e.text}\t{e.speaker}" for e in spoken)
    header = "wav_filename\twav_length_ms\ttranscript\tspeaker"
    return write_lines(folder / "test.csv", [header, *rows])


def tensorflow_asr(spoken, folder):
    rows = (f"{e.path}\t{e.seconds:.2f}\t{e.text}" for e in spoken)
    return write_lines(folder / "transcripts.tsv", ["PATH\tDURATION\tTRANSCRIPT", *rows])


def common_voice(spoken, folder):
    for each in spoken:
        _copy(each.path, folder / "clips" / f"{each.id}.wav")
    header = "client_id\tpath\tsentence_id\tsentence\tup_votes\tage\tsegment"
    rows = [f"{e.speaker}\t{e.id}.wav\tabc\t{e.text}\t2\t\t" for e in spoken]
    write_lines(folder / "clip_durations.tsv", ["clip\tduration[ms]", "u0.wav\t5"])
    write_lines(folder / "test.tsv", [header, *rows])
    return folder


def audiofolder_csv(spoken, folder):
    for each in spoken:
        _copy(each.path, folder / "test" / "data" / f"{each.id}.wav")
    with (folder / "test/metadata.csv").open("w", newline="") as file:
        rows = [("file_name", "what_was_said"), *((f"data/{e.id}.wav", e.text) for e in spoken)]
        csv.writer(file).writerows(rows)
    return folder


def audiofolder_jsonl(spoken, folder):
    for each in spoken:
        _copy(each.path, folder / f"{each.id}.wav")
    rows = ({"file_name": f"{e.id}.wav", "transcription": e.text} for e in spoken)
    return write_json(folder / "metadata.jsonl", rows).parent


def plain_folder(spoken, folder):
    for each in spoken:
        _copy(each.path, folder / each.speaker / f"{each.id}.wav")
        write_lines(folder / each.speaker / f"{each.id}.txt", [each.text])
    return folder


WRITERS = [
    *(librispeech, sphinx, kaldi, kaldi_segments, nemo, nemo_offsets, wenet, wenet_segments),
    *(lhotse_pair, lhotse_cuts, athena, tensorflow_asr, common_voice),
    *(audiofolder_csv, audiofolder_jsonl, plain_folder),
]


def an4(root, split):
    """Returns the utterances of one of AN4's splits, read without asrkit."""
    files = (root / f"etc/an4_{split}.fileids").read_text().split()
    lines = (root / f"etc/an4_{split}.transcription").read_text().splitlines()
    spoken = []
    for file, line in zip(files, lines, strict=True):
        path = root / "wav" / f"{file}.wav"
        text = " ".join(word for word in line.split()[:-1] if word not in ("<s>", "</s>"))
        spoken.append(
            Spoken(path.stem, path, text, path.parent.name, soundfile.info(path).duration)
        )
    return spoken


def listed(cli, corpus, *flags):
    """Returns the rows that `asrkit inspect --list` prints."""
    return [json.loads(line) for line in cli("inspect", "--list", corpus, *flags).out.splitlines()]


def assert_lists(rows, spoken, has_ids=True):
    if has_ids:
        rows, spoken = sorted(rows, key=lambda row: row["id"]), sorted(spoken)
        assert [row["id"] for row in rows] == [each.id for each in spoken]
    assert [(row["text"], row["seconds"]) for row in rows] == [(e.text, e.seconds) for e in spoken]
