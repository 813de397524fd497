"""Whisper's checkpoints: each layout against transformers, real speech, bundles and refusals."""

import json

import jiwer
import numpy as np
import pytest
import safetensors.numpy
import soundfile

import asrkit
from asrkit._pretrained.find import find_source
from asrkit._searching.whisper.windows import Request
from asrkit._store.logdir import Logdir
from support import whisper_models
from support.corpora import ROOT, open_corpus, some_utterances, write_subset
from support.whisper_models import END, LAYOUTS, OPTIONS, SPECIAL, Loaded, shared, write

EXAMPLE = ROOT / "examples/digits.flac"
STORED = json.loads(whisper_models.GOLDEN.read_text())  # check_whisper_outputs.py writes it.


def assert_decodes_as_stored(loaded, name, **options):
    found = loaded.decoder.decode([Request(each, **options) for each in loaded.windows])
    for decoded, expected in zip(found, STORED[name], strict=True):
        (best,) = decoded.hypotheses
        written = [loaded.own_ids[id] for id in best.ids] + [END] * best.ended
        prompt = expected[expected.index(SPECIAL["startoftranscript"]) :]
        special = [id for id in prompt[:4] if END < id <= SPECIAL["notimestamps"]]
        assert written == prompt[len(special) :]
        assert SPECIAL[decoded.language] in special or name.startswith("english")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_tokens_and_logits_of_transformers(tmp_path, layout):
    loaded = shared() if layout == "multilingual" else Loaded(write(tmp_path / "m", layout))
    assert_decodes_as_stored(loaded, f"{layout}/default")

    task_ids = np.argsort(loaded.own_ids)[1:]
    decoder, contexts = loaded.decoder._start(loaded.windows)
    logits = decoder.read(contexts, [task_ids[x[:5]] for x in STORED[f"{layout}/default"]]).logits
    np.testing.assert_allclose(logits[:, task_ids[::40]], STORED[f"{layout}/logits"], atol=2e-4)


@pytest.mark.parametrize("name", OPTIONS)
def test_each_option_gives_the_tokens_of_transformers(name):
    options = {key.removeprefix("return_"): value for key, value in OPTIONS[name].items()}
    if "prompt" in options:
        options["prompt"] = shared().decoder.prompt_ids(options["prompt"])
    assert_decodes_as_stored(shared(), f"multilingual/{name}", **options)


def test_whisper_tiny_transcribes_and_times_real_speech(real_data):
    corpus = open_corpus(real_data("LibriSpeech"))
    rows = [list(corpus.ids).index(each) for each in ("669-129074-0009", "1970-28415-0023")]
    clips = [soundfile.read(corpus.paths[row], dtype="f4")[0] for row in rows]
    late = np.pad(clips[0], (3 * 16000, 0))
    loaded = Loaded("openai/whisper-tiny")
    decoder = loaded.decoder
    *windows, late_window = decoder.encode(loaded.features([*clips, late]))
    found = decoder.decode([Request(each) for each in windows])
    texts = [decoder.text(each.hypotheses[0].ids) for each in found]
    references = [corpus.texts[row] for row in rows]
    assert jiwer.wer(references, [each.upper().removesuffix(".") for each in texts]) < 0.06
    assert all(each.endswith(".") and not each.isupper() for each in texts)
    assert all(each.language == "en" and each.no_speech_probability < 0.2 for each in found)

    words = decoder.words(windows[0], found[0].hypotheses[0].ids, "en")
    aligned = decoder.align(late_window, " ".join(each.word for each in words)).words
    shifts = [later.start - each.start for each, later in zip(words, aligned, strict=True)]
    assert np.percentile(np.abs(np.subtract(shifts, 3)), 80) < 0.1
    changed = [each.word for each in words]
    changed[3] = "elephant"
    doubted = decoder.align(windows[0], " ".join(changed).upper()).words
    assert doubted[3].confidence < 0.01 < 0.5 < np.median([each.confidence for each in doubted])


def test_a_bundle_is_whole_and_a_graph_is_refused(cli, tmp_path):
    folder = write(tmp_path / "m", "old")
    flags = ("--format=jsonl", "--guards=false", "--language=French", "--prompt=the cat")
    soundfile.write(clip := tmp_path / "clip.wav", whisper_models.clips()[1], 16000)
    before = cli("transcribe", f"--model={folder}", *flags, clip).out
    graph = cli(
        "export", f"--model={folder}", "--format=saved_model", f"--out={tmp_path}/g", status=2
    )
    assert "a Whisper model cannot become one graph" in graph.err

    cli("export", f"--model={folder}", "--format=bundle", f"--out={tmp_path}/bundle")
    folder.rename(tmp_path / "gone")
    assert cli("transcribe", f"--model={tmp_path}/bundle", *flags, clip).out == before
    assert json.loads(before)["words"]


def test_a_recipe_takes_its_sizes_from_the_checkpoint_and_trains(trainer, tmp_path):
    folder = write(tmp_path / "m", "distilled")
    utterances = {k: (s, text[:6]) for k, (s, text) in some_utterances([1, 2, 3], 1).items()}
    write_subset(tmp_path / "corpus/train-1", utterances)
    log = trainer(
        "--model=support.whisper_recipe.Tuned",
        f"--data_dir={tmp_path}/corpus",
        f"--logdir={tmp_path}/run",
        f"--model_params_override=train.init_from:{folder}",
        "--job=trainer",
    ).err
    assert "Loaded: encoder.*, heads.*" in log
    first = dict(find_source(str(folder)).weights())
    tuned = Logdir(tmp_path / "run").checkpoints.final_weights(2)
    assert [name for name in first if np.array_equal(first[name], tuned[name])] == [
        "encoder.positions"
    ]


def head_of(folder):
    return find_source(str(folder)).params().Get("task.heads.attention")


@pytest.mark.parametrize(
    ("generation", "language", "task"),
    [
        ({"language": "<|fa|>"}, "fa", "transcribe"),
        ({"language": "Mandarin", "task": "translate"}, "zh", "translate"),
        ({"language": "javanese"}, "jw", "transcribe"),
        ({"task": "translate"}, None, "translate"),
        (
            {"forced_decoder_ids": [[1, SPECIAL["fr"]], [2, SPECIAL["translate"]]]},
            "fr",
            "translate",
        ),
        ({"lang_to_id": None, "task_to_id": None, "is_multilingual": None}, None, "transcribe"),
    ],
)
def test_a_fine_tune_names_its_language_and_task_in_many_ways(tmp_path, generation, language, task):
    head = head_of(write(tmp_path / "m", generation=generation))
    assert (head.language, head.task) == (language, task)
    assert list(head.tokens.languages) == whisper_models.LANGUAGES


def test_tokens_that_were_added_over_the_timestamps_are_text(tmp_path):
    folder = write(tmp_path / "m", "old")
    assert head_of(folder).tokens.timestamp_count == 101
    added = json.loads((folder / "added_tokens.json").read_text())
    added["asrkit"] = SPECIAL["notimestamps"] + 1
    (folder / "added_tokens.json").write_text(json.dumps(added))
    assert head_of(folder).tokens.timestamp_count == 0


def test_a_stored_output_stands_for_the_embedding_or_differs_from_it(tmp_path):
    file = write(tmp_path / "m", "unforced") / "model.safetensors"
    tensors, whole = (
        safetensors.numpy.load_file(file),
        dict(find_source(str(file.parent)).weights()),
    )
    whole = {name: np.array(each) for name, each in whole.items()}
    safetensors.numpy.save_file(tensors | {"proj_out.weight": -tensors["proj_out.weight"]}, file)
    untied = dict(find_source(str(file.parent)).weights())
    np.testing.assert_equal(untied["heads.attention.output"], -whole["heads.attention.embedding"])
    del tensors["model.decoder.embed_tokens.weight"]
    safetensors.numpy.save_file(tensors, file)
    np.testing.assert_equal(dict(find_source(str(file.parent)).weights()), whole)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architectures": ["WhisperForAudioClassification"]}, "is a classifier"),
        ({"architectures": ["WhisperForCausalLM"]}, "a decoder without its encoder"),
        ({"activation_function": "relu"}, "activation_function 'relu'"),
        ({"quantization_config": {"load_in_8bit": True}}, "quantization_config"),
        ({"d_model": "wide"}, "d_model 'wide'"),
        ({"decoder_layers": 3}, "no tensor 'decoder.layers.2"),
        ({"encoder_layers": 1}, "a further block, encoder.layers.1"),
        ({"tie_word_embeddings": False}, "no tensor 'proj_out.weight'"),
        ({"generation": {"language": "german"}}, "does not know German"),
        ({"generation": {"suppress_tokens": "none"}}, "generation_config.json"),
    ],
)
def test_what_it_cannot_run_is_refused_by_name(tmp_path, changes, message):
    with pytest.raises(asrkit.UserError, match=message):
        asrkit.load(write(tmp_path / "m", **changes))


def test_a_folder_without_its_tokenizer_says_where_to_get_one(tmp_path):
    (write(tmp_path / "m") / "tokenizer.json").unlink()
    with pytest.raises(asrkit.UserError, match="from the model that it was fine-tuned from"):
        asrkit.load(tmp_path / "m")
