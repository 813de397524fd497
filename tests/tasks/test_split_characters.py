"""Vocabularies whose tokens are parts of characters, spell nothing, or are rewritten by decode."""

import numpy as np
import pytest
import tensorflow as tf

from asrkit.core import Padded
from asrkit.core._spelling import find_respelling
from asrkit.tasks.asr import AsrTask, CtcHead, Search
from support.tiny_tasks import Spelled, Unchanged, streamed, transcriber_of

BYTES = Spelled(*(bytes([n]) for n in range(256)), b"", b"caf\xc3", b"\xa9 ")
SILENT = 258


class GivenLogits(CtcHead):
    def ctc_logits(self, encoded):
        return encoded


def saying(ids, vocabulary=BYTES, settings="", rival=None):
    """Returns a transcriber, and features with each id in every fourth frame.

    The ids of a `rival` are nearly as likely.
    """
    size = len(vocabulary.tokens)
    logits = np.zeros([4 * len(ids), size], np.float32)
    logits[:, 0] = 20
    for row, logit in ((rival or ids, 39), (ids, 40)):
        logits[4 * np.arange(len(ids)), row] = logit
    p = AsrTask.Params(encoder=Unchanged.Params(), heads={"h": GivenLogits.Params()})
    task = p.FromText(settings).Instantiate(size, size)
    return transcriber_of(task, vocabulary, size), Padded(tf.constant([logits]), [len(logits)])


@pytest.mark.parametrize("beam", [1, 3])
def test_words_and_streams_are_made_of_whole_characters(beam):
    ids = [SILENT, *BYTES.encode("café né\n東"), SILENT, *BYTES.encode("京"), SILENT]
    transcriber, features = saying(ids, settings=f"search.beam_size:{beam}")
    (whole,) = transcriber.transcribe(features, True)
    assert whole.text == transcriber.transcribe(features, False)[0].text == "café né 東京"
    assert [word.word for word in whole.words] == ["café", "né", "東", "京"]
    # A word takes the frames of all of its bytes.
    assert [word.end for word in whole.words[:3]] == [0.09, 0.21, 0.37]
    final, partials = streamed(transcriber, features.values[0])
    assert (final.text, final.words) == (whole.text, whole.words)
    assert all(whole.text.startswith(text) for pair in partials for text in pair)
    assert partials[-1][1] == whole.text
    (aligned,) = transcriber.align(features, [whole.text])
    assert [word.word for word in aligned.words] == ["café", "né", "東", "京"]


def test_bytes_that_are_no_character_are_replaced_alike_in_the_text_and_the_words():
    transcriber, features = saying([2 + n for n in b"a\xe6 \x9db \xe6\x9d"])
    (found,) = transcriber.transcribe(features, True)
    assert [word.word for word in found.words] == found.text.split() == ["a�", "�b", "�"]


@pytest.mark.parametrize(("said", "wanted"), [("le nè", "le né"), ("去東北了", "去東京了")])
@pytest.mark.parametrize("key", ["hotwords", "lm"])
def test_hotwords_and_language_models_match_split_characters(tmp_path, key, said, wanted):
    words = wanted.split() if " " in wanted else list(wanted)
    unigrams = "".join(f"-1 {word}\n" for word in ["<s>", "</s>", *words])
    files = {
        "hotwords": " ".join(words[1:3]),
        "lm": f"\\data\\\nngram 1={len(words) + 2}\n\\1-grams:\n{unigrams}\\end\\\n",
    }
    (tmp_path / key).write_text(files[key])
    for settings, text in [
        ("search.beam_size:8", said),
        (f"search.{key}:{tmp_path / key}", wanted),
    ]:
        transcriber, features = saying(BYTES.encode(said), BYTES, settings, BYTES.encode(wanted))
        assert transcriber.transcribe(features, False)[0].text == text


def test_a_hotword_earns_its_bonus_only_as_whole_words(tmp_path):
    (tmp_path / "hot").write_text("né :2\n東京 :1\n")
    fusion = Search.Params(hotwords=str(tmp_path / "hot")).Instantiate(BYTES, False).fusion
    scores = [fusion.score(BYTES.encode(x)) for x in ("a\nné", "ainé", "東京。", "東北")]
    assert scores == pytest.approx([6, 0, 6, 0], abs=1e-5)


class Rewriting(Spelled):
    def decode(self, ids):
        text = super().decode(ids).replace("twenty one", "21").replace("um", "")
        return " ".join(text.replace("ok", "o k then").split())


def test_a_vocabularys_own_decode_gives_the_words_and_the_stream():
    vocabulary = Rewriting(*(f" {word} ".encode() for word in ["twenty", "one", "um", "go", "ok"]))
    assert find_respelling(vocabulary) == ("um", "")
    assert find_respelling(BYTES) is None
    transcriber, features = saying([5, 2, 3, 5, 4, 5, 6], vocabulary)
    (whole,) = transcriber.transcribe(features, True)
    assert " ".join(word.word for word in whole.words) == whole.text == "go 21 go go o k then"
    assert (whole.words[1].start, whole.words[1].end) == (0.01, 0.09)
    final, partials = streamed(transcriber, features.values[0])
    assert (final.text, final.words) == (whole.text, whole.words)
    assert {"go twenty", "go 21"} <= {text for _, text in partials}
    assert all(whole.text.startswith(settled) for settled, _ in partials)
