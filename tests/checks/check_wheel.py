"""A wheel outside the checkout: without TensorFlow, and under the README's commands."""

import functools
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
import time

import pytest
import soundfile

from support import formats, speech
from support.corpora import ROOT, finish, open_corpus, start
from support.long_runs import transcribed
from support.recordings import encode
from support.servers import Served
from support.trained import train

CLIP = ROOT / "examples/digits.flac"


@functools.cache
def folder():
    return speech.kept_folder("wheel", tempfile.mkdtemp())


def wheel():
    if not list(folder().glob("*.whl")):
        pip = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps"]
        subprocess.run([*pip, f"--wheel-dir={folder()}", ROOT], check=True)
    return next(folder().glob("*.whl"))


@pytest.fixture(scope="module")
def full():
    if not (path := folder() / "full").exists():
        subprocess.run([sys.executable, "-m", "venv", path], check=True)
        pip = [path / "bin/pip", "install", "--quiet"]
        subprocess.run([*pip, f"{wheel()}[export,serve]"], check=True)
    return path


@pytest.fixture(scope="module")
def light():
    if not (path := folder() / "light").exists():
        script = ROOT / "scripts/install_runtime.py"
        subprocess.run([sys.executable, script, path, wheel()], check=True)
    return path


def test_the_light_runtime_gives_the_checkpoints_subtitles_within_a_second(light, tmp_path):
    demo = train("demo.Conformer", tmp_path / "demo.Conformer")
    (tmp_path / "lm.txt").write_text("zero one two three four\nfive six seven eight nine\n")
    (tmp_path / "hot.txt").write_text("one four\n")
    finish(start("asrkit", "lm", tmp_path / "lm.txt", f"--out={tmp_path}/lm.arpa"))
    flags = "--format=srt", f"--lm={tmp_path}/lm.arpa", f"--hotwords={tmp_path}/hot.txt", CLIP
    finish(
        start("asrkit", "export", f"--model={demo}", "--format=onnx", f"--out={tmp_path}/x.onnx")
    )
    command = [light / "bin/asrkit", "transcribe", f"--model={tmp_path}/x.onnx", *flags]
    seconds, expected = [], transcribed(demo, *flags)[0]
    for _ in range(5):
        began = time.monotonic()
        assert subprocess.check_output(command, text=True).splitlines() == expected
        seconds.append(time.monotonic() - began)
    print(f"{statistics.median(seconds):.2f} s from launch")
    assert not list(light.glob("lib/*/site-packages/tensorflow*"))
    assert statistics.median(seconds) < 1


def test_the_light_runtime_reads_browsers_files_by_whisper(light, tmp_path):
    """That takes PyAV, tokenizers, Babel's names of languages, and ICU's readings of numbers."""
    export, samples = tmp_path / "x.onnx", soundfile.read(CLIP)[0]
    finish(
        start("asrkit", "export", "--model=openai/whisper-tiny", "--format=onnx", f"--out={export}")
    )
    encode(tmp_path / "x.m4a", "aac", samples)
    encode(tmp_path / "x.webm", "libopus", samples)
    (tmp_path / "hot.txt").write_text("314\n")
    flags = "--language=English", "--format=vtt", f"--hotwords={tmp_path}/hot.txt"
    for file in (tmp_path / "x.m4a", tmp_path / "x.webm"):
        command = [light / "bin/asrkit", "transcribe", f"--model={export}", *flags, file]
        found = subprocess.check_output(command, text=True)
        assert "-->" in found
        assert found.splitlines() == transcribed(export, *flags, file)[0]


def test_the_light_runtime_is_under_300_mb(light):
    (packages,) = light.glob("lib/*/site-packages")

    def megabytes(*patterns):
        roots = (root for pattern in patterns for root in packages.glob(pattern))
        return sum(x.stat().st_size for root in roots for x in [root, *root.rglob("*")]) / 1e6

    size = megabytes("*")
    print(f"{size:.0f} MB, of which PyAV is {megabytes('av', 'av.libs'):.0f}")
    assert size < 300


def test_the_readme_goes_from_a_corpus_to_a_served_model(full, light, real_data, tmp_path):
    """The corpus is 32 of AN4's clips. Either environment can run the last command."""
    block = re.search(r"## Serve\n\n```sh\n(.*?)\n```", (ROOT / "README.md").read_text(), re.DOTALL)
    *making, serving = map(shlex.split, block[1].splitlines())
    an4 = open_corpus(real_data("an4/etc/an4_train.fileids"))
    rows = [{"path": x, "text": text} for x, text in zip(an4.paths, an4.texts, strict=True)][::30]
    (tmp_path / "PATH").mkdir()
    formats.write_json(tmp_path / "PATH/train.jsonl", rows)
    for name, *flags in making:
        print(finish(start(full / "bin" / name, *flags, cwd=tmp_path), timeout=3600)[0])
    expected, _ = transcribed(tmp_path / "runs/custom.Parakeet", rows[0]["path"])
    for each in (full, light):
        with start(each / "bin" / serving[0], *serving[1:], cwd=tmp_path) as server:
            try:
                assert any("127.0.0.1:8000" in line for line in server.stderr)
                with open(rows[0]["path"], "rb") as file:
                    assert [Served(8000).transcribe(file).text] == expected
            finally:
                server.terminate()
                server.communicate(timeout=60)
        assert server.returncode == 0
