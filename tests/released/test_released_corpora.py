"""Each release's runs know their corpus: from a record, or in the first from what else is there."""

import shutil
from pathlib import Path

import pytest
from released_runs import RELEASES_WITH_RUNS, stored

from asrkit.corpus import _hold_out, _roster
from asrkit.runner.config._corpus_record import CorpusRecord
from support.corpora import open_corpus, some_utterances, write_subset

HERE = Path(__file__).parent


@pytest.mark.parametrize("release", RELEASES_WITH_RUNS, ids=lambda release: release.name)
def test_a_run_refuses_another_corpus(trainer, release, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(release)
    logdir = shutil.copytree(release / "own_task", tmp_path / "own_task")
    other = write_subset(tmp_path / "other/train-a", some_utterances([1, 2]))
    flags = [*stored(release, "runs")["own_task"]["arguments"], f"--logdir={logdir}"]
    before = sorted(logdir.rglob("*"))
    assert "--allow_new_corpus" in trainer(*flags, f"--data_dir={other}", status=2).err
    assert sorted(logdir.rglob("*")) == before


def test_a_record_of_version_1_finds_its_audio_and_its_dev_set_after_an_edit():
    """`utterances-1.index` is of v1's whole pack, with a fifth of the utterances held out."""
    record, corpus = CorpusRecord.load(HERE / "utterances-1.index"), open_corpus(HERE / "v1/pack")
    assert record.digest == corpus.digest()
    assert record.dev_rows.tolist() == _hold_out.rows_to_hold_out(corpus, 0.2, False).tolist()
    edited = corpus.with_texts(f"{text} two" for text in corpus.texts)
    marks = _roster.marks_of(edited)
    assert _roster.find(record.dev, marks).tolist() == record.dev_rows.tolist()
    assert record.sample.share_in(edited, marks, _roster.find(record.sample.roster, marks)) == 1
