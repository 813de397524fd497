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


class Said(NamedTuple):
    id: str
    path: Path
    text: str
    speaker: str
    seconds: float


def some_speech(folder, texts=('say "hi", then; go', "007", "null", "caf\u00e9 \u65e5\u672c")):
    folder.mkdir(parents=True, exist_ok=True)
    said = []
    for n, text in enumerate(texts):
        path = folder / f"u{n}.wav"
        soundfile.write(path, noise(0.5 + n / 8, n), 16000)
        said.append(Said(path.stem, path, text, f"s{n % 2}", 0.5 + n / 8))
    return said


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


def _joined(said, folder):
    """One long recording, and where each utterance starts in it."""
    folder.mkdir(parents=True, exist_ok=True)
    pieces = [soundfile.read(each.path, dtype="int16")[0] for each in said]
    soundfile.write(folder / "long.flac", np.concatenate(pieces), 16000)
    return (np.cumsum([0, *map(len, pieces)])[:-1] / 16000).tolist()


def librispeech(said, folder):
    for each in said:
        chapter = folder / "test" / each.speaker / "1"
        chapter.mkdir(parents=True, exist_ok=True)
        soundfile.write(chapter / f"{each.id}.flac", *soundfile.read(each.path, dtype="int16"))
        with (chapter / f"{each.speaker}-1.trans.txt").open("a") as file:
            file.write(f"{each.id} {each.text}\n")
    return folder


def sphinx(said, folder):
    for each in said:
        _copy(each.path, folder / "wav" / each.speaker / f"{each.id}.wav")
    write_lines(folder / "etc/x_test.fileids", (f"{e.speaker}/{e.id}" for e in said))
    write_lines(folder / "etc/x_test.transcription", (f"<s> {e.text} </s> ({e.id})" for e in said))
    return folder


def kaldi(said, folder):
    write_lines(folder / "wav.scp", (f"{e.id} {e.path}" for e in said))
    write_lines(folder / "text", (f"{e.id} {e.text}" for e in reversed(said)))
    write_lines(folder / "utt2spk", (f"{e.id} {e.speaker}" for e in said))
    return folder


def kaldi_segments(said, folder):
    starts = _joined(said, kaldi(said, folder))
    write_lines(folder / "wav.scp", ["long long.flac"])
    times = zip(said, starts, [*starts[1:], -1], strict=True)
    write_lines(folder / "segments", (f"{e.id} long {start} {end}" for e, start, end in times))
    return folder


def nemo(said, folder):
    rows = (
        {"audio_filepath": e.path, "duration": 0.1, "text": e.text, "speaker": e.speaker}
        for e in said
    )
    return write_json(folder / "manifest.json", rows)


def nemo_offsets(said, folder):
    rows = [
        {"audio_filepath": "long.flac", "duration": e.seconds, "text": e.text, "offset": start}
        for e, start in zip(said, _joined(said, folder), strict=True)
    ]
    del rows[0]["offset"]
    return write_json(folder / "manifest.json", rows)


def wenet(said, folder):
    rows = ({"key": e.id, "wav": e.path, "txt": e.text} for e in said)
    return write_json(folder / "data.list", rows)


def wenet_segments(said, folder):
    rows = (
        {"key": e.id, "wav": "long.flac", "txt": e.text, "start": start, "end": start + e.seconds}
        for e, start in zip(said, _joined(said, folder), strict=True)
    )
    return write_json(folder / "data.list", rows)


def recording(id, path, channels=(0,), **more):
    source = {"type": "file", "channels": channels, "source": path}
    return {"id": id, "sources": [source], "sampling_rate": 16000, **more}


def supervision(each, recording_id, start=0, channel=0):
    times = {"start": start, "duration": each.seconds, "channel": channel}
    return {"id": each.id, "recording_id": recording_id, **times, "text": each.text}


def lhotse_pair(said, folder):
    write_json(folder / "x_recordings_test.jsonl.gz", (recording(e.id, e.path) for e in said))
    write_json(folder / "x_supervisions_test.jsonl.gz", (supervision(e, e.id) for e in said))
    return folder


def lhotse_cuts(said, folder):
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
        for e, start in zip(said, _joined(said, folder), strict=True)
    )
    return write_json(folder / "cuts.jsonl.gz", cuts)


def athena(said, folder):
    rows = (f"{e.path}\t{round(1000 * e.seconds)}\t{e.text}\t{e.speaker}" for e in said)
    header = "wav_filename\twav_length_ms\ttranscript\tspeaker"
    return write_lines(folder / "test.csv", [header, *rows])


def tensorflow_asr(said, folder):
    rows = (f"{e.path}\t{e.seconds:.2f}\t{e.text}" for e in said)
    return write_lines(folder / "transcripts.tsv", ["PATH\tDURATION\tTRANSCRIPT", *rows])


def common_voice(said, folder):
    for each in said:
        _copy(each.path, folder / "clips" / f"{each.id}.wav")
    header = "client_id\tpath\tsentence_id\tsentence\tup_votes\tage\tsegment"
    rows = [f"{e.speaker}\t{e.id}.wav\tabc\t{e.text}\t2\t\t" for e in said]
    write_lines(folder / "clip_durations.tsv", ["clip\tduration[ms]", "u0.wav\t5"])
    write_lines(folder / "test.tsv", [header, *rows])
    return folder


def audiofolder_csv(said, folder):
    for each in said:
        _copy(each.path, folder / "test" / "data" / f"{each.id}.wav")
    with (folder / "test/metadata.csv").open("w", newline="") as file:
        rows = [("file_name", "what_was_said"), *((f"data/{e.id}.wav", e.text) for e in said)]
        csv.writer(file).writerows(rows)
    return folder


def audiofolder_jsonl(said, folder):
    for each in said:
        _copy(each.path, folder / f"{each.id}.wav")
    rows = ({"file_name": f"{e.id}.wav", "transcription": e.text} for e in said)
    return write_json(folder / "metadata.jsonl", rows).parent


def plain_folder(said, folder):
    for each in said:
        _copy(each.path, folder / each.speaker / f"{each.id}.wav")
        write_lines(folder / each.speaker / f"{each.id}.txt", [each.text])
    return folder


WRITERS = [
    *(librispeech, sphinx, kaldi, kaldi_segments, nemo, nemo_offsets, wenet, wenet_segments),
    *(lhotse_pair, lhotse_cuts, athena, tensorflow_asr, common_voice),
    *(audiofolder_csv, audiofolder_jsonl, plain_folder),
]


def an4(root, split):
    """Read without asrkit."""
    files = (root / f"etc/an4_{split}.fileids").read_text().split()
    lines = (root / f"etc/an4_{split}.transcription").read_text().splitlines()
    said = []
    for file, line in zip(files, lines, strict=True):
        path = root / "wav" / f"{file}.wav"
        text = " ".join(word for word in line.split()[:-1] if word not in ("<s>", "</s>"))
        said.append(Said(path.stem, path, text, path.parent.name, soundfile.info(path).duration))
    return said


def listed(cli, corpus, *flags):
    return [json.loads(line) for line in cli("inspect", "--list", corpus, *flags).out.splitlines()]


def assert_lists(rows, said, has_ids=True):
    if has_ids:
        rows, said = sorted(rows, key=lambda row: row["id"]), sorted(said)
        assert [row["id"] for row in rows] == [each.id for each in said]
    assert [(row["text"], row["seconds"]) for row in rows] == [(e.text, e.seconds) for e in said]
