"""What the public lists of 100 hotwords are worth to Parakeet and Whisper, with their defaults.

$ASRKIT_STRIDE=N takes every Nth utterance, for a quick look.
"""

import os

import numpy as np
import pytest

import asrkit
from asrkit._pretrained.find import find_source
from support import biasing, speech
from support.long_runs import keep_test_ten, write_down


def remembering(encode, memory):
    """Returns an encoder that keeps its outputs in `memory`, so that a second pass costs less."""

    def remembered(features):
        if (key := np.asarray(features.values).tobytes()) not in memory:
            memory[key] = encode(features)
        return memory[key]

    return remembered


def searching_by_turns(name, memory):
    """Returns a recognizer, and a function that gives it hotwords as loading it again would."""
    recognizer, p = asrkit.load(name), find_source(name).params().task.search
    transcriber = recognizer._decoder.transcriber
    if whisper := getattr(transcriber, "_decoder", None):
        whisper.network._encode = remembering(whisper.network._encode, memory)
        return recognizer, lambda path: whisper.set_search(p.Copy().Set(hotwords=path))
    encode = remembering(transcriber.network.graph(False), memory)
    transcriber.network.graph = lambda _: encode

    def set_hotwords(path):
        search = p.Copy().Set(hotwords=path).Instantiate(transcriber._vocabulary, False)
        transcriber._search, transcriber.is_greedy = search, not path

    return recognizer, set_hotwords


@pytest.mark.parametrize("name", ["nvidia/parakeet-tdt-0.6b-v3", "openai/whisper-base"])
def test_hotwords_cut_the_errors_on_rare_words_by_a_third(name, tmp_path):
    lists = biasing.read_lists(speech.corpus_folder("hotwords") / "test-clean.biasing_100.tsv")
    clips = list(speech.librispeech("test-ten"))
    memory, plain, biased = {}, {}, {}
    recognizer, set_hotwords = searching_by_turns(name, memory)
    for clip in clips[:: int(os.environ.get("ASRKIT_STRIDE", 1))]:
        (tmp_path / "hotwords.txt").write_text("\n".join(lists[clip.stem].hotwords))
        for texts, path in ((plain, None), (biased, str(tmp_path / "hotwords.txt"))):
            set_hotwords(path)
            texts[clip.stem] = recognizer.transcribe(clip)
        memory.clear()
    write_down(f"{name}.hotwords", {"without": plain, "with": biased})
    if len(plain) == len(clips):
        keep_test_ten(name, plain.values())

    rates = {}
    for rules, normalizer in biasing.NORMALIZERS.items():
        rates[rules] = [biasing.error_rates(lists, x, normalizer) for x in (plain, biased)]
        changes = (f"{k} {v:.2f} -> {rates[rules][1][k]:.2f}" for k, v in rates[rules][0].items())
        print(f"\n{name}, {len(plain)} utterances, {rules}: {', '.join(changes)}")
    for before, after in rates.values():
        assert after["B-WER"] <= before["B-WER"] * 2 / 3
        assert after["U-WER"] <= before["U-WER"] + 0.1
