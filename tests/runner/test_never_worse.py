"""Step 0, the choice of a checkpoint against it, and the guard."""

import json

import numpy as np
import pytest

import asrkit
from asrkit import registry
from asrkit._store.results import before_and_after
from asrkit.core import TrainParams
from asrkit.runner.config._scoring import scoring_of
from asrkit.runner.score._choice import Objection, choose
from asrkit.runner.score._languages import _language_to_decode
from asrkit.runner.score._measures import guard_job
from asrkit.runner.score._scorers import Scorer
from asrkit.runner.score._verdict import Verdict
from support.own_recipes import Tiny
from support.scored_runs import REFERENCES, ScoredRun, spoiled
from support.tones import SETTINGS, write_tones


def test_a_gain_within_chance_does_not_displace_the_start(tmp_path):
    run = ScoredRun(tmp_path).add(0, spoiled(range(30))).add(10, spoiled(range(8, 35)))
    assert choose(run.p, run.logdir) == (0, {10: Objection.CHANCE})
    before, reason, path, end = Verdict(run.p, run.logdir).lines()
    assert before == "Dev WER: 10.00% before and after."
    assert reason.startswith("Step 10 had Dev WER 9.00%, but that gain could be chance (p = 0.")
    assert "ckpt-00000010" in path
    assert "found nothing better" in end

    run.add(20, spoiled(range(10))).add(30, spoiled(range(10))).add(40, spoiled(range(50)))
    assert choose(run.p, run.logdir) == (30, {})
    assert Verdict(run.p, run.logdir).lines() == [
        "Dev WER: 10.00% before, 3.33% after. The gain is beyond chance (p < 0.001 over 60 "
        "utterances).",
        "The model that loads is that of step 30.",
    ]


def test_with_shuffled_labels_a_model_that_learns_to_say_less_is_no_better(tmp_path):
    wordy = [f"{text} and more" for text in REFERENCES[7:] + REFERENCES[:7]]
    run = ScoredRun(tmp_path).add(0, wordy).add(10, ["the"] * 60)
    assert choose(run.p, run.logdir) == (0, {10: Objection.DEAF})
    assert "labels belong to the audio" in Verdict(run.p, run.logdir).lines()[1]


def test_a_checkpoint_waits_for_the_guard_and_is_kept_until_then(tmp_path):
    run = ScoredRun(tmp_path, "train.guard_corpus:elsewhere").add(0, spoiled(range(60)))
    run.add(0, REFERENCES, "guard").add(10, spoiled(range(20))).add(20, spoiled(range(5)))
    assert (choice := choose(run.p, run.logdir)).step == 0
    assert choice.steps_to_keep() == {0, 10, 20}
    run.add(20, spoiled(range(4)), "guard").add(10, spoiled(range(3)), "guard")  # Just 1 point.
    assert choose(run.p, run.logdir) == (10, {20: Objection.VETOED})
    lines = Verdict(run.p, run.logdir).lines()
    assert "Guard WER: 0.00% before, 1.00% after. That is within the margin of 1 point." in lines
    assert any(line.startswith("The guard vetoed step 20 (1.33%)") for line in lines)


def test_a_measure_of_the_tasks_own_is_compared_without_a_test(tmp_path):
    run = ScoredRun(tmp_path).add(0, spoiled(range(30))).add(10, spoiled(range(29)))
    run.logdir.dev_decoder.file(10).write_text("wer: 0.07\n")  # Not what the texts give.
    assert choose(run.p, run.logdir) == (10, {})
    assert Verdict(run.p, run.logdir).lines()[0].endswith("has no test for chance.")


def test_ids_that_recur_or_have_spaces_do_not_disable_the_test(tmp_path):
    run, ids = ScoredRun(tmp_path), ["a clip"] * 60
    run.add(0, spoiled(range(30)), ids=ids).add(10, spoiled(range(29)), ids=ids)
    assert choose(run.p, run.logdir) == (0, {10: Objection.CHANCE})


def test_the_guard_is_not_held_to_a_language_that_the_task_names():
    p = registry.get_params("demo.Conformer").FromText("train.guard_corpus:a;input.language:fa")
    assert _language_to_decode(p, guard_job(p)) is None
    p.task.heads["ctc"].Define("language", "fa", "As a WhisperHead has.")
    assert _language_to_decode(p, guard_job(p)) == "mul"
    assert _language_to_decode(p.FromText("train.guard_language:English"), guard_job(p)) == "en"


def test_a_users_own_key_of_the_same_name_turns_nothing_on():
    p = registry.get_params("demo.Conformer")
    p.train = TrainParams().Define("score_start", 5000, "A step, for the user's own code.")
    assert not scoring_of(p).score_start


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    """A run that is killed between Dev and the guard of step 0, with all that it decoded."""
    top, passes, score = tmp_path_factory.mktemp("tones"), [], Scorer.score
    write_tones(top / "data", "train", 24, 0)
    write_tones(top / "data", "dev", 20, 1, lambda text: f"{text.capitalize()}!")
    write_tones(top / "data", "test", 12, 2, str.upper)
    write_tones(top / "guard", "list", 30, 3)

    def counted(self, model, step):
        passes.append((self._scores.folder.name.removeprefix("decoder_"), step))
        if len(passes) == 2:
            raise asrkit.RunError("killed")
        return score(self, model, step)

    def train():
        overrides = f"{SETTINGS};train.guard_corpus:{top}/guard;train.score_seconds:6"
        return asrkit.train(Tiny, data_dir=top / "data", logdir=top / "run", overrides=overrides)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Scorer, "score", counted)
        with pytest.raises(asrkit.RunError):
            train()
        return train(), passes, top


def test_each_set_is_decoded_once_where_it_is_needed(first_run):
    run, passes, top = first_run
    del passes[1]  # It was killed.
    assert len(set(passes)) == len(passes)
    assert passes[:4] == [("dev", 0), ("guard", 0), ("dev", 20), ("guard", 20)]
    assert passes[-2:] == [("test", 0), ("test", run.best_step)]
    assert not (top / "run/eval_dev").exists()
    assert 15 < run.scores("guard")[0]["total_samples"] < 30
    dev, test, guard = before_and_after(top / "run")
    assert dev.after < 0.1 < 0.9 < dev.before
    assert (dev.paired.unit, dev.paired.is_beyond_chance) == ("speakers", True)
    assert (test.corpus, guard.corpus, test.is_gain) == ("data", "guard (list)", True)


def test_the_scores_are_those_of_asrkit_score(first_run, cli):
    run, _, top = first_run
    files = [top / "run/decoder_dev" / name for name in ("refs.txt", "hyps-00000000.txt")]
    assert "!" in files[0].read_text()
    figures = json.loads(cli("score", *files, "--normalize", "--json").out)
    assert (figures["wer"], figures["cer"]) == tuple(run.scores()[0][x] for x in ("wer", "cer"))


def without_fa(text):
    """Leaves that word out of nearly all labels. The few others keep it among the tokens."""
    return text if text.startswith("fa do") else text.replace("fa", "")


def test_jobs_apart_veto_a_model_that_forgets_and_leave_the_start(first_run, trainer, tmp_path):
    first, _, top = first_run
    for seed, split in enumerate(("train", "dev", "test")):
        write_tones(tmp_path, split, 24, seed, without_fa)
    flags = ["--model=support.own_recipes.Tiny", f"--data_dir={tmp_path}"]
    flags += [f"--logdir={top / 'second'}", f"--model_params_override={SETTINGS}"]
    flags += [f"--model_params_override=train.init_from:{first.logdir};train.keep_tokens:True"]

    def run(guard, job, status=0):
        guarded = f"--model_params_override=train.guard_corpus:{guard};train.guard_language:tr"
        return trainer(*flags, guarded, f"--job={job}", status=status)

    assert "is the run's Test set" in run(tmp_path / "test.jsonl", "trainer,decoder_dev", 2).err
    assert "train.guard_corpus: " in run(tmp_path / "absent", "trainer,decoder_dev", 2).err
    run(top / "guard", "trainer")  # It keeps only the first and the last checkpoint.
    run(top / "guard", "decoder_dev")
    out = run(top / "guard", "controller").out

    assert "The guard vetoed step 40" in out
    assert "found nothing better" in out
    second = asrkit.Run(top / "second")
    assert second.best_step == 0
    ours, theirs = (x._logdir.checkpoints.final_weights(x.best_step) for x in (second, first))
    np.testing.assert_equal(ours, theirs)
