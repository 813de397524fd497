"""`custom.Conformer` and the trainer on a user's own corpus, local or behind tf.io.gfile."""

import dataclasses
import json
import uuid

import numpy as np
import pytest
import tensorflow as tf

import asrkit
from asrkit import registry
from asrkit.corpus import CorpusFacts
from asrkit.corpus._dataset import hold_out
from asrkit.params import custom
from asrkit.runner.config import _choices
from asrkit.runner.config._experiment import experiment_of
from asrkit.runner.config._overrides import overrides_of
from asrkit.runner.train._loop import Trainer
from support import formats
from support.corpora import TINY, metrics, open_corpus, score_file
from support.recordings import encode, sweep

SMALLEST = TINY.replace("num_blocks:1", "num_blocks:0")


@pytest.fixture
def said(tmp_path):
    return formats.some_speech(tmp_path / "audio", ["Yes, sir.", "No!", "yes", "No, no."] * 3)


@pytest.fixture
def run(trainer, tmp_path):
    def run(data, overrides, *flags, logdir=tmp_path / "run", status=0):
        flags = (f"--model_params_override={SMALLEST};{overrides}", *flags)
        return trainer(
            "--model=custom.Conformer",
            "--data_dir",
            data,
            "--logdir",
            logdir,
            *flags,
            status=status,
        )

    return run


def test_one_command_trains_and_says_what_it_chose(run, cli, said, tmp_path):
    manifest, logdir = formats.nemo(said, tmp_path / "data"), tmp_path / "run"

    result = run(manifest, "train.max_steps:2")

    for choice in (
        "input.tokenizer : Words",
        "input.text.lowercase : True",
        "task.encoder.dim : 16",
    ):
        assert f"  {choice}\n" in result.err
    assert "train.warmup_steps : " in result.err
    assert "utterances as Dev" in result.err
    assert "Dev at step 2: WER" in result.out
    tokens = json.loads((logdir / "control/assets/tokens.json").read_text())["tokens"]
    assert set(tokens[2:]) == {"no", "sir", "yes"}
    assert (logdir / "decoder_dev/refs.txt").read_text().islower()

    # The corpus grows and would now get other tokens, but the run keeps its choices.
    more = formats.some_speech(tmp_path / "more", ["one", "two"])
    formats.nemo(said + more, tmp_path / "data")
    assert "Resuming from step 2" in run(manifest, "train.max_steps:3").err
    assert "tokenizer : Characters" in run(manifest, "", "--mode=inspect_params").out
    scored = run(manifest, f"test.path:{manifest}", "--job=decoder_once_test").out
    assert "14 utterances of manifest" in scored

    without_text = formats.write_json(tmp_path / "new.json", [{"audio_filepath": said[1].path}])
    out = cli(
        "transcribe", "--model", logdir, "--format=kaldi", without_text, tmp_path / "more"
    ).out
    assert [line.split()[0] for line in out.splitlines()] == ["u1", "u0", "u1"]


def test_a_mistaken_override_is_found_before_the_corpus_is_indexed(run, said, tmp_path):
    manifest = formats.nemo(said, tmp_path / "data")
    error = run(manifest, "input.tokenizer.min_count:1\n\ntrain.sed:1", status=2).err
    assert "--model_params_override:3: unknown key train.sed" in error
    assert "Indexing" not in error


def test_a_mixture_needs_no_data_dir(run, said, tmp_path):
    weights = {str(formats.nemo(said[:6], tmp_path / "a")): 2}
    weights[str(formats.kaldi(said[6:], tmp_path / "b"))] = 1
    (tmp_path / "empty").mkdir()
    overrides = f"train.max_steps:3;train.data:Mixture;train.data.weights:{weights}"
    assert "Dev at step 3" in run(tmp_path / "empty", overrides).out


def test_a_script_without_spaces_is_scored_by_characters(run, cli, tmp_path):
    said = formats.some_speech(tmp_path / "audio", ["\u4f60\u597d\u3002", "\u4e16 \u754c"] * 2)
    result = run(formats.kaldi(said, tmp_path / "data"), "train.max_steps:1")
    assert "Dev at step 1: CER" in result.out
    assert "\ncer: " in (tmp_path / "run/control/best.txt").read_text()
    hyps = formats.write_lines(tmp_path / "hyps", ["u0 \u4f60\u597d", "u1 \u4e16\u754c"])
    assert cli("score", tmp_path / "data", hyps, "--normalize").out.startswith("CER 50.00%")


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ({"hours": 1, "words": 99, "new_word_rate": 0.001}, {"input.tokenizer": "Words"}),
        ({"hours": 1}, {"input.tokenizer": "Characters", "train.hold_out_share": "0.1"}),
        ({"hours": 1, "characters_per_second": 24}, {"input.tokenizer.vocab_size": "64"}),
        ({"hours": 1, "longest_seconds": 30}, {"input.batch_seconds": "36.0"}),
        ({"hours": 1, "speakers": 1}, {"train.hold_out": "'utterances'"}),
        ({"hours": 30}, {"input.tokenizer.vocab_size": "256", "task.encoder.dim": "144"}),
        ({"hours": 1000, "speakers": 0}, {"train.hold_out_share": "0.002"}),
        ({"hours": 1000}, {"train.hold_out_share": "0.02", "train.warmup_steps": "10000"}),
        ({"characters": 1500}, {"input.tokenizer": "Characters", "task.metric": "'wer'"}),
        ({"sample_rate": 8000}, {"input.frontend.sample_rate": "8000"}),
    ],
)
def test_the_choices_follow_the_corpus(facts, expected):
    texts = registry.params_of(
        custom.Conformer, "", dataclasses.replace(CorpusFacts(), **facts)
    )._texts()
    assert {key: texts[key] for key in expected} == expected


FIVE_HOURS = CorpusFacts(hours=5.3, choices_revision=2)
MINI = {
    "input.normalization": "utterance",
    "input.frontend.frame_step_ms": 15,
    "task.intermediate_blocks": (3,),
}
NO_INTERMEDIATE, USUAL_STEP = {"task.intermediate_blocks": ()}, {"input.frontend.frame_step_ms": 10}
GLOBAL = {"input.normalization": "global"}


def chosen(recipe, override="", facts=FIVE_HOURS):
    return _choices.adapted(experiment_of(recipe), overrides_of(override), _choices.Facts(facts))


@pytest.mark.parametrize(
    ("recipe", "override", "changes"),
    [
        ("Conformer", "", {}),
        ("Conformer", "task.encoder.num_blocks:3", NO_INTERMEDIATE),
        ("Conformer", "task.heads:{'own': 'TransducerHead'}", NO_INTERMEDIATE),
        ("Conformer", "input.tokenizer.min_count:2", {}),
        ("Conformer", "task.encoder.upsampling:1", USUAL_STEP),
        ("Conformer", "task.encoder.subsampling:8", USUAL_STEP),
        ("Conformer", "task.encoder.chunks:Chunks", GLOBAL),
        ("Conformer", "task.encoder.chunks:Chunks;input.normalization:utterance", {}),
        ("Conformer", "task.encoder:BiLstm", NO_INTERMEDIATE | USUAL_STEP | GLOBAL),
        ("Student", "", GLOBAL),
        ("Student", "task.encoder.chunks:None", {}),
    ],
)
def test_minis_settings_give_way_to_what_cannot_have_them(recipe, override, changes):
    p = chosen(f"custom.{recipe}", override)
    assert {key: p.Get(key) for key in MINI} == MINI | changes


def test_an_open_vocabulary_gets_minis_model_and_so_does_audio_without_text():
    mini, own = registry.get_params("librispeech.Mini"), chosen("custom.Conformer")
    assert (own.task, own.input.tokenizer) == (mini.task, mini.input.tokenizer)
    assert own.input.token_ngram_order == mini.input.token_ngram_order > 0
    silent = dataclasses.replace(FIVE_HOURS, words=0, characters=0, new_word_rate=0)
    p = chosen("custom.Pretrain", facts=silent)
    assert (p.task.encoder, p.input.frontend) == (mini.task.encoder, mini.input.frontend)


@pytest.mark.parametrize(("hours", "block"), [(50, 4), (500, 8)])
def test_a_large_corpus_gets_intermediate_ctc_if_its_encoder_has_a_later_block(hours, block):
    facts = dataclasses.replace(FIVE_HOURS, hours=hours)
    assert chosen("custom.Conformer", facts=facts).task.intermediate_blocks == (block,)
    shallow = chosen("custom.Conformer", f"task.encoder.num_blocks:{block}", facts)
    assert shallow.task.intermediate_blocks == ()


def test_syllables_get_plain_ctc_at_the_usual_rate():
    p = chosen("custom.Conformer", facts=dataclasses.replace(FIVE_HOURS, characters=3000))
    assert (p.task.heads["ctc"].cls.__name__, p.task.encoder.upsampling) == ("CtcHead", 1)
    assert p.input.frontend.frame_step_ms == 10


def test_a_subclass_keeps_the_choices_that_its_run_began_with():
    class Own(custom.Conformer):
        pass

    p = chosen(Own, facts=CorpusFacts(hours=5.3))
    assert (p.task.encoder.num_blocks, p.input.tokenizer.vocab_size) == (8, 256)
    assert {key: p.Get(key) for key in MINI} == NO_INTERMEDIATE | USUAL_STEP | GLOBAL


def test_without_speakers_utterances_are_held_out_and_bad_rows_are_not(said, tmp_path):
    said[0].path.unlink()
    corpus = open_corpus(formats.wenet(said, tmp_path))
    train, dev = hold_out(corpus, 0.95, by_speaker=True)
    assert (len(train), len(dev), dev.known_problems()) == (2, 10, {})
    assert sorted([*train.ids, *dev.ids]) == sorted(corpus.ids)


def test_too_many_bad_rows_stop_the_run_before_any_work(run, said, tmp_path):
    manifest = formats.nemo(said, tmp_path / "data")
    said[2].path.write_text("no audio")

    error = run(manifest, "train.max_steps:1", status=2).err

    assert "1 of 12 utterances (8.3%)" in error
    assert "train.max_skipped (0.05)" in error
    assert f"{manifest}:3" in error
    assert not (tmp_path / "run").exists()
    run(manifest, "train.max_steps:1;train.max_skipped:0.1", "--job=trainer")
    assert (tmp_path / "run/train/skipped.txt").read_text().startswith("u2: cannot read")
    for each in said:
        each.path.unlink()
    assert "none of the 12 utterances" in run(manifest, "train.max_skipped:1", status=2).err


@pytest.mark.parametrize(("most", "status"), [(0.5, 0), (0.05, 1)])
def test_files_that_go_bad_in_mid_run_are_named_once(
    run, said, tmp_path, monkeypatch, most, status
):
    formats.nemo(said[:9], tmp_path / "data/train")
    formats.nemo(said[9:], tmp_path / "data/dev")
    train = Trainer.run

    def with_damage(*arguments):
        said[0].path.write_text("no audio")
        said[9].path.unlink()
        train(*arguments)

    monkeypatch.setattr(Trainer, "run", with_damage)
    overrides = f"train.max_steps:9;train.max_skipped:{most}"

    result = run(tmp_path / "data", overrides, status=status)

    assert f"cannot read {said[0].path}" in result.err.splitlines()[-1] or status == 0
    assert (tmp_path / "run/train/skipped.txt").read_text().count(str(said[0].path)) == 1
    if status == 0:
        assert result.err.count(str(said[0].path)) == 1
        assert "(3 utterances of manifest-dev, 1 unusable)" in result.out
        assert score_file(tmp_path / "run/eval_dev/score-00000009.txt")["unusable_samples"] == 1


def upload(folder):
    remote = f"ram://{uuid.uuid4().hex}"
    for file in folder.rglob("*.*"):
        tf.io.gfile.makedirs(f"{remote}/{file.parent.relative_to(folder)}".removesuffix("/."))
        with tf.io.gfile.GFile(f"{remote}/{file.relative_to(folder)}", "wb") as copy:
            copy.write(file.read_bytes())
    return remote


@pytest.mark.parametrize(
    "write",
    [
        *(formats.librispeech, formats.sphinx, formats.nemo_offsets, formats.lhotse_cuts),
        *(formats.common_voice, formats.plain_folder),
    ],
)
def test_a_corpus_is_read_through_gfile(cli, said, tmp_path, write):
    write(said, tmp_path / "corpus")
    remote = upload(tmp_path / "corpus")
    assert formats.listed(cli, remote) == formats.listed(cli, tmp_path / "corpus")


def test_corpus_shards_and_logdir_may_all_be_remote(run, cli, said, tmp_path):
    local = formats.plain_folder(said, tmp_path / "corpus")
    encode(local / "s0/x.m4a", "aac", sweep(1))
    (local / "s0/x.txt").write_text("yes")
    remote, store = upload(local), f"ram://{uuid.uuid4().hex}"
    cli("pack", remote, f"--out={store}/packed")
    overrides = (
        "train.summary_interval_steps:1;train.save_interval_steps:1;train.keep_checkpoints:1"
    )
    run(local, f"{overrides};train.max_steps:4")
    expected = [line["loss"] for line in metrics(tmp_path / "run")]

    for data, logdir in {remote: f"{store}/a", f"{store}/packed": f"{store}/b"}.items():
        run(data, f"{overrides};train.max_steps:2", logdir=logdir)
        assert "Resuming" in run(data, f"{overrides};train.max_steps:4", logdir=logdir).err
        lines = tf.io.gfile.GFile(f"{logdir}/train/metrics.jsonl").readlines()
        np.testing.assert_allclose(
            [json.loads(line)["loss"] for line in lines], expected, rtol=1e-3
        )
        assert len(tf.io.gfile.glob(f"{logdir}/train/ckpt-*.index")) <= 2

    text = asrkit.load(f"{store}/a").transcribe(f"{remote}/s0/x.m4a")
    assert text == asrkit.load(tmp_path / "run").transcribe(local / "s0/x.m4a")
    shard = f"{store}/packed/shard-00000.tfrecord"
    data = tf.io.gfile.GFile(shard, "rb").read()
    tf.io.gfile.remove(shard)  # Under TensorFlow 2.20, ram:// keeps what a file held.
    with tf.io.gfile.GFile(shard, "wb") as file:
        file.write(data[:99] + b"!" + data[100:])
    assert f"{shard}: the record at byte 0 fails" in cli("inspect", f"{store}/packed").out
