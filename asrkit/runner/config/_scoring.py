"""The keys under `train` that say what is scored and reported."""

from typing import NamedTuple

from asrkit._base.errors import UserError
from asrkit._text.languages import parse_language
from asrkit.core import RunParams, TrainParams
from asrkit.hyperparams._params import gives_way


class Scoring(NamedTuple):
    """The values of the keys with these names."""

    score_start: bool
    score_normalized: bool
    score_loss: bool
    score_seconds: float | None
    guard_corpus: str | None
    guard_language: str | None
    guard_margin: float
    report_audio: bool


def scoring_of(p: RunParams) -> Scoring:
    """Reads those keys. One that a user's recipe has defined for itself counts as unset."""
    keys = Scoring(
        *((p.train if gives_way(p.train, x) else TrainParams()).Get(x) for x in Scoring._fields)
    )
    try:
        language = keys.guard_language and parse_language(keys.guard_language)
    except UserError as error:
        raise UserError(f"train.guard_language: {error}") from None
    starts = keys.score_start or bool(keys.guard_corpus)
    return keys._replace(score_start=starts, guard_language=language)
