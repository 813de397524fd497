"""What the rest of Mini LibriSpeech adds to one labelled hour of it: `make check-unlabelled`.

Each way has the same steps of the same size, and so about the same time.
"""

import pytest

import asrkit
from support import five_hours, formats, speech
from support.corpora import finish, start
from support.five_hours import four_gram, trained, wer

STEPS, BATCH = 1500, "input.batch_seconds:120"


def lasting(steps):
    ends = (f"train.{key}_steps:{steps}" for key in ("max", "cosine", "save_interval"))
    return ";".join([BATCH, *ends])


def corpus(name, train):
    """Returns a folder of manifests: these clips, and a fifth of dev-ten for the run to score."""
    (folder := five_hours.folder() / name).mkdir(exist_ok=True)
    dev = list(speech.librispeech("dev-ten").items())[::5]
    for split, clips in (("train", train), ("dev", dev)):
        if not (file := folder / f"{split}.jsonl").exists():
            rows = ({"path": str(x), "text": text, "speaker": x.parts[-3]} for x, text in clips)
            formats.write_json(file, rows)
    return folder


def clips_that_are(labelled):
    clips = enumerate(speech.librispeech("train-clean-5").items())
    return [clip for number, clip in clips if (number % 16 in (0, 5, 10)) == labelled]


@pytest.fixture(scope="module")
def one_hour():
    return corpus("one-hour", clips_that_are(labelled=True))


@pytest.fixture(scope="module")
def all_hours():
    return corpus("five-hours", speech.librispeech("train-clean-5").items())


@pytest.fixture(scope="module")
def labels():
    out = five_hours.folder() / "teacher.jsonl"
    audio = [path for path, _ in clips_that_are(labelled=False)]
    finish(start("asrkit", "label", *audio, f"--out={out}"), timeout=7200)  # Or carries on.
    return f"train.data.labels:{out}"


@pytest.fixture
def score(real_data):
    """Ignores case, since a model that a teacher has taught may write in lower case."""
    return lambda logdir: wer(logdir, "dev-ten", f"--lm={four_gram(real_data)}", any_case=True)


def supervised(data):
    return trained(f"on-{data.name}", "custom.Conformer", data, lasting(STEPS))


def test_one_hour_alone_is_worse_than_all(one_hour, all_hours, score):
    assert score(supervised(one_hour)) > score(supervised(all_hours))


def test_pre_training_predicts_masked_frames_of_dev(all_hours):
    logdir = trained("pretrained-in-full", "custom.Pretrain", all_hours, lasting(STEPS))
    print(dev := asrkit.Run(logdir).scores()[STEPS])
    assert dev["masked_accuracy"] > 2 * dev["chance_accuracy"]


def test_half_the_time_in_pre_training_is_worse_than_none(one_hour, all_hours, score):
    """The manual says so."""
    logdir = trained("pretrained", "custom.Pretrain", all_hours, lasting(STEPS // 2))
    inherit = "train.inherit:('task.encoder','input.frontend','input.normalization')"
    start_from = f"train.init_from:{logdir}"
    tuned = trained("tuned", "custom.Conformer", one_hour, lasting(STEPS // 2), start_from, inherit)
    print(asrkit.Run(logdir).scores()[STEPS // 2])
    assert score(tuned) > score(supervised(one_hour))


def test_a_teachers_labels_come_within_a_tenth_of_the_true_ones(one_hour, all_hours, labels, score):
    keys = "train.data:TeacherLabels", labels, lasting(STEPS)
    taught = trained("taught", "custom.Conformer", one_hour, *keys)
    assert score(taught) <= 1.1 * score(supervised(all_hours))


def test_a_student_that_streams_beats_one_hour_alone(one_hour, labels, score):
    student = trained("student", "custom.Student", one_hour, labels, lasting(STEPS))
    assert score(student) < score(supervised(one_hour))
