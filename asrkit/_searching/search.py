"""The settings of the searches, and the files that they name."""

import copy
import logging
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np

from asrkit._base.errors import UserError
from asrkit._base.file_io import as_path
from asrkit._decoding.arpa_files import parse_arpa_text, read_arpa
from asrkit._searching.fusion_spelling import PhoneSpeller, Speller, make_speller
from asrkit._searching.hotwords import MOST_BONUS, Hotwords, read_hotwords, with_phrases
from asrkit._searching.lexicon_search import WordFinder, unigram_of
from asrkit._text.dictionary_words import are_undivided
from asrkit._text.transcripts import Transcript
from asrkit._text.writing_systems import is_run_together
from asrkit.core import PhoneVocabulary, TokenNgrams, Vocabulary
from asrkit.core._method_order import is_overridden
from asrkit.core._vocabulary import UNKNOWN
from asrkit.corpus._index import LONGEST_SECONDS
from asrkit.hyperparams import Configurable, Define
from asrkit.hyperparams._params import gives_way, giving_way
from asrkit.ops._search import Fusion, Ngram, TokenScores, WordScores

if TYPE_CHECKING:
    from asrkit.core import Input

_log = logging.getLogger(__name__)

_USUAL_BEAM, _TOKEN_NGRAM_BEAM = 8, 16
_SAMPLE_WORDS, _PRIOR_WORDS = 1000, 10_000
_LEAST_OF_EVEN_SHARE = 0.1  # So that a token which the sample lacks is not favoured without limit.
_SPACE, _SPECIAL = ord(" "), re.compile("<.+>$")


class Search(Configurable):
    """The settings of a speech recogniser's search. It is greedy, unless a setting, an attention
    head or a vocabulary's `token_ngrams` call for a beam.
    """

    class Params(Configurable.Params):
        beam_size: int | None = Define(
            None,
            "How many hypotheses to keep. None is 1, or 8 where the head or another setting needs "
            "a beam, 16 with token n-grams, or up to 256 with a language model or a lexicon.",
            at_least=1,
            at_most=10_000,
        )
        nbest: int = Define(1, "The most transcripts to give.", at_least=1, at_most=10_000)
        lm: str | None = Define(
            None, "A language model of words: an ARPA file, plain or gzipped.", role="file"
        )
        lm_weight: float = Define(
            0.5, "Multiplies the language model's log probability.", at_least=0, at_most=100
        )
        word_bonus: float = Define(
            1.0,
            "Nats added for each word, to offset what the language model takes for it. With token "
            "n-grams, it is for each token.",
            at_least=-100,
            at_most=100,
        )
        prior_weight: float = giving_way(
            Define(
                0.0,
                "Divides each token's probability by this power of its share of the language "
                "model's text, so that the two models do not both count it.",
                at_least=0,
                at_most=10,
            )
        )
        hotwords: str | None = Define(
            None, "A file of words or phrases to favour, one on each line.", role="file"
        )
        hotword_bonus: float = Define(
            1.0, "Nats added for each token of a hotword.", at_least=0, at_most=MOST_BONUS
        )
        ctc_weight: float = Define(
            0.5, "The CTC head's share of an attention head's score.", at_least=0, at_most=1
        )
        rescore: bool = Define(
            False, "Search with the CTC head, and let the attention head choose from its beam."
        )
        window_seconds: float | None = Define(
            None,
            "The length of the windows that long audio is cut into. None goes by the longest "
            "training utterance.",
            at_least=1,
            at_most=LONGEST_SECONDS,
        )
        task: Literal["transcribe", "translate"] | None = giving_way(
            Define(None, "For Whisper, `translate` writes English. None is the checkpoint's own.")
        )
        prompt: str | None = giving_way(
            Define(
                None,
                "For Whisper, text that seems to come before each window, to suggest names and "
                "style.",
            )
        )
        guards: bool | None = giving_way(
            Define(
                None,
                "Whether to guard against invented text and skipped speech, with a voice-activity "
                "detector. None is True for Whisper, and False for other models.",
            )
        )

    p: Params

    def __init__(self, p: Params, input: "Input | Vocabulary", attends: bool) -> None:
        """Takes the model's vocabulary or its input. With `attends`, it has a beam by default."""
        self.p = p
        vocabulary = input if isinstance(input, Vocabulary) else input.make_vocabulary()
        self._given_vocabulary, self._has_attention = vocabulary, attends
        self._hotwords = Hotwords()
        self._set_fusion_and_beam(())

    def _set_fusion_and_beam(self, more_hotwords: Sequence[str]) -> None:
        p, vocabulary = self.p, self._given_vocabulary
        self._decoding_vocabulary = vocabulary
        needs_words = isinstance(vocabulary, PhoneVocabulary) and p.beam_size != 1
        reads_text = p.hotwords or more_hotwords or (p.lm and p.lm_weight) or needs_words
        speller = make_speller(vocabulary) if reads_text else None
        if speller and more_hotwords:
            self._hotwords = with_phrases(self._hotwords, more_hotwords, p.hotword_bonus, speller)
        elif speller and p.hotwords:
            self._hotwords = read_hotwords(p.hotwords, p.hotword_bonus, speller)
        if isinstance(speller, PhoneSpeller):
            self.fusion = self._lexicon_fusion(speller)
        else:
            self.fusion = self._spelling_fusion(vocabulary, speller)
        needs_beam = self._has_attention or p.nbest > 1 or not self.fusion.is_empty
        usual = _TOKEN_NGRAM_BEAM if self.fusion.has_token_ngrams else _USUAL_BEAM
        self.beam_width = p.beam_size or max(p.nbest, usual if needs_beam else 1)
        if self.beam_width < p.nbest:
            raise UserError(f"nbest is {p.nbest}, but beam_size is only {p.beam_size}")

    def _lexicon_fusion(self, speller: PhoneSpeller) -> Fusion:
        """Returns scores that always have a model of words, and so never the token n-grams."""
        p = self.p
        model = read_arpa(as_path(p.lm)) if p.lm and p.lm_weight else unigram_of(speller.vocabulary)
        finder = WordFinder(speller, model, p.lm_weight, self._hotwords)
        words, self._decoding_vocabulary = finder.word_scores(p.word_bonus, str(p.lm)), finder
        priors = _prior_bonuses(model, speller, p)
        return Fusion(speller.tokens, words, self._hotwords.bonuses, token_bonuses=priors)

    def _spelling_fusion(self, vocabulary: Vocabulary, speller: Speller | None) -> Fusion:
        """Returns the scores for tokens that spell. With no speller, nothing reads their text."""
        p, bonuses = self.p, self._hotwords.bonuses
        words, tokens, token_bonuses = None, None, list[float]()
        if speller and p.lm and p.lm_weight:
            model = read_arpa(as_path(p.lm))
            spellings, parts = _spell_words(model, p.lm, speller)
            extra = [*self._hotwords.words, *parts]
            is_folded = speller.folding is not None
            words = WordScores(model, spellings, extra, p.lm_weight, p.word_bonus, is_folded)
            token_bonuses = _prior_bonuses(model, speller, p)
        elif vocabulary.token_ngrams and p.lm_weight and p.beam_size != 1:
            tokens = _token_scores(vocabulary.token_ngrams, p.lm_weight)
            token_bonuses = [p.word_bonus] * len(vocabulary.tokens)
        texts = speller.tokens if speller else vocabulary.token_bytes()
        unspaced = {phrase for phrase in bonuses if is_run_together(phrase.decode())}
        folding = speller.folding if speller else None
        return Fusion(texts, words, bonuses, unspaced, folding, token_bonuses, tokens)


def decoding_vocabulary(search: Search) -> Vocabulary:
    """Returns the vocabulary that writes a search's tokens as the words that it found."""
    return search._decoding_vocabulary


def respelled(transcript: Transcript, search: Search) -> Transcript:
    """Returns a transcript with the search's hotwords in their own capitals, as in iPhone."""
    return search._hotwords.respelled(transcript)


def with_hotwords(search: Search, lines: Sequence[str]) -> Search:
    """Returns a copy of a search that favours these phrases as well as its own."""
    if is_overridden(search, "__init__", Search):
        raise UserError(
            f"{type(search).__name__} overrides __init__, which a request's own hotwords would skip"
        )
    other = copy.copy(search)
    other._set_fusion_and_beam(lines)
    return other


def without_token_ngrams(vocabulary: Vocabulary) -> Vocabulary:
    """Returns the vocabulary for the search of a head that cannot use them."""
    if vocabulary.token_ngrams:
        vocabulary = copy.copy(vocabulary)
        vocabulary.token_ngrams = None
    return vocabulary


def _token_scores(ngrams: TokenNgrams, weight: float) -> TokenScores:
    try:
        return TokenScores(parse_arpa_text(ngrams.arpa), ngrams.words, weight)
    except ValueError as fault:
        raise UserError(f"the model's token n-grams are damaged, at line {fault}") from None


def _prior_bonuses(model: Ngram, speller: Speller, p: Search.Params) -> list[float]:
    """Returns what `prior_weight` adds for each token, in nats.

    A language model that ignores case and punctuation cannot tell how common such tokens are.
    """
    if not (gives_way(p, "prior_weight") and p.prior_weight) or speller.folding:
        return []
    vocabulary, space = speller.vocabulary, " " * speller.writes_spaces
    ids = vocabulary.encode(vocabulary.normalize(space.join(model.typical_words(_PRIOR_WORDS))))
    is_text = np.array([bool(each) for each in vocabulary.token_bytes()])
    is_text[UNKNOWN] = False
    counts = np.bincount(ids, minlength=len(is_text)) * is_text
    shares = np.maximum(counts / max(counts.sum(), 1), _LEAST_OF_EVEN_SHARE / len(counts))
    return (-p.prior_weight * np.log(shares) * is_text).tolist()


def _spell_words(model: Ngram, name: str, speller: Speller) -> tuple[list[bytes], list[bytes]]:
    """Returns the model's words as the fusion reads them, or empty where it cannot.

    Also returns the parts of those that it reads as several words, such as "well-known".
    """
    known = model.words
    read = speller.spell_all(known)
    spellings = [b"" if _SPACE in each else each for each in read]
    parts = b" ".join(each for each in read if _SPACE in each).split() if speller.folding else []
    words = [n for n, x in enumerate(known) if x and not (x[0] == "<" and _SPECIAL.match(x))]
    lost = [known[n] for n in words if not spellings[n]]
    if len(lost) == len(words):
        raise UserError(f"{name}: none of its words can be written in the model's alphabet")
    if 2 * len(lost) > len(words):
        some = ", ".join(lost[:3])
        _log.warning("%s: the model cannot write most of its words, such as %s", name, some)
    sample = [known[n] for n in words[:: len(words) // _SAMPLE_WORDS + 1]]
    if 2 * sum(map(is_run_together, sample)) > len(sample):
        if not speller.writes_spaces:
            _log.warning("%s cannot help: the model writes no spaces between words", name)
        elif are_undivided(sample):
            _log.warning("%s has phrases for words. `asrkit lm` divides its text into words.", name)
    return spellings, parts
