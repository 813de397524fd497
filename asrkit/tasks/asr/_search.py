"""The settings of the searches, and the files that they name."""

import logging
import re
from typing import Literal

from asrkit._base import text_files
from asrkit._base.errors import UserError
from asrkit._base.file_io import AnyPath, as_path
from asrkit._text.dictionary_words import are_undivided, divided
from asrkit._text.normalization import normalize
from asrkit._text.writing_systems import is_run_together, part_words, without_optional_spaces
from asrkit.core import Input, Vocabulary
from asrkit.corpus._index import LONGEST_SECONDS
from asrkit.hyperparams import Configurable, Define
from asrkit.hyperparams._params import giving_way
from asrkit.ops._search import ArpaReader, Fusion, Ngram, WordScores

_log = logging.getLogger(__name__)

_USUAL_BEAM = 8
_MOST_BONUS = 100
_SAMPLE_WORDS = 1000
_LOOKS_LIKE_CELLS = re.compile(r"\D[,;|]\s*[\w\"]|\D:\s*[\d.]+$")
_WHITESPACE = re.compile(r"\s")
_SPLIT_BYTE = re.compile("[\udc80-\udcff]")  # As `Vocabulary.spellings` writes it.
_CJK_FIRST_BYTE = re.compile(rb"[\xe3-\xe9\xef]")  # Of kana, Han, and their punctuation.


class Search(Configurable):
    """The settings of a speech recogniser's search. It is greedy, unless a setting or an attention
    head calls for a beam.
    """

    class Params(Configurable.Params):
        beam_size: int | None = Define(
            None,
            "How many hypotheses to keep. None is 1, or 8 where the head or another setting needs "
            "a beam.",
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
            "Nats added for each word, to offset what the language model takes for it.",
            at_least=-100,
            at_most=100,
        )
        hotwords: str | None = Define(
            None, "A file of words or phrases to favour, one on each line.", role="file"
        )
        hotword_bonus: float = Define(
            1.0, "Nats added for each token of a hotword.", at_least=0, at_most=_MOST_BONUS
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

    def __init__(self, p: Params, input: Input | Vocabulary, attends: bool) -> None:
        """Takes the model's vocabulary or its input. With `attends`, it has a beam by default."""
        self.p = p
        vocabulary = input.make_vocabulary() if isinstance(input, Input) else input
        speller = _Speller(vocabulary)
        bonuses = _read_hotwords(p.hotwords, p.hotword_bonus, speller) if p.hotwords else {}
        words = None
        if p.lm and p.lm_weight:
            model = read_arpa(as_path(p.lm))
            extra = [word for phrase in bonuses for word in phrase.split()]
            spellings = _spell_words(model, p.lm, speller)
            words = WordScores(model, spellings, extra, p.lm_weight, p.word_bonus)
        unspaced = {phrase for phrase in bonuses if is_run_together(phrase.decode())}
        self.fusion = Fusion(speller.tokens, words, bonuses, unspaced)
        needs_beam = attends or p.nbest > 1 or not self.fusion.is_empty
        self.beam_width = p.beam_size or max(p.nbest, _USUAL_BEAM if needs_beam else 1)
        if self.beam_width < p.nbest:
            raise UserError(f"nbest is {p.nbest}, but beam_size is only {p.beam_size}")


class _Speller:
    """Spells tokens, words and hotwords as the fusion reads them: UTF-8, with spaces between words.

    Each Chinese or Japanese character is a word. Where tokens split characters, no token can tell
    that it ends one, so the space goes before each byte that may begin one.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary, spellings = vocabulary, vocabulary.spellings()
        self._splits_characters = bool(_SPLIT_BYTE.search("".join(spellings)))
        self.tokens = [self.spell(each) for each in spellings]
        special = set(vocabulary.special_ids)
        self._alphabet = {c for id, each in enumerate(spellings) if id not in special for c in each}
        self.writes_spaces = any(map(str.isspace, self._alphabet))

    def spell(self, text: str) -> bytes:
        data = _WHITESPACE.sub(" ", part_words(text)).encode(errors="surrogateescape")
        return _CJK_FIRST_BYTE.sub(rb" \g<0>", data) if self._splits_characters else data

    def can_spell(self, word: str) -> bool:
        """Returns whether the tokens have each of its characters, whole or as single bytes."""
        return self._alphabet.issuperset(word) or all(
            self._alphabet.issuperset(each.encode().decode("ascii", "surrogateescape"))
            for each in set(word) - self._alphabet
        )


def _spell_words(model: Ngram, name: str, speller: _Speller) -> list[bytes]:
    """Returns the model's words as the recogniser would write them, or empty where it cannot."""
    known, spellings = model.words, []
    for word in map(speller.vocabulary.normalize, known):
        spelled = speller.spell(word).strip()
        spellings.append(spelled if b" " not in spelled and speller.can_spell(word) else b"")
    words = [n for n, word in enumerate(known) if word and not re.match("<.+>$", word)]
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
    return spellings


def _read_hotwords(name: str, default_bonus: float, speller: _Speller) -> dict[bytes, float]:
    """Returns the spelling of each phrase in a file of hotwords, with its whole bonus."""
    bonuses: dict[bytes, float] = {}
    vocabulary, lines = speller.vocabulary, list(text_files.read_lines(path := as_path(name)))
    if not lines:
        raise UserError(f"{path} has no hotwords. Write a word or phrase on each line.")
    parsed = [_parse_hotword(where, line, default_bonus) for where, line in lines]
    written = [_as_written(phrase, speller) for phrase, _ in parsed]
    for (where, _), (phrase, _) in zip(lines, parsed, strict=True):
        if _LOOKS_LIKE_CELLS.search(phrase):
            _log.warning(
                "%s: %r is taken as one phrase. Give each hotword a line, and put a tab or ' :' "
                "before a bonus.",
                *(where, phrase[:80]),
            )
            break
    lost = []
    for (where, _), (phrase, bonus), text, ids in zip(
        lines, parsed, written, vocabulary.encode_texts(written).to_list(), strict=True
    ):
        if not ids or vocabulary.special_ids.unknown in ids:
            lost.append(f"{phrase[:80]!r} (line {where.rpartition(':')[2]})")
        elif bonus:
            for each in _spacings(text):
                bonuses[b" ".join(speller.spell(each).split())] = bonus * len(ids)
    if lost:
        _log.warning(
            "%s: the model's tokens cannot spell %s of its %s hotwords, which are unused: %s",
            *(path, f"{len(lost):,}", f"{len(lines):,}"),
            ", ".join(lost[:3]) + ", ..." * (len(lost) > 3),
        )
    return bonuses


def _spacings(text: str) -> set[str]:
    """Returns the ways to space a hotword. In Thai and its neighbours, models differ in that."""
    joined = without_optional_spaces(text)
    return {text, joined, divided(joined)} if is_run_together(text) else {text}


def _as_written(text: str, speller: _Speller) -> str:
    """Returns a text as the model would write it, without any punctuation that it cannot."""
    text = text if speller.writes_spaces else without_optional_spaces(text)
    written = speller.vocabulary.normalize(text)
    if speller.can_spell(written.replace(" ", "")):
        return written
    return speller.vocabulary.normalize(normalize(text, speller.vocabulary.language, False))


def _parse_hotword(where: str, line: str, default: float) -> tuple[str, float]:
    """Returns the phrase on a line of a hotword file, and its bonus for each token."""
    phrase, *rest = re.split(r"\s*\t\s*:?|(?:^|\s+):", line)
    if not phrase or len(phrase) > 1000:
        raise UserError(f"{where}: a line needs a word or phrase of 1 to 1,000 characters")
    try:
        (bonus,) = map(float, rest) if rest else (default,)
        if 0 <= bonus <= _MOST_BONUS:
            return phrase, bonus
    except ValueError:
        pass
    raise UserError(
        f"{where}: after a tab or ' :' comes one bonus from 0 to {_MOST_BONUS}, as in "
        f"'new york :3', but the line is {line[:80]!r}"
    )


def read_arpa(path: AnyPath) -> Ngram:
    """Returns the language model in an ARPA file, plain or gzipped."""
    if (start := text_files.beginning(path)).startswith("mmap lm "):
        raise UserError(f"{path}:1: this is KenLM's binary format. Use the ARPA file it came from.")
    if start.startswith(("BZh", "\udcfd7zXZ")):
        raise UserError(f"{path}:1: this is packed by bzip2 or xz. Unpack it, or use gzip.")
    reader = ArpaReader()
    try:
        for block in text_files.blocks(path):
            reader.read(block)
        model = reader.finish()
    except ValueError as fault:
        raise UserError(f"{path}:{fault}") from None
    if reader.repeats:
        _log.warning(
            "%s:%d: this n-gram is listed twice (%d in all), and only its first entry counts",
            *(path, reader.first_repeat_line, reader.repeats),
        )
    return model
