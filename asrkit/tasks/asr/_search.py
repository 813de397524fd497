"""The settings of the searches, and the files that they name."""

import logging
import re

from asrkit._base import text_files
from asrkit._base.errors import UserError
from asrkit._base.file_io import AnyPath, as_path
from asrkit._text.writing_systems import part_words
from asrkit.core import Vocabulary
from asrkit.core._vocabulary import UNKNOWN
from asrkit.corpus._index import LONGEST_SECONDS
from asrkit.hyperparams import Configurable, Define
from asrkit.ops._search import ArpaReader, Fusion, Ngram, WordScores

_log = logging.getLogger(__name__)

_USUAL_BEAM = 8
_MOST_BONUS = 100


class Search(Configurable):
    """By default greedy, unless a setting or the head calls for a beam."""

    class Params(Configurable.Params):
        beam_size: int | None = Define(
            None, "Hypotheses to keep. None is 1, or 8 if needed.", at_least=1, at_most=10_000
        )
        nbest: int = Define(1, "The most transcripts to give.", at_least=1, at_most=10_000)
        lm: str | None = Define(None, "An ARPA file of words, plain or gzipped.", role="file")
        lm_weight: float = Define(0.5, "Multiplies its log probability.", at_least=0, at_most=100)
        word_bonus: float = Define(
            1.0, "Nats for each word, to offset what it costs there.", at_least=-100, at_most=100
        )
        hotwords: str | None = Define(
            None, "A file with a word or phrase on each line.", role="file"
        )
        hotword_bonus: float = Define(
            1.0, "Nats for each token of a hotword.", at_least=0, at_most=_MOST_BONUS
        )
        ctc_weight: float = Define(
            0.5, "The CTC head's share of an attention head's score.", at_least=0, at_most=1
        )
        rescore: bool = Define(False, "The attention head only chooses among CTC's hypotheses.")
        window_seconds: float | None = Define(
            None,
            "Audio of over twice this length is cut into windows. None goes by the training set.",
            at_least=1,
            at_most=LONGEST_SECONDS,
        )

    p: Params

    def __init__(self, p: Params, vocabulary: Vocabulary, attends: bool) -> None:
        self.p = p
        self._spellings = [part_words(each) for each in vocabulary.spellings()]
        bonuses = self._read_hotwords(as_path(p.hotwords), vocabulary) if p.hotwords else {}
        words = None
        if p.lm and p.lm_weight:
            model = read_arpa(as_path(p.lm))
            extra = [word for phrase in bonuses for word in phrase.split()]
            words = WordScores(
                model, self._spell(model, vocabulary), extra, p.lm_weight, p.word_bonus
            )
        self._fusion = Fusion(self._spellings, words, bonuses)
        needs_beam = attends or p.nbest > 1 or not self._fusion.is_empty
        self._beam_size = p.beam_size or max(p.nbest, _USUAL_BEAM if needs_beam else 1)
        if self._beam_size < p.nbest:
            raise UserError(f"nbest is {p.nbest}, but beam_size is only {p.beam_size}")

    def _spell(self, model: Ngram, vocabulary: Vocabulary) -> list[str]:
        """The model's words as the recogniser would write them, or "" where it cannot."""
        alphabet = set("".join(self._spellings[UNKNOWN + 1 :])) - {" "}
        written = (part_words(vocabulary.normalize(word)).strip() for word in model.words)
        spellings = [word if alphabet.issuperset(word) else "" for word in written]
        words = [n for n, word in enumerate(model.words) if word and not re.match("<.+>$", word)]
        lost = [model.words[n] for n in words if not spellings[n]]
        if len(lost) == len(words):
            raise UserError(
                f"{self.p.lm}: none of its words can be written in the model's alphabet"
            )
        if 2 * len(lost) > len(words):
            some = ", ".join(lost[:3])
            _log.warning(
                "%s: the model cannot write most of its words, such as %s", self.p.lm, some
            )
        return spellings

    def _read_hotwords(self, path: AnyPath, vocabulary: Vocabulary) -> dict[str, float]:
        bonuses: dict[str, float] = {}
        lines = list(text_files.read_lines(path))
        if not lines:
            raise UserError(f"{path} has no hotwords. Write a word or phrase on each line.")
        for where, line in lines:
            phrase, bonus = _parse_hotword(where, line, self.p.hotword_bonus)
            ids = vocabulary.encode(written := vocabulary.normalize(phrase))
            if not ids or UNKNOWN in ids:
                _log.warning(
                    "%s: the model's tokens cannot spell %r, so it is unused", where, phrase
                )
            elif bonus:
                bonuses[" ".join(part_words(written).split())] = bonus * len(ids)
        return bonuses


def _parse_hotword(where: str, line: str, default: float) -> tuple[str, float]:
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
    if text_files.beginning(path).startswith("mmap lm "):
        raise UserError(f"{path}:1: this is KenLM's binary format. Use the ARPA file it came from.")
    reader = ArpaReader()
    try:
        for block in text_files.blocks(path):
            reader.read(block)
        return reader.finish()
    except ValueError as fault:
        raise UserError(f"{path}:{fault}") from None
