"""Parakeet and Whisper on real speech, at full size. `make check-deployed` runs them."""

import itertools
import os
import subprocess

import jiwer
import numpy as np
import pytest
import soundfile
import tensorflow as tf
from whisper_normalizer.english import EnglishTextNormalizer

from asrkit._pretrained.find import find_source
from support import speech
from support.long_runs import clips_of_test_ten, joined, transcribed, write_down

TDT, CTC = "nvidia/parakeet-tdt-0.6b-v3", "nvidia/parakeet-ctc-0.6b"
TINY, BASE, SMALL, TURBO = (
    f"openai/whisper-{size}" for size in ("tiny", "base", "small", "large-v3-turbo")
)
PLAIN = "--guards=false", "--beam_size=1"

normalized = EnglishTextNormalizer()


def wer(references, hypotheses):
    return jiwer.wer(list(map(normalized, references)), list(map(normalized, hypotheses)))


def differences(theirs, ours, process=jiwer.process_words):
    """Returns the share of the words, as they are written, that differ."""
    for pair in (pair for pair in zip(theirs, ours, strict=True) if pair[0] != pair[1]):
        print("transformers: {:.300}\n      asrkit: {:.300}".format(*pair))
    found = process(theirs, ours)
    count = found.hits + found.substitutions + found.deletions
    differ = found.substitutions + found.deletions + found.insertions
    print(f"{differ} of {count} differ, in {len(ours)} files")
    return differ / count


@pytest.mark.parametrize("model", [TDT, CTC, TINY, BASE, SMALL, TURBO])
def test_the_words_are_those_of_transformers_at_any_batch_size(model, tmp_path):
    """A fifth of the files go one at a time, a fifth in huge batches, and the rest as usual."""
    texts, found = speech.english_clips(), {}
    files = list(texts)[:100:10] + list(texts)[101::10] if model == TURBO else list(texts)
    for flags in (["--batch_seconds=1"], ["--batch_seconds=600"], []):
        some = [file for file in files if file not in found]
        some = some[: len(files) // 5] if flags else some
        found.update(zip(some, transcribed(model, *PLAIN, *flags, *some)[0], strict=True))
    for name, suffix in (("test-ten", ".flac"), ("speechocean762", ".WAV")):
        pairs = [(texts[file], text) for file, text in found.items() if file.suffix == suffix]
        print(f"WER on {len(pairs)} clips of {name}: {wer(*zip(*pairs, strict=True)):.2%}")
    ours = [found[file] for file in files]
    assert differences(speech.by_transformers(model, files, tmp_path), ours) <= 0.001


def logits_of(name, clip, text):
    """Returns what `support/transformers_logits.py` does, in asrkit's order of the tokens."""
    source = find_source(name)
    model = source.model(source.params())
    features = model.audio_decoder.features_of([soundfile.read(clip, dtype="f4")[0]], speech.RATE)
    if "whisper" in name:
        decoder = model.audio_decoder.transcriber._decoder
        return decoder.read(*decoder.encode(features), model.vocabulary.encode(text), "en")[1:]
    frames, (head,) = model.task.encoder(features).values[0], model.task.heads.values()
    if name == CTC:
        return head.ctc_logits(frames)
    prediction, _ = head.predictor.step(tf.constant([0]), tf.zeros([1, head.predictor.state_size]))
    return head.output(tf.nn.relu(head.from_frames(frames) + prediction))


@pytest.mark.parametrize("model", [TDT, CTC, TINY, BASE, SMALL, TURBO])
def test_the_logits_are_those_of_transformers(model, tmp_path):
    clip, text = next(iter(speech.english_clips().items()))
    script, text = speech.ROOT / "tests/support/transformers_logits.py", text.capitalize()
    command = [os.environ["TORCH_PYTHON"], script, model, clip, text, tmp_path / "theirs.npy"]
    subprocess.run(command, check=True)
    ours = np.sort(logits_of(model, clip, text))[:, -1000:]
    theirs = np.sort(np.load(tmp_path / "theirs.npy"))[: len(ours), -1000:]
    print(f"off by at most {np.abs(ours - theirs).max():.1e}, at {len(ours)} places")
    np.testing.assert_allclose(ours, theirs, atol=0.01)


def test_the_persian_characters_are_those_of_transformers(tmp_path):
    files = speech.persian_clips(tmp_path)
    ours, _ = transcribed(BASE, *PLAIN, "--language=fa", *files)
    theirs = speech.by_transformers(BASE, files, tmp_path, language="fa")
    assert differences(theirs, ours, jiwer.process_characters) <= 0.01


@pytest.mark.parametrize(("model", "margin"), [(TDT, 0.005), (BASE, 0.01)])
def test_an_hour_in_one_file_is_transcribed_as_well_as_its_clips(model, margin, tmp_path):
    texts = speech.librispeech("test-ten")
    ends = list(itertools.accumulate(soundfile.info(file).duration for file in texts))
    some, count = (sum(end < seconds for end in ends) + 1 for seconds in (600, 3600))
    _, short_peak = transcribed(model, joined(list(texts)[:some], tmp_path / "short.mp3"))
    (whole,), peak = transcribed(model, joined(list(texts)[:count], tmp_path / "hour.mp3"))
    references = list(texts.values())[:count]
    clips = clips_of_test_ten(model)[:count]
    write_down(f"{model}.hour", whole)
    # Both are scored as one text, since the normaliser joins numbers across clips.
    together, apart = (wer([" ".join(references)], [each]) for each in (whole, " ".join(clips)))
    print(f"WER {together:.2%}, and {apart:.2%} for its {count} clips")
    print(f"{short_peak / 1e9:.2f} GB for ten minutes, and {peak / 1e9:.2f} GB for an hour")
    assert together <= apart + margin
    assert peak < 1.05 * short_peak


def test_the_guards_cost_little_on_speech():
    texts = speech.librispeech("test-ten")
    unguarded, _ = transcribed(BASE, "--guards=false", *texts)
    write_down(f"{BASE}.unguarded", unguarded)
    guarded, plain = (wer(texts.values(), each) for each in (clips_of_test_ten(BASE), unguarded))
    print(f"WER {guarded:.2%} with the guards, and {plain:.2%} without")
    assert guarded <= plain + 0.001


def share_with_words(texts):
    return sum(any(map(str.isalnum, text)) for text in texts) / len(texts)


def test_whisper_writes_nothing_over_noise(tmp_path):
    files = speech.noise_clips(tmp_path)
    ours, _ = transcribed(BASE, *files)
    print({file.name: text[:60] for file, text in zip(files, ours, strict=True) if text})
    print(f"words for {share_with_words(ours):.1%} of {len(files)} clips")
    # The first tokens tell whether there are words, and its loops would take an hour.
    theirs = speech.by_transformers(BASE, files[::5], tmp_path, max_new_tokens=10)
    print(f"of every fifth, transformers has words for {share_with_words(theirs):.1%}")
    assert len(ours) == 403
    assert not any(ours[400:])
    assert share_with_words(ours) <= 0.02
