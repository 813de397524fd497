"""The languages that a model knows, and the script that a chosen one keeps it to."""

import numpy as np
import pytest
import tensorflow as tf

from asrkit import UserError
from asrkit._text.languages import choose_language
from asrkit._tokens.text import set_language
from asrkit.core import Guidance, Padded
from asrkit.inputs import SpeechInput
from asrkit.tasks.asr import AsrTask, CtcHead
from support.tiny_tasks import Spelled, Unchanged, transcriber_of

KNOWN = ("en", "pt", "zh", "jw", "he", "no", "tl")


@pytest.mark.parametrize(
    ("typed", "code"),
    [
        *[("en-US", "en"), ("pt_BR", "pt"), ("zh-Hant", "zh"), ("yue", "zh"), ("jv", "jw")],
        *[("iw", "he"), ("nb", "no"), ("fil", "tl"), ("Tagalog", "tl"), ("Mandarin", "zh")],
    ],
)
def test_a_language_is_found_under_the_models_own_code(typed, code):
    assert choose_language(typed, KNOWN) == code
    assert choose_language("yue", [*KNOWN, "yue"]) == "yue"


def test_a_language_that_the_model_lacks_is_refused_with_the_choices():
    with pytest.raises(UserError, match=r"not know Japanese \(ja\)\. It knows en \(English\), fil"):
        set_language(SpeechInput.Params(known_languages=KNOWN), "ja-JP")


def transcript(language, known, settings="", asked=None):
    """Transcribes frames in which Cyrillic is likelier than Greek, and Greek than Latin."""
    vocabulary = Spelled(*(each.encode() for each in ["d", "\u03b4", "\u0434", "7", "."]))
    vocabulary.language, vocabulary.known_languages = language, known
    task = AsrTask.Params(encoder=Unchanged.Params(), heads={"h": CtcHead.Params()})
    task = task.FromText(settings).Instantiate(7, 7)
    task.heads["h"].output.kernel.assign(np.eye(7))
    task.heads["h"].output.bias.assign(np.zeros(7))
    logits = np.float32([[6, 0, 1, 4, 9, 0, 0], [0, 0, 0, 0, 0, 9, 0], [0, 0, 0, 0, 0, 0, 9]])
    features = Padded(tf.constant([logits]), [3])
    own = transcriber_of(task, vocabulary, 7)
    before = own.transcribe(features, False)[0]
    if not asked:
        return before
    found = own.with_guidance(Guidance(asked)).transcribe(features, False)[0]
    assert own.transcribe(features, False)[0] == before
    return found


@pytest.mark.parametrize("settings", ["", "search.beam_size:4"])
def test_a_request_can_choose_another_script_without_changing_the_models(settings):
    found = transcript("en", ("en", "el", "ru"), settings, asked="el")
    assert (found.text, found.language) == ("\u03b47.", "el")
    with pytest.raises(UserError, match="does not know Japanese"):
        transcript("en", ("en", "el", "ru"), settings, asked="ja")


@pytest.mark.parametrize("settings", ["", "search.beam_size:4"])
@pytest.mark.parametrize(
    ("language", "known", "letter"),
    [
        ("en-GB", ("en", "el", "ru"), "d"),
        ("el", ("mul",), "\u03b4"),
        (None, ("en", "el", "ru"), "\u0434"),
        ("en", (), "\u0434"),  # A model that was trained here writes what it has learned.
    ],
)
def test_a_language_keeps_a_model_of_several_to_its_script(language, known, letter, settings):
    found = transcript(language, known, settings)
    assert (found.text, found.language) == (f"{letter}7.", language)


def test_a_language_whose_letters_the_model_lacks_is_refused():
    with pytest.raises(UserError, match="cannot write ja"):
        transcript("ja", ("mul",))
