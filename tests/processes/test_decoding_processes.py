"""Decoding in a process of its own: standard input, Ctrl-C, the locale, and a job that waits."""

import functools
import json
import shutil
import signal
import subprocess

import pytest
import soundfile
import soxr

import asrkit
from support.corpora import NO_BLOCKS, ROOT, finish, start
from support.random_bundles import STREAMS, random_bundle

EXAMPLE = ROOT / "examples/digits.flac"


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return random_bundle(tmp_path_factory.mktemp("model") / "bundle", STREAMS)


@pytest.mark.parametrize("interrupt", [False, True])
def test_partial_results_come_while_standard_input_is_open_and_ctrl_c_keeps_them(bundle, interrupt):
    samples = soxr.resample(soundfile.read(EXAMPLE, dtype="int16")[0], 16000, 22050)
    whole = asrkit.load(bundle).transcribe(samples, 22050)
    assert len(whole) > 8
    flags = [f"--model={bundle}", "--stream", "--sample_rate=22050", "--format=jsonl", "-"]
    process = start(
        "asrkit",
        "transcribe",
        *flags,
        stdin=subprocess.PIPE,
        # A shell's background jobs, and so their children, ignore Ctrl-C.
        preexec_fn=functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL),
        env={"PYTHONIOENCODING": "ascii"},  # The output is UTF-8 in any locale.
        encoding="utf-8",
    )
    data, lines = samples.tobytes(), []
    process.stdin.buffer.write(data[:50001])
    process.stdin.flush()
    while not "".join(line["settled"] for line in lines):
        lines.append(json.loads(process.stdout.readline()))
    if interrupt:
        process.send_signal(signal.SIGINT)
        process.wait(60)
    else:
        process.stdin.buffer.write(data[50001:])
    out = finish(process, 130 * interrupt)[0]
    *rest, final = map(json.loads, out.splitlines())
    assert final["text"].startswith("".join(line["settled"] for line in lines + rest))
    if not interrupt:
        assert final["text"] == whole
        assert not out.isascii()


def test_a_decoder_job_may_start_before_the_run_and_locks_only_its_own_folder(trainer, tmp_path):
    settings = (
        f"{NO_BLOCKS};train.max_steps:1;train.data.strings_per_voice:1;dev.strings_per_voice:1;"
        "test:None"
    )
    flags = ["--model=demo.Conformer", f"--model_params_override={settings}"]
    trainer(*flags, "--job=trainer", f"--logdir={tmp_path}/finished")
    run, search = tmp_path / "run", f"{flags[1]};task.search.beam_size:2"
    with start("trainer", flags[0], search, f"--logdir={run}", "--job=decoder_dev") as process:
        assert any("Waiting for a checkpoint" in line for line in process.stderr)
        is_untouched = not run.exists()
        shutil.copytree(tmp_path / "finished", tmp_path / "copy").replace(run)
        finish(process)
    assert is_untouched
    (folder,) = run.glob("decoder_*")
    assert {".lock", "search.txt", "score-00000001.txt"} <= {each.name for each in folder.iterdir()}
