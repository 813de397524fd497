"""Writes utterances with Lhotse's own writers. check_lhotse.py runs it in Lhotse's environment."""

import json
import sys
from pathlib import Path

from lhotse import CutSet, Recording, RecordingSet, SupervisionSegment, SupervisionSet
from lhotse.kaldi import export_to_kaldi

spoken, out = json.load(sys.stdin), Path(sys.argv[1])
recordings = RecordingSet.from_recordings(Recording.from_file(e["path"], e["id"]) for e in spoken)
supervisions = SupervisionSet.from_segments(
    SupervisionSegment(e["id"], e["id"], 0, e["seconds"], text=e["text"], speaker=e["speaker"])
    for e in spoken
)
cuts = CutSet.from_manifests(recordings, supervisions)

(out / "pair").mkdir()
recordings.to_file(out / "pair/an4_recordings_test.jsonl.gz")
supervisions.to_file(out / "pair/an4_supervisions_test.jsonl.gz")
cuts.to_file(out / "cuts.jsonl.gz")
cuts.to_file(out / "cuts.json")
export_to_kaldi(recordings, supervisions, out / "kaldi")

first, *rest = cuts
for cut in rest:
    first = first.append(cut)
long = CutSet.from_cuts([first.save_audio(out / "long.flac")])
long.to_file(out / "long.jsonl.gz")
long.trim_to_supervisions(keep_overlapping=False, min_duration=9).to_file(out / "trimmed.jsonl.gz")

CutSet.from_cuts([first]).to_file(out / "mixed.jsonl.gz")
cuts.pad(duration=20).to_file(out / "padded.jsonl.gz")
cuts.perturb_speed(1.1).to_file(out / "faster.jsonl.gz")
