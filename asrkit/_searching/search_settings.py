"""What a search's settings ask of a model."""

from typing import Any

from asrkit._base.errors import UserError
from asrkit._searching.search import Search
from asrkit.hyperparams._params import gives_way


def own_setting(p: Search.Params, key: str) -> Any:
    """Returns the value of a key, or None if a user's subclass has its own of that name."""
    return getattr(p, key) if gives_way(p, key) else None


def beyond_greedy(search: Search) -> str | None:
    """Returns the name of a setting in use that greedy search cannot serve, if there is one."""
    p = search.p
    settings = {
        "a language model (lm)": p.lm and p.lm_weight,
        "a lexicon's words": search.fusion.has_words,
        "token n-grams (input.token_ngram_order)": search.fusion.has_token_ngrams,
        "hotwords": not search.fusion.is_empty,
        "an n-best list (nbest)": p.nbest > 1,
        "rescoring (rescore)": p.rescore,
        "a beam search (a beam_size above 1)": search.beam_width > 1,
    }
    return next((name for name, is_used in settings.items() if is_used), None)


def refuse_whisper_settings(p: Search.Params) -> None:
    """Raises a UserError if the settings ask for a translation or give a prompt."""
    if own_setting(p, "task") == "translate":
        raise UserError(
            "this model cannot translate. A multilingual Whisper can, such as openai/whisper-small."
        )
    if own_setting(p, "prompt"):
        raise UserError(
            "this model takes no prompt, as Whisper does. To favour names and terms, use hotwords."
        )
