"""Real models as they are deployed: in int8, and in sherpa-onnx."""

import functools
import json
import subprocess
import sys
import tempfile

import jiwer
import pytest

from asrkit._text.english import whisper_normalize
from support import speech
from support.corpora import ROOT, finish, open_corpus, start
from support.long_runs import transcribed
from support.trained import train

PARAKEET, WHISPER = "nvidia/parakeet-tdt-0.6b-v3", "openai/whisper-base"
GREEDY = "--beam_size=1", "--guards=false"


@functools.cache
def folder():
    return speech.kept_folder("shipping", tempfile.mkdtemp())


def exported(model, format, *flags):
    out = folder() / "".join([str(model).rpartition("/")[2], *flags, ".", format])
    if not out.exists():
        flags = f"--model={model}", f"--format={format}", f"--out={out}", *flags
        print(finish(start("asrkit", "export", *flags), timeout=3600)[0], end="")
    return out


def of_test_ten(model):
    """Returns the greedy transcripts, which $ASRKIT_RUNS keeps."""
    if not (file := folder() / f"{str(model).rpartition('/')[2]}.json").exists():
        files = speech.librispeech("test-ten")
        file.write_text(json.dumps(transcribed(model, *GREEDY, "--language=en", *files)[0]))
    return json.loads(file.read_text())


def wer(references, hypotheses):
    return jiwer.wer(*([whisper_normalize(x) for x in each] for each in (references, hypotheses)))


@pytest.mark.parametrize(("model", "most"), [(PARAKEET, 0.002), (WHISPER, 0.005)])
def test_int8_is_as_accurate(model, most):
    references = speech.librispeech("test-ten").values()
    exact, rounded = of_test_ten(model), of_test_ten(exported(model, "onnx", "--int8"))
    print(f"WER {wer(references, exact):.2%}, and {wer(references, rounded):.2%} in int8")
    assert wer(references, rounded) <= wer(references, exact) + most


def test_int8_words_do_not_depend_on_the_batch():
    export, files = exported(WHISPER, "onnx", "--int8"), list(speech.librispeech("test-ten"))[::8]
    alone, _ = transcribed(export, *GREEDY, "--language=en", "--batch_seconds=0.1", *files)
    assert alone == of_test_ten(export)[::8]


def assert_sherpa_agrees(model, files, expected, *flags):
    command = [sys.executable, ROOT / "examples/run_sherpa.py", exported(model, "sherpa", *flags)]
    found = subprocess.check_output([*command, *files], text=True).splitlines()
    words = sum(len(each.split()) for each in expected)
    print(
        f"{wer(expected, found):.2%} of {words} words; as written, {jiwer.wer(expected, found):.2%}"
    )
    assert wer(expected, found) <= 0.01


@pytest.mark.parametrize("model", [PARAKEET, WHISPER, "facebook/wav2vec2-base-960h"])
def test_sherpa_gives_a_pretrained_models_words(model):
    files = list(speech.librispeech("test-ten"))[::8]
    expected, _ = transcribed(model, *GREEDY, "--language=en", *files)
    assert_sherpa_agrees(model, files, expected, "--language=en")


@pytest.mark.parametrize("head", ["", "Transducer"])
@pytest.mark.parametrize("streams", [False, True])
def test_sherpa_gives_an_an4_models_words(real_data, tmp_path, head, streams):
    recipe = f"an4.Conformer{head or 'Streaming' * streams}"
    flags = ["--model_params_override=task.encoder.chunks:Chunks"] * bool(head and streams)
    name = recipe + "Streaming" * bool(flags)
    logdir = train(recipe, tmp_path / name, f"--data_dir={real_data('an4')}", *flags)
    files = list(open_corpus(real_data("an4/etc/an4_test.fileids")).paths)
    assert_sherpa_agrees(logdir, files, transcribed(logdir, *GREEDY, *files)[0])
