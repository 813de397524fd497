"""The form in which transcripts are learned and scored."""

import logging
from collections.abc import Sequence
from typing import Any, Literal

from asrkit._base.errors import UserError
from asrkit._text import first_rules
from asrkit._text.languages import (
    parse_language,
    require_language,
)
from asrkit._text.letter_case import with_small_i
from asrkit._text.normalization import language_hint, normalize
from asrkit._text.tags import without_tags
from asrkit.hyperparams import Configurable, Define
from asrkit.hyperparams._params import gives_way

_log = logging.getLogger(__name__)


class TextNormalizer(Configurable):
    """Normalises the case and punctuation of transcripts, in any script.

    It also folds full-width forms, drops invisible marks, and follows `input.language`.
    """

    class Params(Configurable.Params):
        lowercase: bool = Define(True, "Turn capitals into small letters.")
        strip_punctuation: bool = Define(
            True, "Remove punctuation, apart from marks inside a word or a number."
        )
        drop_tags: bool = Define(False, "Remove tags, such as [laughter] or <noise>.")
        revision: Literal[1, 2] = Define(
            1,
            "The revision of the rules. Choose 2 for a new run: 1 splits some words at the marks "
            "inside them, and joins those of Thai and its neighbours.",
        )

    _input_language: str | None = None

    def __init__(self, p: Params) -> None:
        self._options = (p.lowercase, p.strip_punctuation)
        self._drops_tags, self._rules_revision = p.drop_tags, p.revision

    def __call__(self, text: str) -> str:
        text, language = without_tags(text) if self._drops_tags else text, self._input_language
        if self._rules_revision == 2:
            return normalize(text, language, *self._options)
        lowercase, strip_punctuation = self._options
        text = with_small_i(text, language) if lowercase else text
        return first_rules.normalize(text, lowercase, strip_punctuation)


def language_of(p: Any) -> str | None:
    """Returns the BCP 47 tag in an input's `language`, unless that key is the user's own."""
    if not gives_way(p, "language") or p.language is None:
        return None
    try:
        return parse_language(p.language)
    except UserError as error:
        raise UserError(f"input.language: {error}") from None


def known_languages_of(p: Any) -> tuple[str, ...]:
    """Returns the codes in an input's `known_languages`, unless that key is the user's own."""
    return tuple(p.known_languages) if gives_way(p, "known_languages") else ()


def make_normalizer(p: Any) -> TextNormalizer | None:
    """Returns the normaliser in a SpeechInput's Params, set to its language."""
    if not p.text:
        return None
    normalizer = p.text.Instantiate()
    normalizer._input_language = language_of(p)
    return normalizer


def set_language(p: Any, given: str) -> None:
    """Sets the language in a trained model's `input`, if the model knows it."""
    language = parse_language(given)
    if not gives_way(p, "language"):
        raise UserError(
            f"this model's {p.cls.__name__} takes no language: it lacks that key, or has its own"
        )
    require_language(language, language_of(p), known_languages_of(p))
    p.language = language


def warn_of_unsuited_rules(p: Any, texts: Sequence[str]) -> None:
    """Says so if a SpeechInput's Params seem to normalise these training transcripts wrongly."""
    if not p.text:
        return
    if p.language is None and (hint := language_hint(texts, "input.language:")):
        _log.warning("%s That takes --model_params_override and a new logdir.", hint)
    if p.text.revision == 1:
        options = (p.text.lowercase, p.text.strip_punctuation)
        for text in texts:
            old, new = first_rules.normalize(text, *options), normalize(text, None, *options)
            if len(old.split()) != len(new.split()):
                _log.warning(
                    "input.text makes %r of %r, where input.text.revision:2 would make %r",
                    *(each[:80] for each in (old, text, new)),
                )
                return
