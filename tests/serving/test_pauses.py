"""Where live audio is divided: by a streaming model's tokens, or else by a voice detector."""

import numpy as np
import pytest
import soundfile

from asrkit._decoding.endpointing import Endpointer
from asrkit.tasks.asr import AsrTask, CtcHead
from support.corpora import ROOT, noise
from support.tiny_tasks import Extractor, Spelled, Unchanged, transcriber_of

SPEECH, RATE = soundfile.read(ROOT / "examples/digits.flac", dtype="float32")


def frames(*parts):
    """A letter is a frame of that token, and a number is so many seconds of blanks."""
    ids = []
    for each in parts:
        is_text = isinstance(each, str)
        ids += map("..ab ".index, each) if is_text else [0] * round(each / Extractor.frame_seconds)
    return 9 * np.eye(5, dtype=np.float32)[ids]


@pytest.mark.parametrize("settings", ["", "search.beam_size:4"])
def test_a_second_with_no_token_ends_a_sentence_whatever_the_other_streams_do(settings):
    task = AsrTask.Params(encoder=Unchanged.Params(), heads={"h": CtcHead.Params()})
    task = task.FromText(settings).Instantiate(5, 5)
    task.heads["h"].output.kernel.assign(np.eye(5))
    transcriber = transcriber_of(task, Spelled(b"a", b"b", b" "), 5)
    inputs = [frames("ab", 0.8, " ba", 11, "a", 1.2, "b", 0.01), frames(3, "bab", 0.5)]
    streams, ended = [transcriber.open() for _ in inputs], [[], []]
    for pieces in zip(*(np.array_split(each, 7) for each in inputs), strict=True):
        for own, new in zip(ended, type(streams[0]).add_to_each(streams, pieces), strict=True):
            own += new

    assert [[each.text for each in own] for own in ended] == [["ab ba", "a"], []]
    assert [each.settled + each.pending for each in streams] == ["b", "bab"]
    last = streams[0].finish().words[0]
    assert last.end == pytest.approx(len(inputs[0]) * Extractor.frame_seconds, abs=0.05)


def stretches(audio, size, longest=30):
    endpointer, found = Endpointer(RATE, longest), []
    for at in range(0, len(audio), size):
        found += endpointer.add(audio[at : at + size], at + size >= len(audio))
    for start, end, samples in found:
        np.testing.assert_array_equal(samples, audio[round(start * RATE) : round(end * RATE)])
    return [each[:2] for each in found]


def test_each_stretch_of_speech_is_whole_and_silence_is_left_out():
    quiet, seconds = np.float32(noise(5, rate=RATE) / 1000), len(SPEECH) / RATE
    audio = np.concatenate([quiet, SPEECH, quiet, SPEECH])
    found = stretches(audio, 1234)
    assert found == stretches(audio, len(audio))
    for (start, end), first in zip(found, (5, 10 + seconds), strict=True):
        assert first - 1.5 < start < first
        assert first + seconds - 0.3 < end < first + seconds + 1.5
    assert stretches(np.zeros(5 * RATE, np.float32), 1234) == []


def test_speech_with_no_pause_is_cut_into_stretches_that_lose_nothing():
    starts, ends = np.transpose(stretches(SPEECH, 1234, longest=1))
    assert len(starts) > 1
    assert max(ends - starts) <= 1
    assert list(starts[1:]) == list(ends[:-1])
