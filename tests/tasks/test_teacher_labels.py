"""A user's own transcripts, joined with a teacher's labels."""

import json

import numpy as np
import pytest
import soundfile

from asrkit import UserError
from asrkit.corpus import DataOptions
from asrkit.tasks.asr import TeacherLabels
from support.tones import write_tones

OWN = {
    "train": [("long", 0, 4, "we met anna in rome"), ("short", 0, 3, None), ("mute", 0, 3, None)],
    "dev": [("long", 10, 3, "held out")],
}
TEACHER = [
    ("long", 0, 1.9, "We met Anna."),
    ("long", 1.9, 2.3, "In Paris!"),
    ("long", 3.8, 3, "It took 21 days, or 3."),  # It shares only a pause with the transcript.
    ("long", 9, 3, "Held out."),
    ("short", 0.2, 2.5, "Hello, there."),
]


def write(path, rows):
    with path.open("w") as file:
        for name, offset, duration, text in rows:
            row = {"audio_filepath": f"../audio/{name}.wav", "offset": offset, "duration": duration}
            file.write(json.dumps(row | ({} if text is None else {"text": text})) + "\n")


@pytest.fixture
def index(tmp_path):
    for folder in ("audio", "own", "teacher"):
        (tmp_path / folder).mkdir()
    for name, seconds in (("long", 14), ("short", 3), ("mute", 3)):
        noise = np.random.default_rng(seconds).normal(0, 0.1, 8000 * seconds)
        soundfile.write(tmp_path / f"audio/{name}.wav", noise, 8000)
    for split, rows in OWN.items():
        write(tmp_path / f"own/{split}.jsonl", rows)

    def build(teacher=TEACHER, **keys):
        write(labels := tmp_path / "teacher/labels.jsonl", teacher)
        p = TeacherLabels.Params(labels=str(labels), **keys)
        return p.Instantiate().build_index(DataOptions(str(tmp_path / "own")))

    return build


def test_own_transcripts_win_and_held_out_audio_stays_out(index):
    found = index()
    assert list(found.texts) == [
        "we met anna in rome",
        "",
        "It took twenty-one days, or three.",
        "Hello, there.",
    ]
    assert [found.paths[row][-8:] for row in found.bad_rows()] == ["mute.wav"]
    assert list(index(TEACHER[:2]).texts) == ["we met anna in rome", "", ""]


def test_own_transcripts_take_the_teachers_style_and_keep_their_words(index):
    found = index(take_style=True)
    assert found.texts[0] == "We met Anna. In rome!"
    assert list(found.bad_rows()) == [1]
    with pytest.raises(UserError, match="for the transcribed audio too"):
        index(TEACHER[2:], take_style=True)


@pytest.mark.parametrize(("recipe", "has_style"), [("Student", False), ("StyledStudent", True)])
def test_a_student_streams_and_has_the_teachers_style_only_if_asked(
    tmp_path, trainer, recipe, has_style
):
    own = write_tones(tmp_path / "own", "train", 30, 0)
    rows = [json.loads(line) for line in (own / "train.jsonl").read_text().splitlines()]
    (own / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows[:10]))
    with (labels := tmp_path / "teacher.jsonl").open("w") as file:
        for row in rows:
            path, text = str(own / row["audio_filepath"]), row["text"].capitalize() + "."
            file.write(json.dumps({"audio_filepath": path, "text": text}) + "\n")
    flags = [
        f"--data_dir={own / 'train.jsonl'}",
        f"--model_params_override=train.data.labels:{labels}",
    ]

    result = trainer(f"--model=custom.{recipe}", "--mode=inspect_params", *flags)

    assert "task.encoder.chunks : Chunks" in result.out
    assert ("input.text.lowercase : True" in result.out) != has_style
    assert f"train.score_normalized : {has_style}" in result.out
