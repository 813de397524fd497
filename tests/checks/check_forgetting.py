"""Three ways to keep whisper-tiny's English while it learns Persian, measured on Dev sets.

`make check-forgetting` runs it, and prints the table of docs/fine-tuning.md.
"""

import json
import shutil
from pathlib import Path

import jiwer

from asrkit._text.english import whisper_normalize
from asrkit._text.normalization import normalize
from support import speech
from support.corpora import finish, start
from support.long_runs import transcribed

BASE, STEPS = "openai/whisper-tiny", 60
KEYS = f"train.init_from:{BASE};train.lora.merged_share:1;train.warmup_steps:5" + "".join(
    f";train.{each}_steps:{STEPS}" for each in ("max", "cosine", "save_interval")
)


def persian(split):
    root = speech.corpus_folder("persian")
    rows = (line.split("\t") for line in (root / f"{split}.tsv").read_text("utf-8").splitlines())
    return {root / "clips" / row[1]: row[2] for row in list(rows)[1:]}


def train(logdir, recipe, **texts_by_language):
    """Trains a run, or finishes one that is kept."""
    rows = (
        json.dumps({"audio_filepath": str(file), "text": text, "language": language})
        for language, texts in texts_by_language.items()
        for file, text in texts.items()
    )
    (manifest := logdir.with_suffix(".jsonl")).write_text("\n".join(rows))
    flags = [f"--model={recipe}", f"--data_dir={manifest}", f"--logdir={logdir}"]
    flags += ["--job=trainer", f"--model_params_override={KEYS};dev:Corpus;dev.split:train"]
    finish(start("trainer", *flags, cwd=Path(__file__).parent), timeout=7200)


def checkpoint(logdir, share, scratch):
    """Returns the last checkpoint, in a copy of the run that merges this share of the changes."""
    copy = shutil.copytree(logdir, scratch / f"{logdir.name}{share}")
    params, pin = next(copy.rglob("params.txt")), copy / "train/base.json"
    params.write_text(params.read_text().replace("penalty.PenalizedTask", "WhisperTask"))
    content = json.loads(pin.read_text())
    pin.write_text(json.dumps(content | {"lora_scale": share * content["lora_scale"]}))
    return copy / f"train/ckpt-{STEPS:08d}"


def error_rate(measure, model, language, texts, normalized):
    found, _ = transcribed(model, f"--language={language}", *texts)
    return measure(list(map(normalized, texts.values())), list(map(normalized, found)))


def test_averaging_keeps_english_for_less_than_the_others_cost(tmp_path):
    top, english = speech.kept_folder("forgetting", tmp_path), speech.librispeech("dev-ten")
    speakers = sorted({file.parts[-3] for file in english})
    replayed, scored = (
        dict([each for each in english.items() if each[0].parts[-3] in half][::step])
        for half, step in ((speakers[::2], 3), (speakers[1::2], 2))
    )
    train(top / "plain", "custom.Whisper", fa=persian("train"))
    train(top / "penalty", "penalty.Whisper", fa=persian("train"))
    train(top / "replay", "custom.Whisper", fa=persian("train"), en=replayed)
    rates, runs = {}, [("plain", share) for share in (0.0, 1.0, 0.9, 0.7)]
    for name, share in [*runs, ("penalty", 1.0), ("replay", 1.0)]:
        model = checkpoint(top / name, share, tmp_path)
        cer = error_rate(jiwer.cer, model, "fa", persian("dev"), lambda x: normalize(x, "fa"))
        wer = error_rate(jiwer.wer, model, "en", scored, whisper_normalize)
        rates[name, share] = cer, wer
        print(f"{name} at {share}: CER {cer:.2%}, WER {wer:.2%}")
    assert rates["plain", 0.9][1] < rates["plain", 1.0][1]
    assert rates["plain", 0.9][0] < rates["penalty", 1.0][0]
