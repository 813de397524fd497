"""Voice activity, the guard and the steady language, with recognisers whose faults are scripted."""

import itertools

import numpy as np
import pytest
import soundfile
import soxr

from asrkit._decoding import voice_activity, windowing
from asrkit._decoding.guards import Guard
from asrkit._decoding.sentence_seams import with_sentences_joined
from asrkit._decoding.steady_language import in_steady_language
from asrkit._decoding.voice_activity import VoiceActivity
from asrkit._decoding.windowing import Recording, Window
from asrkit._text.transcripts import Transcript, Word

RATE = 1000
MUSIC = 127  # The level of a sound that the detector takes for a voice.


@pytest.fixture(scope="module")
def sentence(real_data):
    return soundfile.read(min(real_data("LibriSpeech").rglob("*.flac")), 80_000, dtype="float32")[0]


@pytest.mark.parametrize(("rate", "gain"), [(16_000, 1), (8_000, 1), (44_100, 1), (16_000, 0.003)])
def test_the_detector_finds_speech_at_any_rate_and_level(sentence, rate, gain):
    voice = VoiceActivity(soxr.resample(np.pad(sentence * gain, 64_000), 16_000, rate), rate)
    start, end = voice.extent()
    assert 3.9 < start < 5
    assert 8.5 < end < 9.3
    assert voice.likely_seconds(4, 9) > 1.2  # Enough to notice that it was skipped.


def test_the_detector_finds_a_quiet_speaker_after_a_loud_one(sentence):
    voice = VoiceActivity(np.concatenate([sentence, sentence / 100]), 16_000)
    assert voice.possible_seconds(7, 10) > 0.6 * voice.possible_seconds(2, 5) > 0.5


@pytest.mark.parametrize("count", [0, 1, 300, 48_000])
@pytest.mark.parametrize("level", [0, 0.25])
def test_the_detector_finds_nothing_in_silence(count, level):
    assert VoiceActivity(np.full(count, level, np.float32), 16_000).extent() is None


@pytest.fixture
def by_level(monkeypatch):
    """Makes the detector hear a voice wherever the samples are not 0."""

    def scores(samples, rate):
        return np.float64(samples[::16] != 0)

    monkeypatch.setattr(voice_activity, "voice_scores", scores)


def said(*levels):
    """Returns half a second for each word: a tone of that level from 0.05 to 0.45 s."""
    steps = np.ravel([np.repeat([0, level / 128, 0], [50, 400, 50]) for level in levels])
    return np.float32(steps * (-1) ** np.arange(len(steps)))


def words_in(clip):
    levels = np.rint(abs(clip) * 128).astype(int)
    edges = np.flatnonzero(np.diff(levels, prepend=0, append=0)).tolist()
    spans = [(a, b) for a, b in itertools.pairwise(edges) if 0 < levels[a] < MUSIC]
    return [Word(f"word{levels[a]}", a / RATE, b / RATE, 0.9) for a, b in spans]


class Script:
    """Hears the words of `said`, and lets `fault` change them."""

    def __init__(self, fault=lambda words, seconds: words):
        self.fault, self.heard = fault, []

    def __call__(self, clips, with_words, language):
        self.heard += [(len(clip) / RATE, with_words) for clip in clips]
        found = [self.fault(words_in(clip), len(clip) / RATE) for clip in clips]
        return [Transcript(" ".join(w.word for w in x), tuple(x) * with_words) for x in found]


def assert_right(script, clip):
    (timed,), (plain,) = (Guard(script, RATE).transcribe([clip], each) for each in (True, False))
    assert list(timed.words) == words_in(clip)
    assert plain == Transcript(" ".join(each.word for each in timed.words))


@pytest.mark.usefixtures("by_level")
class TestGuard:
    def test_a_clean_clip_is_decoded_once_and_silence_never(self):
        clips = [said(0, 0), said(1, 2, 3, 0, 4, 5, 6, 7, 8), said(*range(1, 41))]
        found = Guard(script := Script(), RATE).transcribe(clips, False)
        assert [len(each.text.split()) for each in found] == [0, 8, 40]
        assert script.heard == [(4.5, False), (20, True)]

    def test_the_model_does_not_hear_long_silent_edges(self):
        assert_right(script := Script(), said(*[0] * 10, 1, 2, *[0] * 20))
        assert max(script.heard)[0] < 2

    @pytest.mark.parametrize("lost", [range(1, 9), range(15, 24), range(33, 41)])
    def test_a_skipped_passage_is_decoded_again(self, lost):
        def skip(words, seconds):
            return [w for w in words if seconds < 20 or int(w.word[4:]) not in lost]

        assert_right(Script(skip), said(*range(1, 41)))

    def test_a_passage_is_found_under_a_word_that_was_stretched_over_it(self):
        def skip(words, seconds):
            stretched = Word("word10", 4.55, 9.95, 0.9)
            return [*words[:9], stretched, *words[20:]] if seconds == 20 else words

        assert_right(Script(skip), said(*range(1, 41)))

    def test_a_short_clip_with_too_little_text_is_looked_into(self):
        assert_right(Script(lambda x, seconds: x[:2] if seconds == 8 else x), said(*range(1, 17)))

    def test_a_few_words_are_found_in_a_window_of_music(self):
        clip = said(*[MUSIC] * 30, 0, 1, 2, 0, *[MUSIC] * 20)
        assert_right(Script(lambda words, seconds: words * (seconds <= 10)), clip)

    def test_music_beside_speech_leaves_the_first_transcript(self):
        assert_right(script := Script(), said(*range(1, 21), *[MUSIC] * 10))
        assert [seconds > 6 for seconds, _ in script.heard] == [True, False] * 2

    @pytest.mark.parametrize(("between", "confidence"), [(0, 0.99), (MUSIC, 0.3)])
    def test_words_that_were_invented_between_passages_go(self, between, confidence):
        def invent(words, seconds):
            extra = [Word("Thanks", 7, 7.4, confidence)] * (seconds > 10)
            return sorted(words + extra, key=lambda each: each.start)

        assert_right(Script(invent), said(*range(1, 11), *[between] * 10, *range(11, 21)))

    def test_a_doubtful_word_that_is_really_there_stays(self):
        def doubt(words, seconds):
            return [Word(each.word, each.start, each.end, 0.2) for each in words]

        clip = said(*range(1, 21), 0, 0, 0, 0, 21)
        assert len(Guard(Script(doubt), RATE).transcribe([clip], True)[0].words) == 21

    @pytest.mark.parametrize(
        ("levels", "confidence", "stays"),
        [
            ([1], 0.3, True),
            ([1], 0.1, False),
            ([1, MUSIC, MUSIC], 0.3, False),
            ([1] * 5, 0.1, True),
        ],
    )
    def test_confidence_judges_a_few_words_of_a_model_that_knows_no_noise(
        self, levels, confidence, stays
    ):
        script = Script(lambda words, _: [Word(x.word, x.start, x.end, confidence) for x in words])
        (found,) = Guard(script, RATE, knows_noise=False).transcribe([said(*levels)], False)
        assert (bool(found.text), found.words) == (stays, ())

    def test_windows_end_in_their_longest_late_pause_and_the_last_is_no_scrap(self):
        samples = said(*[1] * 10, 0, 0, 0, *[1] * 14, 0, *[1] * 3, 0, 0, *[1] * 30, 0, *[1] * 10)
        recording = Recording(lambda: [samples], len(samples), RATE)
        windows = list(windowing.cut_at_longest_pauses(recording, 20, True))
        assert [each.end for each in windows] == pytest.approx([16, 31.75, 37], abs=0.05)
        np.testing.assert_array_equal(np.concatenate([each.samples for each in windows]), samples)


@pytest.mark.usefixtures("by_level")
@pytest.mark.parametrize("batch_size", [1, 2, 8])
def test_the_language_holds_until_it_clearly_changes_even_within_a_window(batch_size, caplog):
    english, french, unclear = 1, 2, 3

    def decode(windows, expected):
        """Like Whisper, it puts all of a window into the language of most of it."""
        for window in windows:
            heard = [int(each.word[4:]) for each in words_in(window.samples)]
            most = max(set(heard), key=heard.count, default=None)
            language = {english: "en", french: "fr", unclear: expected or "cy"}.get(most, "nn")
            yield Transcript(f"{language} " * len(heard), language=language)

    plan = [[MUSIC] * 40, [english] * 40, [unclear] * 40, [MUSIC] * 40, [english] * 40]
    plan += [[english] * 12 + [0] + [french] * 27, [unclear] * 40, [french] * 40]
    windows = (Window(20 * n, 20 * n + 20, said(*each)) for n, each in enumerate(plan))

    found = list(in_steady_language(windows, RATE, lambda *x: list(decode(*x)), batch_size))

    assert "".join(each.text for _, each in found) == "en " * 132 + "fr " * 107
    assert all(a.end == b.start for (a, _), (b, _) in itertools.pairwise(found))
    assert "from en to fr at 1:46" in caplog.text


@pytest.mark.parametrize(
    ("left", "right", "pause", "expected"),
    [
        ("went.", "to", 0.3, "went to"),
        ("went...", "to", 0.3, "went to"),
        ("went.", "to", 2, "went. To"),
        ("went?", "to", 0.3, "went? To"),
        ("went,", "The", 0.3, "went, the"),
        ("went", "The", 2, "went The"),
        ("went", "Paris", 0.3, "went Paris"),
        ("went.", "The", 0.3, "went. The"),
        ("went.", "iPhones", 0.3, "went. iPhones"),
        ("Dr.", "who", 0.3, "Dr. who"),
    ],
)
def test_case_and_punctuation_agree_across_a_seam(left, right, pause, expected):
    first = Transcript("", (Word("the", 0, 1, 1), Word(left, 9, 10, 1)))
    second = Transcript("", (Word(right, pause, 3, 1),))
    found = with_sentences_joined([(Window(0, 10, None), first), (Window(10, 20, None), second)])
    assert " ".join(word.word for _, each in found for word in each.words) == f"the {expected}"
