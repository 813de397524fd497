"""What the rest of Mini LibriSpeech adds to one labelled hour of it: `make check-unlabelled`.

Each way has the steps, and the batch, that `custom.Conformer` chooses for all five hours.
"""

import pytest

import asrkit
from support import five_hours, formats, speech
from support.corpora import finish, start
from support.five_hours import four_gram, trained, wer, with_no_setting

STEPS, BATCH = 6000, "input.batch_seconds:122"


def lasting(steps):
    return f"{BATCH};train.max_steps:{steps};train.cosine_steps:{steps}"


def corpus(name, train):
    """Returns a folder of manifests: these clips, and dev-ten."""
    (folder := five_hours.folder() / name).mkdir(exist_ok=True)
    for split, clips in (("train", train), ("dev", speech.librispeech("dev-ten").items())):
        if not (file := folder / f"{split}.jsonl").exists():
            rows = ({"path": str(x), "text": text, "speaker": x.parts[-3]} for x, text in clips)
            formats.write_json(file, rows)
    return folder


@pytest.fixture(scope="module")
def one_hour():
    clips = enumerate(speech.librispeech("train-clean-5").items())
    return corpus("one-hour", [clip for number, clip in clips if number % 16 in (0, 5, 10)])


@pytest.fixture(scope="module")
def labels():
    out = five_hours.folder() / "teacher.jsonl"
    audio = speech.corpus_folder("LibriSpeech/train-clean-5")
    finish(start("asrkit", "label", audio, f"--out={out}"), timeout=7200)  # Or carries on.
    return f"train.data.labels:{out}"


@pytest.fixture
def score(real_data):
    """Ignores case, since a model that a teacher has taught may write in lower case."""
    return lambda run: wer(run[0], "dev-ten", f"--lm={four_gram(real_data)}", any_case=True)


def test_one_hour_alone_is_worse_than_all(one_hour, score):
    alone = trained("alone", "custom.Conformer", one_hour, lasting(STEPS))
    assert score(alone) > score(with_no_setting())


def test_pre_training_predicts_masked_frames_of_dev(one_hour, score):
    audio = corpus("five-hours", speech.librispeech("train-clean-5").items())
    logdir, _ = trained("pretrained", "custom.Pretrain", audio, lasting(STEPS // 2))
    inherit = "train.inherit:('task.encoder','input.frontend','input.normalization')"
    start_from = f"train.init_from:{logdir}"
    score(trained("tuned", "custom.Conformer", one_hour, lasting(STEPS // 2), start_from, inherit))
    print(dev := asrkit.Run(logdir).scores()[STEPS // 2])
    assert dev["masked_accuracy"] > 2 * dev["chance_accuracy"]


def test_a_teachers_labels_come_within_a_tenth_of_the_true_ones(one_hour, labels, score):
    keys = "train.data:TeacherLabels", labels, lasting(STEPS)
    taught = trained("taught", "custom.Conformer", one_hour, *keys)
    assert score(taught) <= 1.1 * score(with_no_setting())


def test_a_student_that_streams_beats_one_hour_alone(one_hour, labels, score):
    student = trained("student", "custom.Student", one_hour, labels, lasting(STEPS))
    assert score(student) < score(trained("alone", "custom.Conformer", one_hour, lasting(STEPS)))
