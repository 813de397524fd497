"""ONNX exports under asrkit's searches, held to their checkpoints, without TensorFlow."""

import dataclasses
import functools
import json
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import soundfile

import asrkit
from asrkit.cli._asrkit import main
from asrkit.core import Guidance
from asrkit.inference.export import _onnx_files
from asrkit.inputs import Characters
from support import whisper_models
from support.corpora import NO_BLOCKS, ROOT
from support.random_bundles import STREAMS, random_bundle

EXAMPLE = ROOT / "examples/digits.flac"
SPEECH = soundfile.read(EXAMPLE, dtype="float32")[0]
TDT = "task.heads:{'t': 'TdtHead'};task.heads.t.dim:8;task.heads.t.max_tokens_per_frame:2"
ATTENTION = (
    "task.heads:{'a': 'TransformerHead', 'ctc': 'CtcHead'};task.heads.a.num_blocks:1;"
    "task.heads.a.dim:16;task.decode_with:a"
)
MODELS = {
    "crf": f"{NO_BLOCKS};task.heads:{{'ctc': 'CtcCrfHead'}};input.known_languages:('en', 'zh')",
    "tdt": f"{TDT};{STREAMS}",
    "attention": f"{NO_BLOCKS};{ATTENTION}",
}
WITHOUT_TENSORFLOW = (
    "import sys; sys.modules.update(dict.fromkeys(['tensorflow', 'onnx', 'huggingface_hub'])); "
    "from asrkit.cli._asrkit import main; sys.exit(main())"
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    (folder / "lm.txt").write_text("a é aé\néa a 語\n語a é é\n")
    assert main(["lm", str(folder / "lm.txt"), f"--out={folder}/lm.arpa"]) == 0
    (folder / "hot.txt").write_text("aéa :9\n")
    soundfile.write(folder / "long.wav", np.tile(SPEECH[::2], 4), 8000)
    soundfile.write(folder / "empty.wav", [], 16000)
    return folder


@pytest.fixture(scope="module")
def exported(folder):
    @functools.cache
    def export(name):
        if name == "whisper":
            model = whisper_models.write(folder / name)
        else:
            model = random_bundle(folder / name, MODELS[name], centred_on=SPEECH)
        assert main(["export", f"--model={model}", "--format=onnx", f"--out={model}.onnx"]) == 0
        return model, folder / f"{name}.onnx"

    return export


def without_tensorflow(*arguments, status=0):
    command = [sys.executable, "-c", WITHOUT_TENSORFLOW, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, encoding="utf-8")
    assert result.returncode == status, result.stderr
    return result


def assert_alike(ours, theirs):
    """Holds two structures of JSON to each other, with numbers as close as rounding leaves them."""
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        ours, theirs = list(ours.values()), list(theirs.values())
    if isinstance(theirs, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_alike(*pair)
    else:
        assert ours == (pytest.approx(theirs, 1e-3, 2e-3) if isinstance(theirs, float) else theirs)


def lines_of(output):
    return list(map(json.loads, output.splitlines()))


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("crf", ["--lm={}/lm.arpa", "--hotwords={}/hot.txt", "--nbest=3", "--window_seconds=3"]),
        ("crf", ["--language=en", "--guards=true"]),
        ("tdt", ["--lm={}/lm.arpa", "--beam_size=4", "--window_seconds=3"]),
        ("attention", ["--beam_size=2", "--hotwords={}/hot.txt", "--window_seconds=3"]),
        ("whisper", ["--beam_size=3", "--prompt=a b", "--guards=false"]),
    ],
)
def test_the_words_times_and_scores_are_the_checkpoints(cli, folder, exported, name, flags):
    model, export = exported(name)
    files = [EXAMPLE, folder / "empty.wav", *[folder / "long.wav"] * (name != "whisper")]
    arguments = ["transcribe", "--format=jsonl", *(each.format(folder) for each in flags), *files]
    expected = lines_of(cli(*arguments, f"--model={model}").out)
    assert len(expected[0]["text"]) > 3
    assert_alike(lines_of(without_tensorflow(*arguments, f"--model={export}").stdout), expected)


def test_whispers_scores_do_not_depend_on_the_batch_in_any_bit(exported):
    """In int8, a last bit can change how a value is rounded, and so a word."""
    decoder = asrkit.load(exported("whisper")[1], beam_size=3, guards=False)._decoder

    def scores(*clips):
        features = decoder.features_of(clips, 16000)
        return [each.score for each in decoder.transcriber.transcribe(features, False)]

    clips = [SPEECH[:12000], SPEECH[7000:16000], SPEECH[3000:30000]]
    assert scores(*clips) == [scores(each)[0] for each in clips]
    assert len(set(scores(*clips))) == 3


def test_alignment_and_rescoring_are_the_checkpoints(exported):
    ours, theirs = (asrkit.load(each, rescore=True) for each in exported("attention")[::-1])
    for use in (lambda x: x.align(EXAMPLE, "aé 語 a"), lambda x: x.recognize(SPEECH[:9000])):
        assert use(theirs).words
        assert_alike(*(dataclasses.asdict(use(each)) for each in (ours, theirs)))


def test_streams_that_step_together_give_the_text_of_the_whole(exported):
    decoder = asrkit.load(exported("tdt")[1], beam_size=2)._decoder
    clips = [SPEECH[:12000], SPEECH[7000:16000]]
    streams = [decoder.transcriber.open() for _ in clips]
    frames = [decoder.extractor.open_stream(16000).add(each, True) for each in clips]
    assert type(streams[0]).add_to_each(streams, frames) == [[], []]
    expected = map(asrkit.load(exported("tdt")[0], beam_size=2).transcribe, clips)
    assert [each.finish().text for each in streams] == list(expected)
    with pytest.raises(asrkit.UserError, match="looks at the whole utterance"):
        asrkit.load(exported("crf")[1]).stream()


def test_a_requests_language_forbids_other_scripts_for_it_alone(exported):
    decoder = asrkit.load(exported("crf")[1])._decoder
    features, own = decoder.features_of([SPEECH], 16000), decoder.transcriber
    assert "語" not in own.with_guidance(Guidance("en")).transcribe(features, False)[0].text
    assert "語" in own.transcribe(features, False)[0].text


def test_what_needs_tensorflow_or_another_export_says_so(cli, exported):
    model, export = exported("crf")
    refused = without_tensorflow("transcribe", f"--model={model}", EXAMPLE, status=2)
    assert "needs TensorFlow" in refused.stderr
    error = cli("transcribe", f"--model={export}", "--decode_with=ctc", EXAMPLE, status=2).err
    assert "decode_with built in" in error


def test_large_weights_lie_beside_the_file_and_the_language_model_in_it(
    cli, folder, exported, tmp_path, monkeypatch
):
    monkeypatch.setattr(_onnx_files, "MOST_BYTES", 10_000)
    model, lm = exported("crf")[0], shutil.copy(folder / "lm.arpa", tmp_path)
    expected = asrkit.load(model, lm=lm).transcribe(EXAMPLE)
    assert expected != asrkit.load(model).transcribe(EXAMPLE)
    (out := tmp_path / "out").mkdir()
    cli("export", f"--model={model}", "--format=onnx", f"--lm={lm}", f"--out={out}")
    (tmp_path / "lm.arpa").unlink()
    out = out.rename(tmp_path / "moved")

    assert (out / "model.onnx").stat().st_size < (out / "model.onnx.data").stat().st_size
    assert asrkit.load(out).transcribe(EXAMPLE) == expected
    (out / "model.onnx.data").unlink()
    with pytest.raises(asrkit.UserError, match=r"model\.onnx\.data, which is missing"):
        asrkit.load(out)


def with_manifest(content, change):
    """Returns a file's bytes with another manifest, in a second archive at its end."""

    def appended(file):
        file.write_bytes(content)
        with zipfile.ZipFile(file, "a") as archive, pytest.warns(UserWarning, match="Duplicate"):
            archive.writestr(
                "parts.json", json.dumps(json.loads(archive.read("parts.json")) | change)
            )

    return appended


def test_a_file_that_is_damaged_or_newer_is_refused(cli, exported, tmp_path):
    content, file = exported("crf")[1].read_bytes(), tmp_path / "model.onnx"
    faults = {
        "has changed since": lambda x: x.write_bytes(content[:9000] + b"?!" + content[9002:]),
        "damaged": lambda x: x.write_bytes(content[:-200]),
        "needs a newer asrkit": with_manifest(content, {"version": 2}),
        "no export of asrkit's": with_manifest(content, {"traits": {}}),
    }
    for message, write in faults.items():
        write(file)
        assert message in cli("transcribe", f"--model={file}", EXAMPLE, status=2).err


class OwnCharacters(Characters):
    pass


def test_a_model_with_the_users_tokenizer_is_one_graph_that_needs_no_import(cli, tmp_path):
    model = random_bundle(tmp_path / "m", f"{NO_BLOCKS};input.tokenizer:{__name__}.OwnCharacters")
    log = cli("export", f"--model={model}", "--format=onnx", f"--out={tmp_path}/m.onnx").err
    assert "no beam, language model, hotwords or word times: OwnCharacters" in log
    found = without_tensorflow("transcribe", f"--model={tmp_path}/m.onnx", EXAMPLE).stdout
    assert found.strip() == asrkit.load(model).transcribe(EXAMPLE)
