"""The labels that the custom recipes make of text in other languages, or with tags."""
# ruff: noqa: RUF001

import dataclasses
import json

import pytest

from asrkit import UserError, registry
from asrkit._pretrained.find import find_source
from asrkit._tokens.text import language_of, set_language
from asrkit.corpus import CorpusFacts
from asrkit.hyperparams import Define
from asrkit.inputs import SpeechInput, TextNormalizer
from asrkit.params import custom
from support import formats, hub_models
from support.corpora import open_corpus


@pytest.fixture
def prepared(tmp_path):
    """Returns a function from texts to a recipe's Params for them, and their corpus."""

    def prepared(texts, overrides="", recipe=custom.Wav2Vec2):
        said = formats.some_speech(tmp_path / "audio", texts)
        corpus = open_corpus(formats.nemo(said, tmp_path / "data"))
        return registry.params_of(recipe, "", CorpusFacts.of(corpus)).FromText(overrides), corpus

    return prepared


def labels(p, corpus):
    input = p.input.Instantiate(p.input.cls.fit_assets(p.input, corpus))
    vocabulary = input.make_vocabulary()
    return [vocabulary.decode(vocabulary.encode(text)) for text in input.reference_texts(corpus)]


@pytest.mark.parametrize(
    ("text", "overrides", "label", "metric"),
    [
        ("Ilık İklim.", "input.language:tr", "ılık iklim", "wer"),
        ("Ilık İklim.", "input.language:tur;input.text.revision:1", "ılık iklim", "wer"),
        ("Qo‘shiq yo‘q.", "", "qo'shiq yo'q", "wer"),
        ("เขา ไป ตลาด.", "", "เขา ไป ตลาด", "cer"),
        ("打开WiFi吧。", "", "打开 wifi 吧", "mer"),
        ("OH [door-slam] NO", "", "OH NO", "wer"),
        ("oh [door-slam] no", "input.text.drop_tags:False", "oh [door-slam] no", "wer"),
    ],
)
def test_labels_follow_the_language(prepared, caplog, text, overrides, label, metric):
    p, corpus = prepared([text], overrides)
    assert (labels(p, corpus), p.task.metric) == ([label], metric)
    assert "looks" not in caplog.text


def test_text_that_needs_a_language_or_the_newer_rules_is_pointed_out(prepared, caplog):
    assert labels(*prepared(["Ilık ko‘cha."], "input.text.revision:1")) == ["ilık ko cha"]
    assert "give input.language:tr" in caplog.text
    assert "input.text.revision:2" in caplog.text


def test_a_run_from_before_the_revision_keeps_its_params_and_labels():
    stored = dataclasses.replace(CorpusFacts(), mixed_case=True, unspaced=True)
    p = registry.params_of(custom.Conformer, "", stored)
    assert p.input.text.ToText() == TextNormalizer.Params().ToText()
    assert p.input.text.Instantiate()("เขา ไป [Door-slam] O‘g") == "เขาไป door slam o g"


def test_a_tag_does_not_cost_the_pretrained_tokens(prepared, tmp_path):
    source = find_source(str(hub_models.write(tmp_path / "m")))
    theirs = source.params().input.Instantiate(source.assets())
    word = "".join(token for token in theirs.vocabulary if len(token) == 1 and token.isalpha())
    p, corpus = prepared([f"{word} [cough] {word}"])
    assert theirs.token_assets_for(p.input, corpus)
    assert not theirs.token_assets_for(p.input.Set(text=None), corpus)


@pytest.mark.parametrize("file", ["added_tokens.json", "tokenizer_config.json"])
def test_a_checkpoints_added_tokens_are_its_tokens_too(tmp_path, file):
    folder = hub_models.write(tmp_path / "m")
    expected = find_source(str(folder)).assets()
    ids = json.loads((folder / "vocab.json").read_text())
    moved = {token: ids.pop(token) for token in [max(filter(str.isalpha, ids)), "[UNK]"]}
    (folder / "vocab.json").write_text(json.dumps(ids))
    if file == "tokenizer_config.json":
        added = {id: {"content": token} for token, id in moved.items()}
        moved = json.loads((folder / file).read_text()) | {"added_tokens_decoder": added}
    (folder / file).write_text(json.dumps(moved))
    assert find_source(str(folder)).assets() == expected


def test_a_trained_model_takes_a_language_unless_it_has_another():
    set_language(p := SpeechInput.Params(), "Turkish")
    set_language(p, "tr-CY")
    assert p.language == "tr-CY"
    with pytest.raises(UserError, match=r"trained with input\.language:tr"):
        set_language(p, "en")
    with pytest.raises(UserError, match=r"input\.language: 'trk1' is not"):
        language_of(p.Set(language="trk1"))


@pytest.mark.parametrize("value", ["all of them", "tr"])
def test_a_users_own_key_named_language_keeps_its_meaning(value):
    class OwnLanguageKey(SpeechInput):
        class Params(SpeechInput.Params):
            language: str = Define(value, "Ours.")

    class Annotated(SpeechInput.Params):
        language: str = value

    defined = SpeechInput.Params().Define("language", value, "Ours.")
    for p in (OwnLanguageKey.Params(), Annotated(), defined.Copy()):
        assert (p.language, language_of(p)) == (value, None)
    with pytest.raises(UserError, match="already defined"):
        defined.Define("language", value, "Again.")


def test_a_subclass_may_give_the_language_a_default():
    class Turkish(SpeechInput.Params):
        language = "tr"

    assert language_of(Turkish()) == "tr"
