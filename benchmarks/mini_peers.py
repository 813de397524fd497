"""The peers' side of `mini_search`. Each is tuned on the very utterances that it is scored on."""

import functools
import itertools
import json
import time
from pathlib import Path

import numpy as np

from benchmarks import ctc_peers, work
from benchmarks.work import Measured

_FIRST_BEAM = 16


def mini_search_by_pyctcdecode() -> Measured:
    tokens = json.loads(Path("search.json").read_text())["tokens"]
    labels = ["", "⁇", *tokens[2:]]
    return _at_its_best(ctc_peers.pyctcdecode(labels, work.MINI_LM))


def mini_search_by_flashlight_text() -> Measured:
    shared = json.loads(Path("search.json").read_text())
    ids = {token: number for number, token in enumerate(shared["tokens"])}
    words = (word for word in shared["words"] if ids.keys() >= set(word))
    lexicon = {word: [ids[each] for each in f"{word} "] for word in words}
    search = ctc_peers.flashlight(lexicon, len(shared["tokens"]), ids[" "], work.MINI_LM)
    return _at_its_best(search)


def _at_its_best(decoder: ctc_peers.Decoder) -> Measured:
    """Tunes the weight and the bonus, and doubles the beam until it takes longer than asrkit."""
    outputs, files = list(np.load("outputs.npz").values()), work.dev_ten_sample()

    @functools.cache
    def search(weight: float, bonus: float, beam: int) -> tuple[float, float]:
        start = time.perf_counter()
        heard = list(map(decoder(weight, bonus, beam), outputs))
        seconds = time.perf_counter() - start
        return work.word_error_rate(files, heard), seconds

    def tuned(best: tuple[float, float], beam: int) -> tuple[float, float]:
        moves = itertools.product((0, -0.15, 0.15), (0, -1, 1))
        near = [(round(best[0] + a, 2), best[1] + b) for a, b in moves if best[0] + a > 0]
        better = min(near, key=lambda pair: search(*pair, beam)[0])
        return best if better == best else tuned(better, beam)

    allowed, beam = json.loads(Path("search.json").read_text())["seconds"], _FIRST_BEAM
    best = tuned((1.05, 1), beam)
    while search(*best, beam)[1] < allowed:
        beam *= 2
    wer, seconds = search(*tuned(best, beam), beam)
    return Measured([seconds], {"wer": wer, "beam": beam}, work.duration(files))


if __name__ == "__main__":
    work.serve(globals())
