"""What the searches are worth on real speech. `make check-decoding` runs these."""

import json
import subprocess
import sys

import jiwer
import numpy as np
import pytest
import soundfile

import asrkit
from asrkit.corpus._synthetic import WORDS
from support import formats, spoken
from support.corpora import ROOT, finish, start
from support.trained import train

STREAM_AND_WATCH = """
import os, sys, asrkit, soundfile

stream = asrkit.load(sys.argv[1], beam_size=8).stream()
samples, rate = soundfile.read(sys.argv[2], dtype="float32")
for ten_minutes in range(6):
    for _ in range(600 * rate // len(samples) + 1):
        for at in range(0, len(samples), 4000):
            stream.accept(samples[at : at + 4000])
    print(int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE") // 10**6)
print(len(stream.finish().words))
"""


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return tmp_path_factory.mktemp("runs")


@pytest.fixture(scope="module")
def an4(real_data):
    return real_data("an4")


def decode(logdir, said, *flags):
    """The WER, and the lines."""
    flags = [f"--model={logdir}", "--format=jsonl", *flags, *(each.path for each in said)]
    lines = list(map(json.loads, finish(start("asrkit", "transcribe", *flags))[0].splitlines()))
    return jiwer.wer([each.text for each in said], [line["text"] for line in lines]), lines


def test_an_lm_helps_a_model_that_spells(an4, runs, tmp_path):
    flags = [f"--data_dir={an4}", "--model_params_override=input.tokenizer:Characters"]
    logdir, test = train("an4.Conformer", runs / "an4.characters", *flags), formats.an4(an4, "test")
    text = formats.write_lines(tmp_path / "text", (e.text for e in formats.an4(an4, "train")))
    finish(start("asrkit", "lm", text, f"--out={tmp_path}/lm.arpa"))

    searches = [[], ["--beam_size=8"], [f"--lm={tmp_path}/lm.arpa"]]
    greedy, beam, fused = (decode(logdir, test, *each)[0] for each in searches)

    print(f"greedy {greedy:.2%}, beam {beam:.2%}, with the LM {fused:.2%}")
    assert fused < min(greedy, beam) - 0.005


def names_in(said):
    """These prompts ask for the speaker's surname, first name, street and city, spelled out."""
    return {each.text for each in said if each.path.stem[:4] in ("cen1", "cen2", "cen4", "cen5")}


@pytest.mark.parametrize("model", ["an4.Conformer", "an4.ConformerTransducer"])
def test_hotwords_help_or_do_no_harm_and_confidence_tells_right_from_wrong(an4, runs, model):
    logdir, test = train(model, runs / model, f"--data_dir={an4}"), formats.an4(an4, "test")
    everything = " | ".join(f" {each.text} " for each in test)
    unspoken = [n for n in names_in(formats.an4(an4, "train")) if f" {n} " not in everything]
    lists = {"spoken": names_in(test), "unspoken": unspoken}

    plain, lines = decode(logdir, test, "--beam_size=8")
    helped, misled = (
        decode(logdir, test, f"--hotwords={formats.write_lines(runs / name, phrases)}")[0]
        for name, phrases in lists.items()
    )

    auc = spoken.confidence_auc([each.text for each in test], lines)
    print(f"beam {plain:.2%}, AUC {auc:.3f}, {len(lists['spoken'])} spoken names {helped:.2%}")
    print(f"{len(unspoken)} unspoken names {misled:.2%}")
    assert helped < plain
    assert misled < plain + 0.005
    assert auc > 0.8


def digit_strings(recordings, takes, count, seed):
    """FSDD's clips are trimmed to the word."""
    random = np.random.default_rng(seed)
    files = sorted(f for f in recordings.iterdir() if int(f.stem.split("_")[2]) in takes)
    for _ in range(count):
        chosen = random.choice(files, random.integers(1, 6))
        samples, spans = spoken.joined([soundfile.read(each)[0] for each in chosen], 8000, random)
        yield samples, " ".join(WORDS[int(each.name[0])] for each in chosen), spans


@pytest.mark.parametrize("tokenizer", ["Words", "Characters"])
def test_words_lie_where_they_were_spoken(real_data, runs, tmp_path, tokenizer):
    recordings = real_data("fsdd") / "recordings"
    for number, (samples, text, _) in enumerate(digit_strings(recordings, range(5, 50), 1500, 0)):
        soundfile.write(tmp_path / f"{number}.flac", samples.clip(-1, 1), 8000)
        (tmp_path / f"{number}.txt").write_text(text)
    settings = (
        f"train.data:Corpus;train.hold_out:utterances;dev:None;test:None;input.tokenizer:{tokenizer};"
        "input.frontend.sample_rate:8000"
    )
    flags = [f"--data_dir={tmp_path}", f"--model_params_override={settings}"]
    recognizer = asrkit.load(train("demo.Conformer", runs / f"fsdd.{tokenizer}", *flags))

    heard, known = [], []
    for samples, text, spans in digit_strings(recordings, range(5), 300, 1):
        heard += spoken.midpoints_inside(recognizer.recognize(samples), text, spans)
        known += spoken.midpoints_inside(recognizer.align(samples, text), text, spans)

    print(f"inside: {np.mean(heard):.1%} of {len(heard)} heard words")
    print(f"inside: {np.mean(known):.1%} of {len(known)} aligned words")
    assert len(heard) > 0.9 * len(known)
    assert min(np.mean(heard), np.mean(known)) >= 0.95


def test_memory_is_flat_over_an_hour_of_streaming(runs):
    logdir = train("demo.ConformerStreaming", runs / "demo.ConformerStreaming")
    command = [sys.executable, "-c", STREAM_AND_WATCH, logdir, ROOT / "examples/digits.flac"]
    *resident, words = map(int, subprocess.check_output(command).split())
    print(f"MB every ten minutes: {resident}; {words} words")
    assert words > 7000
    assert max(resident) < 1.02 * resident[0]
