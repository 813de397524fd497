"""Parakeet's layouts, as tiny random checkpoints, against what transformers made of them."""

import json
import re
import shutil

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf

import asrkit
from asrkit import UserError
from asrkit._pretrained.find import find_source
from support import parakeet_models
from support.corpora import ROOT, some_utterances, write_subset
from support.parakeet_models import BLANK, LAYOUTS, write

EXPECTED = json.loads((ROOT / "tests/golden/parakeet_outputs.json").read_text())
CLIPS = parakeet_models.clips()
EXAMPLE = ROOT / "examples/digits.flac"


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("parakeet")
    return {layout: write(root / layout, layout) for layout in LAYOUTS}


def loaded(folder):
    source = find_source(str(folder))
    return source.model(source.params())


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_batch_gives_what_transformers_gives_for_each_clip(folders, layout):
    model = loaded(folders[layout])
    features = model.audio_decoder.features_of(CLIPS, 16000)
    encoded, head = model.task.encoder(features), model.task.heads[layout]
    if layout == "ctc":
        scores = np.roll(head.ctc_logits(encoded.values), -1, 2)  # Their blank is last.
    else:
        scores = head.from_frames(encoded.values).numpy()
        state = tf.zeros([1, head.predictor.state_size])
        joint = EXPECTED[layout][0]["joint"]
        # After the blank and their ids 3 and 7.
        for frame, id, expected in zip(scores[0], (0, 4, 8), joint, strict=False):
            prediction, state = head.predictor.step(tf.constant([id]), state)
            hidden = tf.nn.relu(frame + prediction)
            durations = head.duration_output(hidden)[0] if layout == "tdt" else []
            logits = [*np.roll(head.output(hidden)[0], -1), *durations]
            np.testing.assert_allclose(logits, expected, atol=2e-3)
    for row, length, expected in zip(scores, encoded.lengths, EXPECTED[layout], strict=True):
        np.testing.assert_allclose(row[:length], expected["scores"], atol=1e-3)
    found = model.audio_decoder.transcriber.transcribe(features, False)
    assert [each.text for each in found] == [each["text"] for each in EXPECTED[layout]]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrow_floats_in_shards_load(folders, tmp_path, dtype):
    folder = shutil.copytree(folders["tdt"], tmp_path / "model")
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    files = {name: f"model-0000{n % 2 + 1}-of-00002.safetensors" for n, name in enumerate(tensors)}
    for file in set(files.values()):
        shard = {name: tensors[name].astype(dtype) for name in files if files[name] == file}
        safetensors.numpy.save_file(shard, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    kernel = loaded(folder).task.encoder.blocks[1].attention.key.kernel
    stored = tensors["encoder.layers.1.self_attn.k_proj.weight"]
    np.testing.assert_array_equal(kernel, stored.astype(dtype).astype(np.float32).T)


@pytest.mark.parametrize(
    ("layout", "changes", "message"),
    [
        ("ctc", {"encoder": {"hidden_act": "gelu"}}, "has hidden_act 'gelu'"),
        ("ctc", {"encoder": {"num_key_value_heads": 1}}, "has num_key_value_heads 1"),
        ("ctc", {"encoder": {"subsampling_conv_stride": 3}}, "has subsampling_conv_stride 3"),
        ("ctc", {"encoder": {"num_mel_bins": 64}}, "features of 80 bins"),
        ("ctc", {"encoder": {"conv_kernel_size": 8}}, "kernel_size must be odd"),
        ("ctc", {"encoder": {"hidden_size": "wide"}}, "in the configuration of"),
        ("ctc", {"encoder": {"num_hidden_layers": 3}}, "has no tensor 'encoder.layers.2."),
        ("ctc", {"encoder": {"intermediate_size": 5}}, "does not fit its config.json"),
        ("ctc", {"encoder_config": [1]}, "encoder_config is not a JSON object"),
        ("ctc", {"vocab_size": BLANK + 2}, "does not fit its config.json"),
        ("ctc", {"pad_token_id": 99}, "blank id is 99"),
        ("ctc", {"model_type": "parakeet_encoder"}, "of the type parakeet_encoder"),
        ("tdt", {"hidden_act": "tanh"}, "has hidden_act 'tanh'"),
        ("tdt", {"durations": [0, 1]}, "does not fit its config.json"),
    ],
)
def test_what_cannot_be_loaded_is_refused_by_name(tmp_path, layout, changes, message):
    with pytest.raises(UserError, match=re.escape(message)):
        asrkit.load(write(tmp_path / "model", layout, **changes))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("model.safetensors", lambda x: x[:-9], "model.safetensors is damaged or incomplete"),
        ("model.safetensors", lambda x: x[:-900] + b"\xff" * 900, "values that are not finite"),
        ("model.safetensors", lambda _: b"version https://git-lfs.x/spec", "git lfs pull"),
        ("model.safetensors", None, "has no model.safetensors"),
        ("tokenizer.json", lambda x: x[:99], "tokenizer.json is damaged"),
        ("tokenizer.json", None, "has no tokenizer.json"),
        ("config.json", lambda _: b"", "config.json is damaged"),
        ("config.json", None, "has no config.json"),
    ],
)
def test_a_damaged_or_missing_file_is_named(folders, tmp_path, name, change, message):
    file = shutil.copytree(folders["ctc"], tmp_path / "model") / name
    file.write_bytes(change(file.read_bytes())) if change else file.unlink()
    with pytest.raises(UserError, match=message):
        asrkit.load(file.parent)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("adapter_config.json", '{"r": 8}', "is a PEFT adapter"),
        ("config.json", '{"lang_ids": []}', "conversion for faster-whisper"),
    ],
)
def test_a_folder_for_another_tool_is_refused_by_name(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(UserError, match=message):
        asrkit.load(tmp_path)


def test_a_nemo_file_is_refused_by_name(tmp_path):
    (file := tmp_path / "parakeet.nemo").write_bytes(b"anything")
    for path in (file, tmp_path):
        with pytest.raises(UserError, match=r"parakeet\.nemo is a NeMo archive"):
            asrkit.load(path)


@pytest.mark.parametrize(
    ("card", "languages"),
    [
        ("---\nlanguage:\n- de\n- no\n- pt-BR\n---\n", ("de", "no", "pt")),
        ("---\nlanguage: en\n---\n", ("en",)),
        ("---\nlanguage: [multilingual\n---\n", ("mul",)),
        ("# A model\n", ("mul",)),
    ],
)
def test_the_model_card_gives_the_languages(folders, tmp_path, card, languages):
    folder = shutil.copytree(folders["ctc"], tmp_path / "model")
    (folder / "README.md").write_text(card)
    assert find_source(str(folder)).params().input.known_languages == languages


def test_it_becomes_a_bundle_but_does_not_stream(folders, cli, tmp_path):
    cli("export", f"--model={folders['tdt']}", "--format=bundle", f"--out={tmp_path}/bundle")
    model = asrkit.load(tmp_path / "bundle", guards=False)
    assert model.transcribe(CLIPS[0]) == EXPECTED["tdt"][0]["text"]
    assert [model.transcribe(np.zeros(size, np.float32)) for size in (0, 159)] == ["", ""]
    with pytest.raises(UserError, match="cannot stream"):
        model.stream()


def test_it_becomes_a_graph(tmp_path, cli):
    folder = write(tmp_path / "model", encoder={"num_hidden_layers": 1})
    cli("export", f"--model={folder}", "--format=tflite", f"--out={tmp_path}/model.tflite")
    expected = asrkit.load(folder, guards=False).transcribe(CLIPS[2])
    assert expected
    assert asrkit.load(tmp_path / "model.tflite").transcribe(CLIPS[2]) == expected


def test_a_run_starts_from_its_encoder(folders, trainer, tmp_path):
    write_subset(tmp_path / "corpus/train-1", some_utterances([1, 2, 3]))
    settings = "task.encoder:FastConformer;input.frontend:ParakeetLogMel;train.max_steps:1"
    log = trainer(
        "--model=custom.Conformer",
        f"--data_dir={tmp_path}/corpus",
        f"--logdir={tmp_path}/run",
        f"--model_params_override={settings};train.init_from:{folders['ctc']}",
        "--model_params_override=input.batch_seconds:4",
        "--job=trainer",
    ).err
    assert "Loaded: encoder.*" in log
