"""The tokenizer of a keyword spotter."""

import logging
from collections.abc import Iterable

from asrkit._base.errors import UserError, suggest
from asrkit._text.keywords import keywords_in
from asrkit._text.normalization import normalize
from asrkit._tokens.built_in import Labels
from asrkit.core import Assets, _assets
from asrkit.core._vocabulary import RESERVED, UNKNOWN
from asrkit.hyperparams import Define

_log = logging.getLogger(__name__)

_FILLERS = {
    "",
    "background",
    "background noise",
    "negative",
    "noise",
    "other",
    "silence",
    "unknown",
}
_MOST_KEYWORDS = 100  # That are taken without being named.


class KeywordLabels(Labels):
    """A token for a clip that is one keyword, and none for any other speech or sound.

    A longer text that holds a keyword is unknown, and is not trained on.
    """

    class Params(Labels.Params):
        keywords: tuple[str, ...] = Define(
            (),
            "The labels to spot. With none, all but other, unknown, negative, silence, noise and "
            "background.",
        )

    @classmethod
    def fit_assets(cls, p: Params, texts: Iterable[str]) -> Assets:  # type: ignore[override]
        labels = set(texts)
        keywords = p.keywords or [
            x for x in labels if normalize(x.replace("_", " ")) not in _FILLERS
        ]
        for absent in sorted(set(keywords) - labels):
            hint = suggest(absent, sorted(labels, key=len)[:_MOST_KEYWORDS])
            raise UserError(f"input.tokenizer.keywords has {absent!r}, which no clip is. {hint}")
        if not keywords or (len(keywords) > _MOST_KEYWORDS and not p.keywords):
            raise UserError(
                f"the training set has {len(keywords):,} labels that could be keywords. Name them, "
                "as in input.tokenizer.keywords:('yes','no')."
            )
        if labels == set(keywords):
            _log.warning(
                "every clip is a keyword, so other words will often pass for one. Add clips of "
                "them with the label `other`."
            )
        _log.info("The keywords are %s", ", ".join(keywords := sorted(set(keywords))))
        return {_assets.TOKENS: _assets.dump(tokens=[*RESERVED, *keywords])}

    def assets_to_keep(self, texts: Iterable[str]) -> Assets:
        return {}  # Which labels are keywords is for the new run to say.

    def encode(self, text: str) -> list[int]:
        if not (found := keywords_in(text, self.vocabulary[len(RESERVED) :])):
            return []
        return [self._ids[found[0]] if normalize(found[0]) == normalize(text) else UNKNOWN]
