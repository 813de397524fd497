"""Runs on Mini LibriSpeech, and their scores. With $ASRKIT_RUNS, each is made only once."""

import functools
import tempfile
import time

import jiwer
import soundfile

from support import speech
from support.corpora import finish, start
from support.long_runs import timed_run, transcribed


@functools.cache
def folder():
    return speech.kept_folder("from-scratch", tempfile.mkdtemp())


def four_gram(real_data, prune="0"):
    file = folder() / ("4.arpa" if prune == "0" else f"4-{prune}.arpa")
    if not file.exists():
        flags = ["--order=4", f"--prune={prune}", f"--out={file}"]
        finish(start("asrkit", "lm", real_data("text/gutenberg.txt.gz"), *flags))
    return file


def trained(name, recipe, data, *overrides):
    """Returns a run's logdir."""
    flags = f"--data_dir={data}", f"--model_params_override={';'.join(overrides)}"
    logdir, minutes, gigabytes = timed_run(folder() / name, f"--model={recipe}", *flags)
    print(f"{name}: {minutes:.1f} minutes, {gigabytes:.1f} GB")
    return logdir


def minutes_of(logdir):
    return timed_run(logdir)[1]


def built_in(recipe):
    return trained(recipe, f"librispeech.{recipe}", speech.corpus_folder("LibriSpeech"))


def with_no_setting():
    return trained("custom", "custom.Conformer", speech.corpus_folder("LibriSpeech"))


@functools.cache
def wer(logdir, subset, *flags, any_case=False):
    texts, began = speech.librispeech(subset), time.monotonic()
    heard, _ = transcribed(logdir, *flags, *texts)
    speed = sum(soundfile.info(each).duration for each in texts) / (time.monotonic() - began)
    found = jiwer.wer(list(texts.values()), [x.upper() if any_case else x for x in heard])
    print(logdir.name, subset, *flags, f"WER {found:.2%}, at {speed:.0f} times real time")
    return found
