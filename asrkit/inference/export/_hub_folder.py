"""Writes a model as a folder that transformers loads, and checks it by loading that again."""

import gc
import json
import logging
from collections.abc import Sequence
from pathlib import Path

from asrkit._base.resources import require_disk
from asrkit._pretrained.exporter import Checkpoint, exporter_for
from asrkit._pretrained.hub import HubFiles
from asrkit._pretrained.importer import open_checkpoint
from asrkit._store.restoring import value_of
from asrkit._store.source import Source
from asrkit._store.tensor_files import write_tensors
from asrkit._tokens.text import language_of
from asrkit.core import RunParams
from asrkit.corpus import Index
from asrkit.inference.export import _check
from asrkit.inference.export._model_card import model_card

_log = logging.getLogger(__name__)


def write_hub_folder(
    source: Source, p: RunParams, folder: Path, title: str, corpora: Sequence[Index]
) -> tuple[int, str]:
    """Writes and checks the folder. Returns the model's sample rate and the check's verdict."""
    exporter = exporter_for(p, source.assets())
    _warn_of_what_is_left_out(p, exporter.head_name)
    p = p.Copy()
    p.task.Get("search").Set(beam_size=1, nbest=1, lm=None, hotwords=None, guards=False)
    model = source.model(p)
    _log.info("Exporting %s", source.name)
    card = model_card(title, p, source.origin(), source.results())
    _write(folder, exporter.checkpoint({k: value_of(v) for k, v in model.weights.items()}), card)

    clips = _check.clips(corpora, rate := model.input.sample_rate)
    expected, window = _check.outputs(model, clips), model.audio_decoder.transcriber.window_seconds
    del model  # There may not be memory for two. Its graphs refer to it in circles.
    gc.collect()
    written = open_checkpoint(HubFiles(str(folder), folder))
    again = written.params().Set(**{"task.search": p.task.Get("search")})
    again.Set(**{"input.language": language_of(p.input), "task.search.window_seconds": window})
    return rate, _check.of_hub_folder(expected, written.model(again), clips)


def _warn_of_what_is_left_out(p: RunParams, head: str) -> None:
    if len(p.task.Get("heads")) > 1 or p.other_tasks:
        _log.warning("the export has only task.%s, which decodes. A bundle keeps every head.", head)
    search = p.task.Get("search")
    if search.lm or search.hotwords or search.prompt or (search.beam_size or 1) > 1:
        _log.warning(
            "the export has no beam, language model, hotwords or prompt. A bundle keeps this "
            "model's own search."
        )


def _write(folder: Path, checkpoint: Checkpoint, card: str) -> None:
    size = sum(each.nbytes for each in checkpoint.tensors.values())
    require_disk(folder.parent, size, "the export", "Make room, or choose another --out.")
    folder.mkdir()
    write_tensors(folder / "model.safetensors", checkpoint.tensors)
    for name, content in (checkpoint.files | {"README.md": card.encode()}).items():
        if not isinstance(content, bytes):
            content = (json.dumps(content, ensure_ascii=False, indent=1) + "\n").encode()
        (folder / name).write_bytes(content)
