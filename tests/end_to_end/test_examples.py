"""Each example in examples/ trains, resumes exactly, and transcribes from its bundle."""

import importlib
import json
import shutil

import numpy as np
import pytest

import asrkit
from asrkit._store.logdir import Logdir
from support.corpora import ROOT

CLIP = ROOT / "examples/digits.flac"
SHORT = "train.max_steps:4;train.save_interval_steps:2;train.warmup_steps:1;input.batch_seconds:5"
ENCODER = "task.encoder.dim:16;task.encoder.subsampling_channels:4;task.encoder.num_blocks:"
FEW = "train.data.strings_per_voice:1"
NO_BLOCKS = f"{ENCODER}0;{FEW}"
# Each recipe, what shrinks it, and a checkpoint's tensor that shows its idea at work.
RECIPES = {
    "own_schedule.Digits": (f"{NO_BLOCKS};train.schedule.every:2", None),
    "own_optimizer.Digits": (f"{ENCODER}1;{FEW}", "lion_momentum/encoder.blocks.0.norm.scale"),
    "own_tokenizer.BytePairDigits": (f"{NO_BLOCKS};input.tokenizer.merges:40", None),
    "own_augmentation.AugmentedDigits": (NO_BLOCKS, None),
    "own_dataset.Digits": (f"{ENCODER}0;train.data.split:dev", None),
    "streaming_encoder.Digits": (f"task.encoder.dim:8;task.encoder.num_blocks:1;{FEW}", None),
    "weighted_rows.Curriculum": (f"{ENCODER}0;task.fade_steps:3", None),
    "two_tasks.DigitsAndNine": (
        f"{NO_BLOCKS};other_tasks.nine.data.strings_per_voice:1;other_tasks.nine.weight:1",
        "adam_first/other_tasks.nine.output.kernel",
    ),
}


@pytest.fixture(autouse=True)
def _in_examples(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")


def train_and_resume(trainer, recipe, overrides, folder, *flags):
    """Returns the last checkpoint's tensors, once a second run has reached them from the first."""
    flags = [f"--model={recipe}", f"--model_params_override={SHORT};{overrides}", *flags]
    trainer(*flags, "--job=trainer", f"--logdir={folder / 'run'}")
    for file in shutil.copytree(folder / "run", folder / "resumed").glob("train/ckpt-00000004.*"):
        file.unlink()
    log = trainer(*flags, "--job=trainer", f"--logdir={folder / 'resumed'}").err

    assert "Resuming from step 2" in log
    unbroken, resumed = (Logdir(folder / name).checkpoints.read(4) for name in ("run", "resumed"))
    np.testing.assert_equal(resumed, unbroken)
    halfway = Logdir(folder / "run").checkpoints.read(2)
    assert all(np.any(halfway[k] != unbroken[k]) for k in halfway if k.endswith("output.kernel"))
    return unbroken


def test_every_example_with_a_recipe_is_listed():
    files = [file for file in ROOT.glob("examples/*.py") if "@registry" in file.read_text()]
    assert {file.stem for file in files} == {x.split(".")[0] for x in RECIPES} | {"no_transcripts"}


@pytest.mark.parametrize("recipe", RECIPES)
def test_an_example_trains_resumes_and_ships(trainer, cli, tmp_path, recipe):
    (overrides, tensor), module = RECIPES[recipe], recipe.split(".")[0]
    if module == "weighted_rows":
        importlib.import_module(module).write_manifest(tmp_path / "rows.csv", 1)

    tensors = train_and_resume(
        trainer, recipe, overrides, tmp_path, f"--data_dir={tmp_path / 'rows.csv'}"
    )

    assert tensor is None or tensors[tensor].any()
    run, bundle = tmp_path / "resumed", tmp_path / "bundle"
    cli("export", f"--model={run}", f"--import={module}", "--format=bundle", f"--out={bundle}")
    for task in ["main", "nine"] if module == "two_tasks" else ["main"]:
        flags = [f"--model={bundle}", f"--import={module}", f"--model_task_name={task}"]
        line = json.loads(cli("transcribe", *flags, "--format=jsonl", CLIP).out)
        expected = asrkit.load(run, model_task_name=task).recognize(CLIP)
        assert (line["text"], line["score"]) == (expected.text, round(expected.score, 3))
        assert line["score"] < 0
    assert module != "two_tasks" or line["text"] in ("yes", "no")


def test_the_example_with_no_transcripts_gives_its_encoder_to_a_recogniser(trainer, tmp_path):
    tensors = train_and_resume(trainer, "no_transcripts.Pretrain", NO_BLOCKS, tmp_path)
    start = f"train.init_from:{tmp_path / 'run'};train.max_steps:1;train.learning_rate:0"
    asrkit.train(
        "demo.Conformer", overrides=f"{NO_BLOCKS};{start}", logdir=tmp_path / "asr", job="trainer"
    )
    name = "encoder.subsampling.output.kernel"
    started = Logdir(tmp_path / "asr").checkpoints.read(1)[f"weights/{name}"]
    np.testing.assert_array_equal(started, tensors[f"average/{name}"])
