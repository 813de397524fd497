"""The README.md of a Hugging Face folder: the model's base, its licence and its scores."""

from collections.abc import Sequence
from pathlib import PurePath

from asrkit._store.origin import Origin
from asrkit._store.results import Result
from asrkit._text.languages import ANY_LANGUAGE, base_of
from asrkit._tokens.text import known_languages_of, language_of
from asrkit.core import RunParams
from asrkit.core._train_params import lora_of


def model_card(title: str, p: RunParams, origin: Origin | None, results: Sequence[Result]) -> str:
    """Returns the card, with the metadata that the hub reads. It has no path of this machine."""
    from huggingface_hub import ModelCardData  # Late, because most runs have no use for it.

    own = [base_of(language)] if (language := language_of(p.input)) else []
    known = known_languages_of(p.input)
    metadata = ModelCardData(
        base_model=origin.name if origin and origin.commit else None,
        language=None if ANY_LANGUAGE in known else [*dict.fromkeys([*own, *known])] or None,
        library_name="transformers",
        license=origin.licence if origin else None,
        pipeline_tag="automatic-speech-recognition",
        tags=["asrkit"],
    )
    parts = [f"---\n{metadata.to_yaml()}\n---", f"# {title}", _descent(p, origin)]
    return "\n\n".join([*parts, *_scores(p, results)]) + "\n"


def _descent(p: RunParams, origin: Origin | None) -> str:
    """Says what the model was made from, and under which licence that is."""
    if origin is None and p.train.init_from is None:
        return "A speech recogniser, trained from scratch with asrkit."
    base = f"`{origin.name if origin else PurePath(p.train.init_from or '').name}`"
    if origin and origin.commit:
        base = f"[{origin.name}](https://huggingface.co/{origin.name}) at commit {origin.commit}"
    if p.train.init_from is None:
        change = f"This is {base}, converted by asrkit without further training."
    elif lora := lora_of(p.train):
        change = f"This is {base}, fine-tuned with asrkit by LoRA of rank {lora.rank}, and merged."
    else:
        change = f"This is {base}, fine-tuned with asrkit."
    if origin and origin.licence:
        return f"{change} The base's licence is `{origin.licence}`, and covers this model too."
    return f"{change} The base's licence is not recorded: look it up before you share this model."


def _scores(p: RunParams, results: Sequence[Result]) -> list[str]:
    if not results:
        absent = "None were recorded for these weights. Only a logdir keeps a run's scores."
        return ["## Scores", absent] if p.train.init_from else []
    has_before = any(each.before is not None for each in results)
    rows = [["Set", "Utterances", "Measure", *["Before", "Beyond chance"] * has_before]]
    rows[0].insert(3 + has_before, "After" if has_before else "Score")
    rows.append(["---"] * len(rows[0]))
    for each in results:
        style = ".2%" if each.measure in ("wer", "cer", "mer", "accuracy") else ".4g"
        measure = each.measure.upper() if len(each.measure) <= 3 else each.measure
        measure += ", without case and punctuation" * each.is_normalized
        name = f"{each.dataset} ({each.corpus})" if each.corpus else each.dataset
        cells = [format(each.after, style)]
        if has_before:
            before = "" if each.before is None else format(each.before, style)
            verdict = each.paired and ("yes" if each.paired.is_beyond_chance else "no")
            cells = [before, *cells, verdict or ""]
        rows.append([name.replace("|", "/"), f"{each.utterances:,}", measure, *cells])
    note = "asrkit measured these with the run's own search. Dev also chose the checkpoint."
    return ["## Scores", "\n".join(f"| {' | '.join(row)} |" for row in rows), note]
