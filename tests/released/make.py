"""Writes the fixtures of one release. Run it with that release installed, and never again after.

    python tests/released/make.py tests/released/v1 [PART...]

`v1/` is the work of commit 40dd90c, and `v2/` holds the second release's interface. For a later
release, make a folder `vN/` and run this on it: the tests find it by its name. The parts are `runs`
(which needs a program `program_vN.py` there), `outputs` (which reads `runs`) and `interface`; the
default is all three.
"""

import contextlib
import importlib
import importlib.metadata
import io
import json
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import released_runs as runs
import soundfile

from asrkit import registry

MORE_STEPS = 4
DEMO_OVERRIDES = (
    "task.encoder.dim:32",
    "task.encoder.num_heads:2",
    "task.encoder.feed_forward_ratio:2",
    "task.encoder.subsampling_channels:8",
    "task.encoder.dropout:0.05",
    "task.intermediate_blocks:(1,)",
    "input.batch_seconds:16",
    "input.noise:Noise",
    "input.noise.folder:noise",
    "train.muon_weights:('encoder.blocks.',)",
    "train.learning_rate:0.008",
    "train.warmup_steps:40",
    "train.average_decay:0.95",
    "train.data.strings_per_voice:4",
    "dev.strings_per_voice:1",
    "test.strings_per_voice:1",
)
# Files that name a host or a time, or that are large and that no job reads.
NOT_STORED = shutil.ignore_patterns(".lock", ".lease", "events.out.*", "*.png", "report.html")


def run(command, *arguments):
    """Runs `trainer` or `asrkit` in this process, and returns its standard output."""
    (script,) = importlib.metadata.entry_points(group="console_scripts", name=command)
    with contextlib.redirect_stdout(io.StringIO()) as out:
        try:
            status = script.load()(list(arguments))
        except SystemExit as stop:
            status = stop.code
    if status:
        sys.exit(f"{command} {' '.join(arguments)} failed")
    return out.getvalue()


def write_json(file, value):
    """Writes JSON in which each innermost list takes one line."""
    text = json.dumps(value, indent=1)
    text = re.sub(r"\[\n[^][{}]*\]", lambda found: re.sub(r"\n *", "", found[0]), text)
    file.write_text(text + "\n")


def store_run(out, logdir, flags, overrides, step):
    """Stores a logdir as it is at `step`, and returns what its last few steps then give."""

    def arguments(max_steps, summary_interval):
        text = ";".join(
            [
                *overrides,
                f"train.save_interval_steps:{step}",
                f"train.max_steps:{max_steps}",
                f"train.summary_interval_steps:{summary_interval}",
            ]
        )
        jobs = "--job=trainer,controller,evaler_dev,decoder_dev"
        return [*flags, f"--logdir={logdir}", jobs, f"--model_params_override={text}"]

    run("trainer", *arguments(step, step // 4))
    shutil.rmtree(out / logdir, ignore_errors=True)
    shutil.copytree(logdir, out / logdir, ignore=NOT_STORED)
    last = step + MORE_STEPS
    run("trainer", *arguments(last, 1))
    # With the longer run's Params, the stored logdir is one that stopped before its end.
    shutil.copy(Path(logdir, "control/params.txt"), out / logdir / "control")
    before, after = runs.read_checkpoint(out / logdir, step), runs.read_checkpoint(logdir, last)
    return {
        "arguments": arguments(last, 1),
        "step": step,
        "last_step": last,
        "metrics": runs.metrics_after(logdir, step),
        "scores": runs.read_scores(logdir, last),
        "tensors": {name: list(np.shape(tensor)) for name, tensor in after.items()},
        "changes": runs.summarize_changes(before, after),
    }


def make_pack():
    """Packs six of the Dev utterances that the demo has composed, and copies the longest."""
    (dev,) = Path(os.environ["ASRKIT_CACHE"]).rglob("synthetic-dev")
    for number, speaker in enumerate(sorted(dev.iterdir())[:6]):
        subset = "train-digits" if number < 4 else "dev-digits"
        shutil.copytree(speaker, Path("corpus", subset, speaker.name))
    run("asrkit", "pack", "corpus", "--out=pack", "--shard_megabytes=0.15")
    shutil.copy(max(Path("corpus").rglob("*.flac"), key=os.path.getsize), "digits.flac")


def make_runs(out):
    Path("noise").mkdir()
    hum = np.sin(np.arange(4000) * 0.1) + np.random.RandomState(0).normal(size=4000)
    soundfile.write("noise/hum.flac", 0.1 * hum, 8000)
    flags = ["--model=demo.ConformerStreaming"]
    expected = {"logdir": store_run(out, "logdir", flags, DEMO_OVERRIDES, 400)}
    make_pack()
    for logdir, recipe in (("own_head", "OwnHead"), ("own_task", "OwnTask")):
        flags = [f"--model=program_{out.name}.{recipe}", "--data_dir=pack"]
        expected[logdir] = store_run(out, logdir, flags, (), 100)
    write_json(out / "runs.json", expected)

    shutil.copytree(out / "logdir", "stopped")
    run("asrkit", "export", "--model=stopped", "--format=bundle", "--out=bundle")
    run("asrkit", "export", "--model=stopped", "--format=onnx", "--out=model.onnx")
    for name in ("noise", "pack", "bundle"):
        shutil.rmtree(out / name, ignore_errors=True)
        shutil.copytree(name, out / name)
    for name in ("digits.flac", "model.onnx"):
        shutil.copy(name, out)


def make_outputs(out):
    shutil.copytree(out, "copy")
    program = f"--import=program_{out.name}"
    commands = [
        "inspect pack --json",
        "inspect pack --list",
        "transcribe --model=logdir --format=jsonl pack",
        "transcribe --model=bundle --format=jsonl --beam_size=4 pack",
        "transcribe --model=bundle --stream digits.flac",
        "transcribe --model=model.onnx --format=kaldi pack",
        "transcribe --model=model.onnx --stream digits.flac",
        f"transcribe --model=own_head {program} --format=kaldi pack",
    ]
    with contextlib.chdir("copy"):
        expected = {
            "commands": {
                each: runs.parse_output(run("asrkit", *each.split())) for each in commands
            },
            "python": {
                model: runs.use_from_python(model, "digits.flac", with_words=model == "bundle")
                for model in ("bundle", "model.onnx")
            },
            "program": importlib.import_module(f"program_{out.name}").transcribe(
                "own_task", "digits.flac"
            ),
        }
    write_json(out / "outputs.json", expected)


def make_interface(out):
    import released_interface as interface

    (out / "recipes").mkdir(exist_ok=True)
    texts = {}
    for line in run("asrkit", "models").splitlines():
        name = line.split()[0]
        texts[name] = registry.get_params(name).ToText()
        (out / "recipes" / f"{name}.txt").write_text(texts[name])
    write_json(out / "weights.json", {k: interface.weight_shapes(v) for k, v in texts.items()})
    write_json(
        out / "losses.json",
        {
            name: interface.seeded_losses(texts[recipe], overrides)
            for name, (recipe, overrides) in interface.SMALL_MODELS.items()
        },
    )
    modules = [*interface.MODULES, *sorted({f"asrkit.params.{k.split('.')[0]}" for k in texts})]
    write_json(out / "signatures.json", {each: interface.describe_module(each) for each in modules})
    commands = re.findall(r"^    (\w+)", run("asrkit", "--help"), re.MULTILINE)
    write_json(
        out / "flags.json",
        {
            command: interface.parse_flags(run(*command.split(), "--help"))
            for command in ["trainer", "asrkit", *(f"asrkit {each}" for each in commands)]
        },
    )


def main(folder, *parts):
    out = Path(folder).absolute()
    sys.path.append(str(out))
    makers = {"runs": make_runs, "outputs": make_outputs, "interface": make_interface}
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        os.environ["ASRKIT_CACHE"] = str(Path(scratch, "cache"))
        for part in parts or makers:
            makers[part](out)


if __name__ == "__main__":
    main(*sys.argv[1:])
