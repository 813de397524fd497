import json

import pytest

from support.corpora import ROOT
from support.scored_runs import REFERENCES, ScoredRun, spoiled

RELEASED = ROOT / "tests/released/v1/logdir"


def test_runs_on_one_set_are_tested_and_others_are_called_incomparable(tmp_path, cli):
    ScoredRun(tmp_path / "a").add(10, spoiled(range(30)))
    ScoredRun(tmp_path / "b", "train.seed:2").add(0, spoiled(range(60))).add(20, spoiled(range(6)))
    ScoredRun(tmp_path / "c").add(10, spoiled(range(3, 32)))
    ScoredRun(tmp_path / "d").add(10, REFERENCES, digest="other")
    ScoredRun(tmp_path / "e")
    runs = [tmp_path / name for name in "abcde"]

    lines = [" ".join(line.split()) for line in cli("compare", *runs).out.splitlines()]
    found = json.loads(cli("compare", *runs, "--json").out)

    assert {"Dev WER 10.00% 2.00% 9.67% 0.00% -", "at step 0 - 20.00% - - -"} < set(lines)
    better, chance, other = (line for line in lines if line.startswith("Dev: "))
    assert better.endswith("[2] is better, beyond chance (p < 0.001 over 60 utterances).")
    assert "That could be chance" in chance
    assert other.startswith("Dev: [4] cannot be compared with [1]")
    assert found["params"] == {"train.seed": ["1", "2", "1", "1", "1"]}
    assert found["comparisons"][0]["difference"] == pytest.approx(-0.08)
    assert [x.get("beyond_chance") for x in found["comparisons"]] == [True, False, None]


def test_runs_with_other_rules_are_scored_again_alike(tmp_path, cli):
    shouted = [text.upper() for text in spoiled(range(30))]
    ScoredRun(tmp_path / "a").add(10, shouted)
    ScoredRun(tmp_path / "b").add(10, shouted, is_normalized=True, measure="cer")
    out = cli("compare", tmp_path / "a", tmp_path / "b").out
    assert "[2] has WER 10.00%, the same as [1], both scored again without case" in out


def test_a_released_run_is_read_and_a_folder_that_is_no_run_is_refused(tmp_path, cli):
    found = json.loads(cli("compare", RELEASED, RELEASED, "--json").out)
    assert (found["runs"][0]["step"], found["runs"][0]["scores"]["dev"]["measure"]) == (400, "wer")
    assert found["comparisons"][0]["p_value"] == 1
    assert "there is no run in" in cli("compare", RELEASED, tmp_path, status=2).err
