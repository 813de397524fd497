"""A user's own keys, classes and faults, through the trainer."""

import re
import shutil
import sys

import pytest

import asrkit
from asrkit import registry
from asrkit.inputs import LogMel, SpeechInput
from asrkit.layers import Conformer
from asrkit.params import demo
from asrkit.tasks.asr import AsrTask
from support import own_recipes
from support.corpora import NO_BLOCKS, ROOT, metrics

EXAMPLE = ROOT / "examples/digits.flac"


def test_a_run_with_keys_from_define_loads_resumes_and_still_refuses_a_typo(
    own_trainer, cli, tmp_path
):
    own_trainer("WithOwnKeys", "task.encoder.gain:3")
    run = asrkit.Run(tmp_path / "run")

    p = run.params
    assert (p.task.encoder.gain, p.task.options.name, p.train.note) == (3.0, "CtcHead", None)
    assert p.task.spare_heads["a"].weight == 0.5
    assert p.ToText() == (tmp_path / "run/control/params.txt").read_text()
    cli("export", f"--model={run.logdir}", "--format=bundle", f"--out={tmp_path / 'bundle'}")
    assert asrkit.load(tmp_path / "bundle").recognize(EXAMPLE) == run.load().recognize(EXAMPLE)
    assert "Resuming" in own_trainer("WithOwnKeys", "task.encoder.gain:3;train.max_steps:5").err
    assert "- task.encoder.gain : 3.0" in own_trainer("WithOwnKeys", status=2).err
    for job in ("trainer", "decoder_once_dev"):
        refusal = own_trainer("WithOwnKeys", "task.encoder.gian:3", f"--job={job}", status=2).err
        assert "Did you mean task.encoder.gain?" in refusal


@pytest.mark.parametrize(
    ("fault", "line", "cause"),
    [
        ("typo", "y = self.liner(y)", "AttributeError: .*liner"),
        ("zeros", "check_numerics", "InvalidArgumentError: not normalisable"),
    ],
)
def test_a_fault_on_the_batch_of_zeros_says_so_and_shows_only_the_users_frames(
    own_trainer, fault, line, cause
):
    message = own_trainer("Tiny", f"task.encoder.fault:{fault}", status=2).err.split("error: ")[1]

    assert "batch of all zeros" in message
    assert re.findall(r'File "(.*)"', message) == [own_recipes.__file__]
    assert line in message
    assert re.search(cause, message)


@pytest.mark.parametrize("fault", ["keras", "closure"])
def test_a_weight_that_would_be_lost_is_refused_before_step_1(own_trainer, tmp_path, fault):
    refusal = own_trainer("Tiny", f"task.encoder.fault:{fault}", status=2).err
    assert re.search("Keras|neither trained nor saved", refusal)
    assert not list(tmp_path.glob("run/train/ckpt-*"))


def test_an_override_that_names_a_users_class_works_with_the_flag_that_it_advises(
    trainer, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "my_head.py").write_text(
        "from asrkit.tasks.asr import CtcHead\nclass Mine(CtcHead): pass"
    )
    flags = ["--model=demo.Conformer", "--mode=inspect_params"]
    flags += ["--model_params_override=task.heads:{'ctc': 'my_head.Mine'}"]

    assert "--import=my_head" in trainer(*flags, status=2).err
    assert "Write --import=my_head." in trainer(*flags, "--import=my_head.py", status=2).err
    assert "task.heads : {'ctc': 'my_head.Mine'}" in trainer(*flags, "--import=my_head").out
    assert "Did you mean my_head.Mine?" in trainer(flags[0], flags[2][:-3] + "'}", status=2).err


def test_a_model_loads_without_the_classes_that_only_trained_it(own_trainer, cli, tmp_path):
    own_trainer("Tiny", "train.update_rule:AdamW;train.schedule:Warmup", "--job=trainer")
    expected, file = asrkit.load(tmp_path / "run").recognize(EXAMPLE), "run/control/params.txt"
    text = (tmp_path / file).read_text().replace("train.data : Corpus", "train.data : gone.Calls")
    (tmp_path / file).write_text(text.replace(": AdamW", ": gone.Lion"))

    cli("export", f"--model={tmp_path / 'run'}", "--format=bundle", f"--out={tmp_path / 'bundle'}")

    assert asrkit.load(tmp_path / "bundle").recognize(EXAMPLE) == expected
    assert "--import=gone" in own_trainer("Tiny", status=2).err
    (tmp_path / file).write_text(text.replace("'CtcHead'", "'gone.Head'"))
    with pytest.raises(asrkit.UserError, match=r"task\.heads\.ctc names gone\.Head"):
        asrkit.load(tmp_path / "run")


def test_a_class_of_a_script_is_found_once_the_script_is_imported():
    p = registry.get_params("demo.Conformer").FromText("task.encoder:__main__.Projection")
    assert p.task.encoder.cls is own_recipes.Projection


def test_a_built_in_recipe_resumes_with_its_stored_values_and_a_users_edit_is_refused(
    trainer, own_trainer, tiny_corpus, tmp_path, monkeypatch
):
    def built_in(logdir, overrides, status=0):
        flags = [f"--data_dir={tiny_corpus}", f"--logdir={tmp_path / logdir}", "--job=trainer"]
        override = f"--model_params_override={overrides}"
        return trainer("--model=demo.Conformer", override, *flags, status=status)

    def improve(recipe):
        train = recipe.Train
        monkeypatch.setattr(recipe, "Train", lambda self: train(self).Set(weight_decay=0.9))

    small = f"{NO_BLOCKS};train.data:Corpus;train.summary_interval_steps:1;train.warmup_steps:1"
    built_in("run1", f"{small};train.max_steps:2")
    shutil.copytree(tmp_path / "run1", tmp_path / "run2")
    built_in("run1", f"{small};train.max_steps:4")
    own_trainer("Tiny", "", "--job=trainer")
    improve(demo.Conformer)
    improve(own_recipes.Tiny)

    assert "+ train.weight_decay : 0.9" in built_in("run2", "train.weight_decay:0.9", 2).err
    built_in("run2", "train.max_steps:4")
    unchanged, improved = ([x["loss"] for x in metrics(tmp_path / n)] for n in ("run1", "run2"))
    assert improved == unchanged
    assert "+ train.weight_decay : 0.9" in own_trainer("Tiny", status=2).err


def test_a_task_with_no_transcripts_is_judged_by_its_loss_and_sees_the_step(
    own_trainer, cli, tiny_corpus, tmp_path
):
    (audio := tmp_path / "audio").mkdir()
    for file in tiny_corpus.rglob("*.flac"):
        shutil.copy(file, audio)

    result = own_trainer("Unlabelled", "train.save_interval_steps:2", f"--data_dir={audio}")

    run = asrkit.Run(tmp_path / "run")
    assert [line["step_seen"] for line in run.metrics()] == [1, 2, 3, 4]
    assert run.scores()[4]["loss"] < run.scores()[2]["loss"]
    assert (tmp_path / "run/control/best.txt").read_text().startswith("step: 4\nloss: ")
    assert "Dev at step 4: loss" in result.out
    assert "no decoder" in own_trainer("Unlabelled", "", "--job=decoder_once_dev", status=2).err
    other = f"--logdir={tmp_path / 'other'}"
    assert (
        "needs input.tokenizer" in own_trainer("Tiny", "input.tokenizer:None", other, status=2).err
    )
    assert "writes none" in cli("transcribe", f"--model={run.logdir}", EXAMPLE, status=2).err


def test_a_dev_set_that_lacks_a_column_is_refused_before_step_1(own_trainer, tiny_corpus, tmp_path):
    rows = [f"{file},A CAT,1\n" for file in tiny_corpus.rglob("*.flac")]
    (tmp_path / "rows.csv").write_text("audio,text,weight\n" + "".join(rows))
    overrides = f"input.columns:{{'weight':'NumberColumn'}};dev:Corpus;dev.path:{tiny_corpus}"
    result = own_trainer("Tiny", overrides, f"--data_dir={tmp_path / 'rows.csv'}", status=2)
    assert "has no column 'weight'" in result.err
    assert not list(tmp_path.glob("run/train/ckpt-*"))


@pytest.mark.parametrize(
    "flags",
    [
        ["--logtostderr"],
        ["--logtostderr=true", "--noalsologtostderr", "--stderrthreshold=info"],
        ["--alsologtostderr", "-v", "1", "--verbosity=info", "--v=0"],
    ],
)
def test_absls_usual_flags_are_accepted(trainer, cli, flags):
    assert "train.seed" in trainer(*flags, "--model=demo.Conformer", "--mode=inspect_params").out
    assert cli(*flags, "models").out == cli("models", *flags).out != ""


def test_absls_verbosity_and_log_dir_take_effect(own_trainer, tmp_path):
    assert not own_trainer("Tiny", "", "--verbosity=warning", "--job=trainer").err
    own_trainer("Tiny", "", f"--log_dir={tmp_path}", "--job=trainer")
    assert "Step 4 is saved already" in (tmp_path / "asrkit.log").read_text()


def test_a_stored_model_with_a_keras_layer_loads_with_a_warning(own_trainer, cli, tmp_path):
    own_trainer("Tiny", "", "--job=trainer")
    file = tmp_path / "run/control/params.txt"
    file.write_text(file.read_text().replace("fault : ''", "fault : 'keras'"))
    result = cli("transcribe", f"--model={tmp_path / 'run'}", str(EXAMPLE))
    assert "encoder.dense is a Keras Dense, whose weights were never trained" in result.err


class Wrong:
    def without_seed(self, x):
        return x

    def narrower(self, x, seed):
        return x._replace(values=x.values[:, :, :3])


@pytest.mark.parametrize(
    ("cls", "members", "message"),
    [
        (own_recipes.Projection, {"__call__": Wrong.without_seed}, "takes 2 positional arguments"),
        (own_recipes.Projection, {"__init__": lambda *_: None}, "no attribute 'output_dim'"),
        (own_recipes.Projection, {"__call__": Wrong.narrower}, "Set self.output_dim"),
        (own_recipes.Projection, {"__call__": lambda _, x, seed: x[0]}, "must return a Padded"),
        (AsrTask, {"loss": lambda *_: {"loss": 1.0}}, "a dict of names and Metric"),
        (AsrTask, {"decode": lambda _, x: x.values}, "decode must return a Padded"),
        (SpeechInput, {"transform": lambda _, x: x.values}, "transform must return a Padded"),
        (LogMel, {"_compute": lambda _, x: x}, "Faulty._compute: override compute_features"),
    ],
)
def test_a_broken_contract_is_named_without_a_traceback(own_trainer, cls, members, message):
    type("Faulty", (cls,), {"__module__": __name__, **members})
    key = {AsrTask: "task", SpeechInput: "input", LogMel: "input.frontend"}.get(cls, "task.encoder")
    overrides = f"{key}:{__name__}.Faulty" + ";task.encoder:__main__.Projection" * (cls is AsrTask)
    assert message in own_trainer("Tiny", overrides, status=2).err


def test_a_subclass_may_have_its_own_use_for_a_name_that_its_base_has():
    class Counting(Conformer):
        def __init__(self, p, input_dim):
            super().__init__(p, input_dim)
            self.stage_count = 3

    class Mel(LogMel):
        sample_rate = property(lambda self: self.p.sample_rate)

    assert Counting.Params(num_blocks=0).Instantiate(8).stage_count == 3
    assert Mel.Params(sample_rate=8000).Instantiate().sample_rate == 8000
