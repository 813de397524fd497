"""LoRA runs from end to end: their exports in transformers and faster-whisper, and on clusters.

$ASRKIT_CLIPS, by default 100, is the number of clips on which the real models are compared.
"""

import contextlib
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
import soundfile

import asrkit
from asrkit._scoring.rates import error_rates
from asrkit._store.logdir import Logdir
from support import hub_models, parakeet_models, speech, whisper_models
from support.clusters import Launcher, cluster_spec, saved, wait_until
from support.corpora import ROOT, finish, metrics, some_utterances, write_subset

CLIPS = int(os.environ.get("ASRKIT_CLIPS", 100))
MANUAL = re.search(r"```\n(.*?)```", (ROOT / "docs/lora.md").read_text(), re.DOTALL)[1]
BRIEF = "train.learning_rate:1e-3;train.max_steps:3;train.warmup_steps:1;"
BRIEF += "input.batch_seconds:8;input.micro_batch_seconds:8"


def tune(trainer, logdir, corpus, base, keys=""):
    """Runs the manual's Params file for three steps."""
    overrides = (MANUAL, BRIEF, f"train.init_from:{base}", keys)
    flags = (f"--model_params_override={each}" for each in overrides)
    where = (f"--data_dir={corpus}", f"--logdir={logdir}")
    trainer("--model=custom.Conformer", *where, "--job=trainer", *flags)
    return logdir


def export(cli, logdir, out, clips):
    """Exports a run, and returns its own greedy texts."""
    cli("export", f"--model={logdir}", "--format=huggingface", f"--out={out}")
    np.savez(f"{out}.npz", *clips)
    recognizer = asrkit.load(logdir, beam_size=1, guards=False)
    return [recognizer.transcribe(each, 16000) for each in clips]


def by_peers(folders, tmp_path):
    script, out = ROOT / "tests/support/exported_runner.py", tmp_path / "peers.json"
    subprocess.run([os.environ["TORCH_PYTHON"], script, out, *folders], check=True)
    return json.loads(out.read_text())


def test_transformers_gives_the_words_of_tiny_tuned_models(trainer, cli, tmp_path):
    def corpus(name, text):
        rows = {key: (seconds, text) for key, (seconds, _) in some_utterances([1, 2], 2).items()}
        return write_subset(tmp_path / name / "train-1", rows).parent

    small, other = corpus("small", "a ten"), corpus("other", "éaش " * 9)
    biases, head = (f"train.lora.full_weights:('{each}',)" for each in ("*.bias", "heads.*"))
    head += ";train.learning_rate:0.3"  # Or a new head would write only blanks.
    cases = {
        "ctc": (parakeet_models, "ctc", small, ""),
        "tdt": (parakeet_models, "tdt", small, biases),
        "whisper": (whisper_models, "old", small, f"{biases};task.heads.attention.language:fr"),
        "new-alphabet": (hub_models, "base", other, head),
        "conformer": (hub_models, "conformer", other, head),
    }
    expected = {}
    for name, (family, layout, data, keys) in cases.items():
        base, clips = family.write(tmp_path / f"{name}-base", layout), parakeet_models.clips()
        run = tune(trainer, tmp_path / f"{name}-run", data, base, keys)
        expected[str(tmp_path / name)] = export(
            cli, run, tmp_path / name, [x[:30000] for x in clips]
        )
        assert any(expected[str(tmp_path / name)]), name
    found = by_peers(expected, tmp_path)
    assert {folder: each["by_transformers"] for folder, each in found.items()} == expected


@pytest.mark.parametrize(
    ("base", "out", "keys"),
    [
        ("openai/whisper-tiny", "out-ct2", "task.heads.attention.language:en"),
        ("nvidia/parakeet-tdt-0.6b-v3", "out", ""),
    ],
    ids=["whisper", "parakeet"],
)
def test_peers_give_the_words_of_a_real_tuned_model(base, out, keys, trainer, cli, tmp_path):
    def short(subset):
        rows = speech.librispeech(subset).items()
        return [(file, text) for file, text in rows if 3 < soundfile.info(file).duration < 8]

    rows = [{"audio_filepath": str(x), "text": text.capitalize()} for x, text in short("dev-ten")]
    (corpus := tmp_path / "train.jsonl").write_text("\n".join(map(json.dumps, rows[:20])))
    run = tune(trainer, tmp_path / "run", corpus, base, keys)
    files = short("test-ten")
    clips = [soundfile.read(x, dtype="float32")[0] for x, _ in files[:: len(files) // CLIPS or 1]]
    ours = export(cli, run, tmp_path / out, clips[:CLIPS])
    size = sum(each.stat().st_size for each in Logdir(run).checkpoints.files(3))
    share = size / (tmp_path / out / "model.safetensors").stat().st_size
    print(f"{base}: a checkpoint has {size / 1e6:.1f} MB, {share:.1%} of the model")
    assert "parakeet" not in base or share < 0.05
    for peer, texts in by_peers([tmp_path / out], tmp_path)[str(tmp_path / out)].items():
        rates = error_rates(ours, texts)
        print(f"{base} {peer}: {rates['wer']:.2%} of {rates['words']} words differ")
        assert rates["wer"] <= 0.01 or peer == "by_faster_whisper_unpadded"  # Its input differs.


@pytest.fixture
def launch(trainer, tmp_path):
    """Starts LoRA runs of a small model. `here` runs one in this process."""
    data = write_subset(tmp_path / "data/train-1", some_utterances([1, 2, 3])).parent
    launcher = Launcher(data, "support.own_recipes.Tiny", "train.max_steps:1")
    launcher.here = lambda *run: trainer(*launcher.arguments(*run), "--job=trainer")
    launcher.here(tmp_path / "base", "")
    launcher.size = (
        f"train.init_from:{tmp_path}/base;train.keep_tokens:True;train.lora:Lora;"
        "train.lora.weights:('*.kernel',);train.max_steps:6;input.spec_augment:None"
    )
    yield launcher
    launcher.close()


def started(launch, logdir, overrides, *flags):
    return launch(logdir, overrides, *flags, variables={"PYTHONPATH": str(ROOT / "tests")})


def assert_same_losses(*logdirs):
    losses = ([line["loss"] for line in metrics(each)] for each in logdirs)
    np.testing.assert_allclose(*losses, rtol=1e-4)


def test_two_replicas_under_xla_train_as_one_does(launch, tmp_path):
    keys = "train.xla:True;input.max_shapes:1"
    launch.here(tmp_path / "one", keys)
    scored = f"{keys};train.save_interval_steps:3"  # So that the replicas lend their base.
    finish(started(launch, tmp_path / "two", scored, "--worker_cpus=2"))
    assert_same_losses(tmp_path / "one", tmp_path / "two")


def test_a_parameter_server_trains_as_one_process_does(launch, tmp_path):
    launch.here(tmp_path / "one", "")
    spec, jobs = cluster_spec(workers=1, servers=1), ("--job=ps", "--job=worker")
    patient = "train.peer_seconds:300"
    for process in [started(launch, tmp_path / "server", patient, *spec, x) for x in jobs]:
        finish(process)
    assert_same_losses(tmp_path / "one", tmp_path / "server")
    names = (Logdir(tmp_path / run).checkpoints.read(6).keys() for run in ("one", "server"))
    assert next(names) == next(names)


def test_a_killed_run_ends_at_the_same_weights_though_its_base_has_moved(launch, tmp_path):
    keys, logdir = "train.save_interval_steps:5;train.average_decay:0.9", tmp_path / "killed"
    process = started(launch, logdir, f"{keys};train.max_steps:1000000", "--job=trainer")
    wait_until(lambda: saved(logdir) >= 5, process)
    process.kill()
    process.communicate()
    keys += f";train.max_steps:{(last := saved(logdir) + 7)}"
    launch.here(tmp_path / "whole", keys)
    shutil.move(tmp_path / "base", tmp_path / "moved")
    pin = logdir / "train/base.json"
    pin.write_text(pin.read_text().replace(f"{tmp_path}/base", f"{tmp_path}/moved"))
    launch.here(logdir, keys)
    ends = (Logdir(tmp_path / run).checkpoints.read(last) for run in ("killed", "whole"))
    np.testing.assert_equal(*ends)


@pytest.mark.parametrize(
    ("recipe", "family", "keys"),
    [
        ("Parakeet", parakeet_models, "train.freeze:('encoder.[s]*','encoder.blocks.0.*')"),
        ("Whisper", whisper_models, "input.language:en"),
    ],
)
def test_the_recipes_run_on_every_kind_of_cluster(recipe, family, keys, tmp_path):
    """Parakeet's frames come from a cache that is whole, or empty, and its losses do not differ."""
    rows = {k: (seconds, "A TEN") for k, (seconds, _) in some_utterances([1, 2, 3]).items()}
    data, base = (
        write_subset(tmp_path / "data/train-1", rows).parent,
        family.write(tmp_path / "base"),
    )
    keys += f";train.init_from:{base};train.max_steps:4;train.summary_interval_steps:1"
    keys += ";train.peer_seconds:300;input.batch_seconds:6;task.encoder.dropout:0"
    keys += ";train.cache_gigabytes:1;train.lora.alpha:8" * (recipe == "Parakeet")
    spec, xla = cluster_spec(workers=1, servers=1), "train.xla:True;input.max_shapes:1"
    with contextlib.closing(Launcher(data, f"custom.{recipe}", keys)) as launch:
        for start in (
            lambda: launch.workers(tmp_path / "workers", ""),
            lambda: [
                launch(tmp_path / "server", "", *spec, f"--job={x}") for x in ("ps", "worker")
            ],
            lambda: [launch(tmp_path / "xla", xla, "--worker_cpus=2", "--job=trainer")],
            lambda: [launch(tmp_path / "empty", "train.cache_gigabytes:1e-9", "--job=trainer")],
        ):
            for process in start():
                finish(process)
    runs = ("workers", "server", "xla", "empty")
    losses = np.array([[line["loss"] for line in metrics(tmp_path / run)] for run in runs])
    assert losses.shape == (4, 4)
    np.testing.assert_allclose(losses[1], losses[3], rtol=2e-3)
    if recipe == "Parakeet":  # Each host packs Whisper's windows for itself.
        np.testing.assert_allclose(losses[0], losses[3], rtol=2e-3)
