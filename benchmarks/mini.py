"""asrkit's side of `mini_search`: librispeech.Mini's default search, with a 4-gram."""

import json
from pathlib import Path
from typing import Any

import numpy as np

import asrkit
from benchmarks import work
from benchmarks.work import Measured


def mini_search() -> Measured:
    """Also leaves the model's outputs and tokens for the peers, and the time that they may take."""
    decoder: Any = asrkit.load(str(work.MINI_RUN), lm=str(work.MINI_LM))._decoder
    transcriber, files = decoder.transcriber, work.dev_ten_sample()
    features = (decoder.features_of([work.samples(file)], work.RATE) for file in files)
    outputs = [transcriber.model_outputs(each)[0] for each in features]
    searcher = transcriber._frame_searcher(required=True)
    seconds, heard = work.timed(lambda: [transcriber._heard(x, searcher) for x in outputs], 3)

    tokens = transcriber._vocabulary.spellings()
    # With a language model, asrkit too reads only the CRF's half of each frame.
    np.savez("outputs.npz", *(each.frames[:, len(tokens) :] for each in outputs))
    shared = {"tokens": tokens, "words": _words(work.MINI_LM), "seconds": np.median(seconds)}
    Path("search.json").write_text(json.dumps(shared))
    return Measured(seconds, {"wer": work.word_error_rate(files, heard)}, work.duration(files))


def _words(arpa: Path) -> list[str]:
    with arpa.open() as lines:
        next(line for line in lines if line.startswith("\\1-grams:"))
        words = [line.split()[1] for line in iter(lines.__next__, "\n")]
    return [word for word in words if not word.startswith("<")]


if __name__ == "__main__":
    work.serve(globals())
