"""`asrkit lm` at real sizes, beside KenLM's lmplz: `make check-language-models`."""

import collections
import gzip
import random
import shutil
import subprocess
import sys
import time

import pytest

from asrkit._searching.search import Search
from asrkit._tokens.vocabulary import TokenizerVocabulary
from asrkit.corpus._detect import open_corpus
from asrkit.inputs import Characters, TextNormalizer
from support.arpa_files import kenlm_model
from support.corpora import BIN
from support.long_runs import MEASURE
from support.speech import corpus_folder

ASRKIT = BIN / "asrkit"


def measured(name, *command):
    """Runs a command, and returns its seconds and its peak of memory in GB."""
    began = time.monotonic()
    out = subprocess.check_output([sys.executable, "-c", MEASURE, *command], text=True)
    seconds, peak = time.monotonic() - began, int(out.split()[-1]) / 1e9
    print(f"{name}: {seconds:.0f} s, {peak:.2f} GB", *out.splitlines()[:-1])
    return seconds, peak


def perplexity(arpa):
    model, texts = (
        kenlm_model(arpa),
        list(open_corpus(str(corpus_folder("LibriSpeech/dev-ten"))).texts),
    )
    return 10 ** -(sum(map(model.score, texts)) / sum(len(each.split()) + 1 for each in texts))


@pytest.fixture(scope="module")
def text(real_data, tmp_path_factory):
    file = tmp_path_factory.mktemp("text") / "text.txt"
    with gzip.open(real_data("text/gutenberg.txt.gz")) as packed, file.open("wb") as plain:
        shutil.copyfileobj(packed, plain)
    return file


@pytest.mark.parametrize("prune", ["0", "0 0 1 1"])
def test_a_4_gram_is_lmplzs_and_loads_at_once(text, tmp_path, monkeypatch, prune):
    if not (lmplz := shutil.which("lmplz")):
        pytest.skip("needs KenLM's lmplz on the PATH")
    ours, theirs = tmp_path / "ours.arpa", tmp_path / "theirs.arpa"
    flags = ["--order=4", f"--prune={prune}", f"--out={ours}"]
    seconds, peak = measured("asrkit", ASRKIT, "lm", text, *flags)
    flags = ["-o4", "-S2G", f"-T{tmp_path}", f"--text={text}", f"--arpa={theirs}"]
    their_seconds, _ = measured("lmplz", lmplz, *flags, "--prune", *prune.split())
    print(perplexities := [perplexity(ours), perplexity(theirs)])

    monkeypatch.setenv("ASRKIT_CACHE", str(tmp_path / "cache"))
    p = Characters.Params()
    tokenizer = p.Instantiate(Characters.fit_assets(p, ["abcdefghijklmnopqrstuvwxyz '"]))
    vocabulary, loads = TokenizerVocabulary(tokenizer, TextNormalizer.Params().Instantiate()), []
    for _ in range(4):
        began = time.monotonic()
        Search.Params(lm=str(ours)).Instantiate(vocabulary, False)
        loads.append(round(time.monotonic() - began, 2))
    print(f"loads: {loads} s;", [x.stat().st_size for x in (ours, *tmp_path.glob("cache/lm/*"))])
    print(f"{seconds / their_seconds:.2f} times lmplz's time")
    assert peak < 2
    assert perplexities[0] == pytest.approx(perplexities[1], rel=0.01)


def test_ten_times_the_text_needs_no_more_memory_if_it_is_pruned(text, tmp_path):
    """Each copy has other n-grams: its words are exchanged for ones that are about as common."""
    with text.open() as lines:
        counts = collections.Counter(word for line in lines for word in line.split())
    ranked, draw = [word for word, _ in counts.most_common()], random.Random(0)
    with (large := tmp_path / "large.txt").open("w") as file:
        for _ in range(10):
            places = sorted(range(30, len(ranked)), key=lambda n: n * draw.uniform(1, 2))
            swap = dict(zip(ranked, ranked[:30] + [ranked[n] for n in places], strict=True)).get
            with text.open() as lines:
                file.writelines(" ".join(map(swap, line.split())) + "\n" for line in lines)
    flags = ["--order=4", "--prune=0,1,1", f"--out={tmp_path / 'lm.arpa'}"]
    assert measured("asrkit", ASRKIT, "lm", large, *flags)[1] < 2
