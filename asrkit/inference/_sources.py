"""Loads a model that TensorFlow builds from its Params, with the search that the user asks for."""

import itertools
import logging
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from asrkit._base.errors import UserError
from asrkit._base.file_io import as_path, read_if_present
from asrkit._decoding.audio_decoder import AudioDecoder
from asrkit._pretrained import default
from asrkit._pretrained.find import find_source
from asrkit._store import tuned_search
from asrkit._store.restoring import value_of
from asrkit._store.source import Source
from asrkit._text.languages import parse_language
from asrkit._tokens.text import set_language
from asrkit.core import RunParams
from asrkit.core._multi_task import MAIN
from asrkit.core._search_options import demanding_options
from asrkit.core._task import set_search_options

_log = logging.getLogger(__name__)


def load_source(
    name: str | None, search: Mapping[str, Any], task_name: str | None, batch_seconds: float | None
) -> tuple[str, AudioDecoder, Callable[[], Iterator[Any]]]:
    """Returns a model's name and decoder, and a function that yields its weights and tuning."""
    source, p = _open(name, search, task_name)
    if batch_seconds is not None:
        p.input.Set(batch_seconds=batch_seconds, micro_batch_seconds=batch_seconds)
    model, logdir = source.model(p), source.logdir()
    weights = [model.weights[key] for key in sorted(model.weights)]
    tuned = [(logdir and read_if_present(logdir.search_file)) or b""]
    return source.name, model.audio_decoder, lambda: itertools.chain(map(value_of, weights), tuned)


def _open(
    name: str | None, search: Mapping[str, Any], task_name: str | None
) -> tuple[Source, RunParams]:
    """Returns a model's source, and its Params with the search. No weight is read yet."""
    if name is not None:
        source = find_source(name, task_name)
        return source, with_search(source.params(), with_tuned(source, task_name, search))
    if task_name is not None:
        raise UserError("the default model has one task: model_task_name needs a model")
    source = default.default_source()
    p, options = source.params(), demanding_options(search)
    for option in ("task", "prompt"):
        if option in options:
            advice = default.alternative(translates=option == "task")
            raise UserError(f"{option}={options[option]!r} needs a Whisper model. {advice}")
    if (language := options.get("language")) is not None:
        parse_language(str(language))
        try:
            set_language(p.input.Copy(), language)
        except UserError as error:
            raise UserError(f"{error} {default.alternative(translates=False)}") from None
    return source, with_search(p, search)


def with_tuned(source: Source, task_name: str | None, search: Mapping[str, Any]) -> dict[str, Any]:
    """Adds to the options of `asrkit.load` those that `asrkit tune` has kept with a run.

    A weight of 0, or a beam of 1, asks for the search without any of them.
    """
    logdir = source.logdir()
    if not logdir or search.get("lm_weight") == 0 or search.get("beam_size") == 1:
        return dict(search)
    tuned = tuned_search.read(logdir.search_file).get(task_name or MAIN, {})
    tuned = {name: value for name, value in tuned.items() if name not in search}
    if isinstance(nbest := search.get("nbest"), int) and "beam_size" in tuned:
        tuned["beam_size"] = max(tuned["beam_size"], nbest)
    for name in tuned.keys() & {"lm", "hotwords"}:
        if not as_path(str(tuned[name])).exists():
            raise UserError(
                f"{logdir.search_file} names {tuned[name]}, which is gone. Give --{name} its new "
                "place, or delete that file."
            )
    if tuned:
        _log.info("Searching as tuned: %s", ", ".join(f"{k} {v}" for k, v in tuned.items()))
    return tuned | dict(search)


def with_search(p: RunParams, search: Mapping[str, Any]) -> RunParams:
    """Changes `p` by the search options of `asrkit.load`, and returns it."""
    options = {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in search.items()}
    if (language := options.pop("language", None)) is not None:
        set_language(p.input, language)
    set_search_options(p.task, options, p.input.cls.planned_frame_seconds(p.input))
    return p
