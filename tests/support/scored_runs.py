"""Logdirs with transcripts and scores that are given, and no model."""

import dataclasses

from asrkit import registry
from asrkit._scoring.comparable import ScoringRules
from asrkit._scoring.rates import error_rates
from asrkit._store.about import About
from asrkit._store.logdir import Logdir
from asrkit._store.scores import Scores, record_digest, write_values

REFERENCES = [" ".join(f"w{row}{letter}" for letter in "abcde") for row in range(60)]


def spoiled(rows, words=1):
    """Returns the references, with this many wrong words in each of these rows."""
    return [
        " ".join(["x"] * words + text.split()[words:]) if row in rows else text
        for row, text in enumerate(REFERENCES)
    ]


class ScoredRun:
    def __init__(self, path, overrides="", recipe="demo.Conformer"):
        self.p = registry.get_params(recipe).FromText(overrides)
        self.logdir = Logdir(path)
        for folder in (self.logdir.train, self.logdir.control):
            folder.mkdir(parents=True)
        self.logdir.params_file.write_text(self.p.ToText())

    def add(self, step, hypotheses, dataset="dev", references=REFERENCES, digest="d", **about):
        self.logdir.checkpoints.files(step)[1].touch()
        scores = Scores(self.logdir.path / f"decoder_{dataset}")
        ids = about.get("ids") or [f"u{row}" for row in range(len(references))]
        record_digest(scores.folder / "corpus.txt", digest)
        known = About("corpus", len(ids), measure="wer", ids=ids, seconds=[1.0] * len(ids))
        known = dataclasses.replace(known, **about)
        known.save(scores.about_file)
        files = {scores.references_file: references, scores.hypotheses_file(step): hypotheses}
        for file, texts in files.items():
            file.write_text("".join(f"{id} {x}\n" for id, x in zip(ids, texts, strict=True)))
        rules = ScoringRules.of(known.is_normalized, known.language)
        write_values(scores.file(step), error_rates(*rules.apply_to_set(references, hypotheses)))
        return self
