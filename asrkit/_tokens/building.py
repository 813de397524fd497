"""Builds a vocabulary from an input's keys for text, and its assets."""

from typing import Any

from asrkit._base.user_code import user_code
from asrkit._tokens.lexicon import Lexicon, LexiconVocabulary
from asrkit._tokens.text import known_languages_of, language_of, make_normalizer
from asrkit._tokens.token_ngrams import load_token_ngrams
from asrkit._tokens.tokenizer import Tokenizer
from asrkit._tokens.vocabulary import EmptyVocabulary, TokenizerVocabulary
from asrkit.core import Assets, Vocabulary
from asrkit.hyperparams._params import gives_way


def tokenizer_and_vocabulary(p: Any, assets: Assets) -> tuple[Tokenizer | None, Vocabulary]:
    """`p` has SpeechInput's tokenizer, text, language, known_languages and token_ngram_order."""
    if not p.tokenizer:
        return None, EmptyVocabulary()
    with user_code("building input.tokenizer"):
        tokenizer = p.tokenizer.Instantiate(assets)
    make = LexiconVocabulary if isinstance(tokenizer, Lexicon) else TokenizerVocabulary
    vocabulary = make(tokenizer, make_normalizer(p), language_of(p), known_languages_of(p))
    if token_ngram_order(p):
        vocabulary.token_ngrams = load_token_ngrams(vocabulary, assets)
    return tokenizer, vocabulary


def token_ngram_order(p: Any) -> int:
    """Returns 0 where there are no tokens, or a lexicon's search has the counts of its words."""
    has_text = p.tokenizer and not issubclass(p.tokenizer.cls, Lexicon)
    return p.token_ngram_order if has_text and gives_way(p, "token_ngram_order") else 0
