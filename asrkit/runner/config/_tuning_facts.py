"""Measures the base model against the training set, for a TuningRecipe."""

import collections
import contextlib
import dataclasses
import logging
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from asrkit._base.errors import UserError
from asrkit._decoding.restyling import Lacks
from asrkit._pretrained.find import find_source
from asrkit._store.source import Source
from asrkit._text.languages import base_of, is_multilingual, parse_language
from asrkit._text.normalization import normalize
from asrkit._text.tags import without_tags
from asrkit._tokens.new_alphabet import lacking_characters
from asrkit._tokens.text import known_languages_of, language_of
from asrkit.core import RunParams, TuningFacts, Vocabulary
from asrkit.core._vocabulary import UNKNOWN
from asrkit.corpus import Index
from asrkit.hyperparams._stored import load_stored_text
from asrkit.ops import _fused

_log = logging.getLogger(__name__)

_LANGUAGE_COLUMNS = ("language", "lang", "locale")
_SAMPLE_SIZE = 20_000
_DETECTED_CLIPS = 16


def measure(p: RunParams, corpus: Index) -> TuningFacts:
    """Returns the facts, but for the hardware's. `corpus` has no bad rows."""
    if p.train.init_from is None:
        raise UserError(f"{p.model} needs a model to start from, in train.init_from")
    with _of_the_base():
        source = find_source(p.train.init_from)
        base = source.params()
        vocabulary = base.input.Instantiate(source.assets()).make_vocabulary()
    language, column = language_of(p.input), None
    if not language:
        language, column = _languages_in_column(corpus)
    if not (language or column):
        language = vocabulary.language
    lacks = Lacks.of_tokens(vocabulary)
    new, share = _unspelled(corpus, vocabulary, lacks, language)
    return TuningFacts(base, not lacks.case, not lacks.punctuation, new, share, language, column)


def with_language(facts: TuningFacts, p: RunParams, corpus: Index) -> TuningFacts:
    """Adds the language that a multilingual base hears, unless a key or a column has given it."""
    assert facts.base
    if (
        facts.language
        or facts.language_column
        or not is_multilingual(known_languages_of(facts.base.input))
    ):
        return facts
    language = _detected_language(find_source(p.train.Get("init_from")), corpus)
    return dataclasses.replace(facts, language=language)


def as_json(facts: TuningFacts) -> dict[str, Any]:
    return vars(facts) | {"base": facts.base and facts.base.ToText()}


def from_json(content: dict[str, Any], origin: str) -> TuningFacts:
    load_stored_text(base := RunParams(), content["base"], origin)
    return dataclasses.replace(TuningFacts(**content), base=base)


def matrix_rate() -> float:
    """Returns the floating-point operations that this process does in a second, in dense layers."""
    size, fastest = 1024, np.inf
    x, kernel, bias = tf.ones([1, size, size]), tf.ones([size, size]), tf.ones([size])
    for _ in range(8):
        began = time.perf_counter()
        _fused.linear(x, kernel, bias)
        fastest = min(fastest, time.perf_counter() - began)
    return 2 * size**3 / fastest


@contextlib.contextmanager
def _of_the_base() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"train.init_from: {error}") from None


def _languages_in_column(corpus: Index) -> tuple[str | None, str | None]:
    """Returns the one language that a column names, or else the column, if it names several."""
    for name in _LANGUAGE_COLUMNS:
        try:
            values = corpus.extra(name).coded()[0]
        except UserError:
            continue
        languages = set()
        for value in values:
            with contextlib.suppress(UserError):  # Such a row is listed, if the column is used.
                languages.add(parse_language(value))
        if len(bases := set(map(base_of, languages))) > 1:
            return None, name
        if languages:
            return (languages if len(languages) == 1 else bases).pop(), None
    return None, None


def _detected_language(source: Source, corpus: Index) -> str:
    """Returns the language in which the base hears most of a sample of the longer utterances."""
    longer = np.flatnonzero(corpus.seconds >= np.median(corpus.seconds))
    sample = corpus.take(longer[:: len(longer) // _DETECTED_CLIPS + 1])
    with _of_the_base():
        decoder = source.model(source.params()).audio_decoder
    found = decoder.transcribe_rows(sample, decoder.unusable_rows(sample), lambda *_: None, False)
    votes = collections.Counter(each.language for each in found.values() if each.language)
    for language, count in votes.most_common(1):
        if 2 * count > votes.total():
            _log.info(
                "The base hears the language %s in %d of %d utterances. If that is wrong, set "
                "input.language.",
                *(language, count, votes.total()),
            )
            return language
    raise UserError(
        f"the base cannot tell the corpus's language. It hears: {', '.join(votes) or 'none'}. Set "
        "input.language, or give the manifest a column named language."
    )


def _unspelled(
    corpus: Index, vocabulary: Vocabulary, lacks: Lacks, language: str | None
) -> tuple[int, float]:
    """Returns how many new characters the transcripts need, and the share that need any."""

    def written(text: str) -> str:
        text = without_tags(text)
        return normalize(text, language, *lacks) if any(lacks) else text

    def can_spell(text: str) -> bool:
        try:
            return UNKNOWN not in vocabulary.encode(text)
        except UserError:
            return False

    if not (new := lacking_characters(map(written, corpus.texts), can_spell)):
        return 0, 0.0
    sample = corpus.texts.take(np.arange(0, len(corpus), len(corpus) // _SAMPLE_SIZE + 1))
    return len(new), float(np.mean([not can_spell(written(text)) for text in sample]))
