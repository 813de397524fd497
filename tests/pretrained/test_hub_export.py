"""`export --format=huggingface`. tests/checks/check_tuning.py holds it to transformers itself."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub import ModelCard

from asrkit import registry
from asrkit._base.errors import UserError
from asrkit._pretrained.exporter import exporter_for
from asrkit._pretrained.find import find_source
from asrkit._store.origin import Origin
from asrkit._store.results import Result
from asrkit.core._assets import dump
from asrkit.inference.export._hub_folder import _write
from asrkit.inference.export._model_card import model_card
from support import hub_models, parakeet_models, whisper_models

FAMILIES = {"wav2vec2": hub_models, "parakeet": parakeet_models, "whisper": whisper_models}
LAYOUTS = [f"{name}-{layout}" for name, family in FAMILIES.items() for layout in family.LAYOUTS]


def parts_of(name, tmp_path):
    """Returns the Params, assets and weights of a tiny checkpoint."""
    family, layout = name.split("-")
    source = find_source(str(FAMILIES[family].write(tmp_path / "base", layout)))
    return source.params(), dict(source.assets()), dict(source.weights())


def exported(p, assets, weights, tmp_path):
    _write(tmp_path / "out", exporter_for(p, assets).checkpoint(weights), "")
    return find_source(str(tmp_path / "out"))


def assert_same_weights(source, weights):
    found = dict(source.weights())
    assert found.keys() == weights.keys()
    for name, value in found.items():
        np.testing.assert_allclose(value, weights[name], rtol=1e-6, atol=1e-7, err_msg=name)


def read(folder, name):
    return json.loads((folder / name).read_text())


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_checkpoint_comes_back_as_it_was(name, tmp_path):
    p, assets, weights = parts_of(name, tmp_path)
    again = exported(p, assets, weights, tmp_path)
    assert_same_weights(again, weights)
    if name == "wav2vec2-conformer":  # Of the convolution that it never uses.
        p.task.encoder.layout.position_groups = p.task.encoder.layout.dim
    assert again.params().Set(model=p.model).TextDiff(p) == ""
    before, after = (
        safetensors.numpy.load_file(tmp_path / x / "model.safetensors") for x in ("base", "out")
    )
    renamed = ("pos_conv_embed", "num_batches_tracked", "proj_out")
    shapes = [
        {k: v.shape for k, v in each.items() if not any(x in k for x in renamed)}
        for each in (before, after)
    ]
    assert shapes[0] == shapes[1]


def test_wav2vec2_takes_a_new_alphabet(tmp_path):
    p, assets, weights = parts_of("wav2vec2-base", tmp_path)
    tokens = ["<blank>", "<unk>", " ", "7", "é", "ش"]
    kernel = np.random.default_rng(0).normal(size=[8, 6]).astype("f4")
    weights |= {"heads.ctc.output.kernel": kernel, "heads.ctc.output.bias": kernel[0]}
    again = exported(p, assets | {"tokens.json": dump(tokens=tokens)}, weights, tmp_path)
    assert json.loads(again.assets()["tokens.json"])["tokens"] == tokens
    assert_same_weights(again, weights)
    with pytest.raises(UserError, match="would write as a space"):
        exporter_for(p, assets | {"tokens.json": dump(tokens=[*tokens, "|"])})


def test_parakeet_takes_added_tokens_and_trained_biases(tmp_path):
    p, assets, weights = parts_of("parakeet-tdt", tmp_path)
    content, new = json.loads(assets["tokenizer.json"]), p.input.tokenizer.vocab_size
    content["added_tokens"].append({"id": new, "content": "ش"})  # After the blank.
    p.input.tokenizer.vocab_size += 1
    for name, axis in (("predictor.embedding", 0), ("output.kernel", 1), ("output.bias", 0)):
        old = weights[f"heads.tdt.{name}"]
        weights[f"heads.tdt.{name}"] = np.insert(old, new, 7, axis)
    weights["encoder.blocks.1.feed_forward_out.hidden.bias"] += 1
    again = exported(
        p, assets | {"tokenizer.json": json.dumps(content).encode()}, weights, tmp_path
    )
    assert_same_weights(again, weights)
    bias = safetensors.numpy.load_file(tmp_path / "out/model.safetensors")["joint.head.bias"]
    assert (bias[new], len(bias)) == (7, new + 4)
    suppressed = read(tmp_path / "out", "generation_config.json")["suppress_tokens"]
    assert suppressed == [new + 1, new + 2, new + 3]
    encoder = read(tmp_path / "out", "config.json")["encoder_config"]
    assert (encoder["attention_bias"], encoder["convolution_bias"]) == (True, False)


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("parakeet-tdt", "task.heads.tdt.durations:(0,1,4)", "task.heads.tdt.durations is"),
        ("parakeet-ctc", "input.tokenizer:SentencePieces", "input.tokenizer is SentencePieces"),
        ("parakeet-ctc", "task.heads:{'x':'TransducerHead'}", "task.heads.x is TransducerHead"),
        ("parakeet-ctc", "input.normalization:speaker", "input.normalization is speaker"),
        ("wav2vec2-base", "task.encoder:Conformer", "task.encoder is Conformer"),
        ("whisper-english", "input.frontend:LogMel", "input.frontend is LogMel"),
    ],
)
def test_params_that_the_layout_cannot_express_are_refused(name, keys, message, tmp_path):
    p, assets, _ = parts_of(name, tmp_path)
    with pytest.raises(UserError, match=message):
        exporter_for(p.FromText(keys), assets)


@pytest.mark.parametrize("name", ["encoder.own", "encoder.blocks.0.convolution.gate.bias"])
def test_a_weight_that_has_no_place_is_refused(name, tmp_path):
    p, assets, weights = parts_of("wav2vec2-conformer", tmp_path)
    with pytest.raises(UserError, match=name):
        exporter_for(p, assets).checkpoint(weights | {name: np.ones(16, "f4")})


def test_a_bundle_exports_without_its_base(cli, tmp_path):
    base = parakeet_models.write(tmp_path / "base", "ctc", {"num_hidden_layers": 0})
    (base / "README.md").write_text("---\nlicense: cc-by-4.0\nlanguage: en\n---\n")
    cli("export", f"--model={base}", "--format=bundle", f"--out={tmp_path}/bundle")
    weights = dict(find_source(str(base)).weights())
    shutil.rmtree(base)
    flags = ["--format=huggingface", f"--model={tmp_path}/bundle", f"--out={tmp_path}/out"]
    assert "float32" in cli("export", *flags, "--int8", status=2).err
    assert "gives the checkpoint's text on 4 clips" in cli("export", *flags).out
    assert_same_weights(find_source(str(tmp_path / "out")), weights)
    card = ModelCard.load(tmp_path / "out/README.md")
    assert (card.data.license, card.data.language) == ("cc-by-4.0", ["en"])
    assert "`base`" in card.text
    assert str(tmp_path) not in card.content


def test_the_card_gives_the_base_and_the_scores():
    p = registry.get_params("demo.Conformer").FromText("train.init_from:a/b;train.lora:Lora")
    results = [
        Result(
            "Dev",
            "calls",
            1200,
            "wer",
            False,
            True,
            0.25,
            0.125,
            SimpleNamespace(is_beyond_chance=True),
        ),
        Result("Test", "", 30, "wer", False, False, None, 0.5, None),
    ]
    card = ModelCard(model_card("tuned", p, Origin("a/b", "c0ffee", "mit"), results))
    assert (card.data.base_model, card.data.license) == ("a/b", "mit")
    assert "c0ffee, fine-tuned with asrkit by LoRA of rank 8" in card.text
    assert "| Set | Utterances | Measure | Before | After | Beyond chance |" in card.text
    assert "| 1,200 | WER, without case and punctuation | 25.00% | 12.50% | yes |" in card.text
    assert "| Test | 30 | WER |  | 50.00% |  |" in card.text
    assert "licence is not recorded" in model_card("tuned", p, None, results[1:])
