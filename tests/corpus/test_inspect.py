import json

import pytest
import soundfile

from support import formats
from support.corpora import noise


@pytest.fixture
def manifest(tmp_path):
    soundfile.write(tmp_path / "short.wav", noise(3, rate=8000), 8000)
    soundfile.write(tmp_path / "long.wav", noise(12), 16000)
    rows = [{"id": n, "wav": "short.wav", "txt": "ab ba " * 5, "spk": n % 3} for n in range(60)]
    rows += [
        {"id": "fast", "wav": "short.wav", "txt": "ab" * 60},
        {"id": "slow", "wav": "long.wav", "txt": "a\u200bb"},
        {"id": "gone", "wav": "absent.wav", "txt": "z"},
    ]
    return formats.write_json(tmp_path / "m.jsonl", rows)


def test_the_report_as_json(cli, manifest):
    report = json.loads(cli("inspect", "--json", manifest).out)

    assert (report["utterances"], report["seconds"], report["speakers"]) == (62, 195, 3)
    assert report["sample_rates"] == {"8000": 61, "16000": 1}
    filled = [tuple(each.values()) for each in report["durations"] if each["utterances"]]
    assert filled == [(2, 4, 61), (10, 15, 1)]
    assert report["alphabet"] == {" ": 540, "a": 661, "b": 661, "\u200b": 1}
    assert [(e["character"], e["id"]) for e in report["rare_characters"]] == [("\u200b", "slow")]
    paces = {each["id"]: each["characters_per_second"] for each in report["implausible"]}
    assert paces == {"fast": 40, "slow": 0.25}
    assert [(e["id"], e["where"]) for e in report["skipped"]] == [("gone", f"{manifest}:63")]


def test_the_report_for_people(cli, manifest):
    out = cli("inspect", manifest).out
    assert out.startswith("62 utterances, 0.05 hours (195.0 s), 3 speakers\n")
    for part in ("U+200B (zero width space): 1", "fast: 40.0", "Skipped: 1\n  gone: cannot read"):
        assert part in out


def test_what_is_no_corpus(cli, manifest, tmp_path):
    (tmp_path / "empty").mkdir()
    for name, message in {
        "absent": "there is no file or folder",
        "empty": "no manifest, no shards and no audio files",
        "short.wav": "Give a folder or a manifest",
    }.items():
        assert message in cli("inspect", tmp_path / name, status=2).err
    manifest.unlink()
    assert "it has no transcript" in cli("inspect", tmp_path, status=2).err
    assert "scheme 'nope' not implemented" in cli("inspect", "nope://x", status=2).err
