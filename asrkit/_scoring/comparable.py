"""Brings references and hypotheses into the form in which they are compared."""

import dataclasses
from collections.abc import Sequence
from typing import Self

from asrkit._text.english import whisper_normalize
from asrkit._text.languages import base_of
from asrkit._text.letter_case import as_capitals_show
from asrkit._text.normalization import normalize
from asrkit._text.tags import is_not_scored, without_tags


@dataclasses.dataclass(frozen=True)
class ScoringRules:
    """What a comparison ignores. By default, nothing."""

    normalizes: bool = False
    language: str | None = None
    drops_tags: bool = False  # Whisper's normaliser drops those in brackets in any case.

    @classmethod
    def of(cls, normalizes: bool, language: str | None) -> Self:
        """Returns the usual rules: to ignore case and punctuation is to ignore tags too."""
        rules = cls(normalizes, language)
        return dataclasses.replace(rules, drops_tags=normalizes and not rules.follows_whisper)

    @property
    def follows_whisper(self) -> bool:
        return self.normalizes and base_of(self.language) == "en"

    def apply(self, text: str) -> str:
        if self.follows_whisper:
            return whisper_normalize(without_tags(text) if self.drops_tags else text)
        if not self.normalizes:
            return without_tags(text) if self.drops_tags else text
        return normalize(without_tags(text) if self.drops_tags else text, self.language)

    def apply_to_set(
        self, references: Sequence[str], hypotheses: Sequence[str]
    ) -> tuple[list[str], list[str]]:
        """Returns both sides of a set. A row that is not to be scored becomes empty on both."""
        if self == ScoringRules():
            return list(references), list(hypotheses)
        pairs = [
            ("", "")
            if is_not_scored(ref)
            else (self.apply(ref), self.apply_to_hypothesis(hyp, ref))
            for ref, hyp in zip(references, hypotheses, strict=True)
        ]
        return [ref for ref, _ in pairs], [hyp for _, hyp in pairs]

    def apply_to_hypothesis(self, hypothesis: str, reference: str) -> str:
        """Also gives a word the reference's spelling, if one of the two is the other in capitals.

        So STRASSE matches Straße, although Masse does not match Maße.
        """
        found = self.apply(hypothesis)
        if not self.normalizes or self.follows_whisper or (hypothesis + reference).isascii():
            return found
        capitals = [w for w in f"{reference} {hypothesis}".split() if len(w) > 1 and w.isupper()]
        if not capitals:
            return found
        unsure = set(map(as_capitals_show, self.apply(" ".join(capitals)).split()))
        words = set(self.apply(reference).split())
        spellings = {key: w for w in sorted(words) if (key := as_capitals_show(w)) in unsure}
        return " ".join(
            w if w in words else spellings.get(as_capitals_show(w), w) for w in found.split()
        )
