"""`asrkit transcribe --stream`: feeds audio to a model in pieces, and shows partial results."""

import argparse
import itertools
import json
import logging
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrkit._base.errors import UserError
from asrkit._text.output_formats import Place, Printer
from asrkit.cli._process import StopSignals
from asrkit.cli._utterances import Inputs, Utterances
from asrkit.corpus import Index, _audio
from asrkit.corpus._native import Unreadable

if TYPE_CHECKING:
    from asrkit._decoding.audio_decoder import AudioDecoder
    from asrkit.inference import Stream

_log = logging.getLogger(__name__)

STDIN = "-"
_PIECE_SECONDS = 0.1


class _Source(NamedTuple):
    id: str
    sample_rate: int
    pieces: Iterator[NDArray[Any]]
    place: Place | None = None


def run(flags: argparse.Namespace, decoder: "AudioDecoder") -> int:
    """Streams each input in turn, and returns the exit status."""
    from asrkit.inference._stream import open_stream  # Late, as other commands need none of it.

    open_stream(decoder, flags.sample_rate)  # Fails before any output if the model cannot stream.
    printer, status = Printer(flags.format), 0
    for source in _sources(flags, flags.sample_rate or decoder.extractor.sample_rate):
        stream, samples = open_stream(decoder, source.sample_rate), 0
        show = _partial_results(source.id, stream, as_json=flags.format == "jsonl")
        try:
            with StopSignals() as signals:
                for piece in source.pieces:
                    with signals.deferred():
                        show(stream.accept(piece))
                        samples += len(piece)
        except (Unreadable, UserError) as error:
            print(f"error: {source.id}: {error}", file=sys.stderr)
            status = 2
        finally:  # Also at a signal, which is how a microphone's stream ends.
            _rewrite_line("")
            printer.print(source.id, stream.finish(), samples / source.sample_rate, source.place)
            sys.stdout.flush()
    return status


def _sources(flags: argparse.Namespace, stdin_rate: int) -> Iterator[_Source]:
    for is_stdin, paths in itertools.groupby(flags.inputs, lambda path: path == STDIN):
        if is_stdin:
            yield from (_Source("stdin", stdin_rate, _standard_input(stdin_rate)) for _ in paths)
            continue
        for listed in Inputs(list(paths), flags.allow_shell_commands, flags.format):
            utterances = Utterances(listed, flags.channel, salvages=True)
            for row, id in enumerate((corpus := utterances.corpus).ids):
                if warning := utterances.warning(row):
                    _log.warning("%s: %s", id, warning)
                rate = stdin_rate if corpus.problems[row] else int(corpus.sample_rates[row])
                yield _Source(id, rate, _pieces_of(corpus, row), utterances.place(row))


def _pieces_of(corpus: Index, row: int) -> Iterator[NDArray[np.float32]]:
    if corpus.problems[row]:
        raise UserError(corpus.problems[row])
    clip = _audio.Clip.of(corpus, row)
    size = round(_PIECE_SECONDS * clip.sample_rate)
    for part in _audio.read_in_parts(clip):
        yield from np.split(part, range(size, len(part), size))


def _standard_input(rate: int) -> Iterator[NDArray[np.int16]]:
    """Yields the 16-bit samples that have arrived on standard input, without waiting for more."""
    if sys.stdin is None or sys.stdin.isatty():
        raise UserError("nothing is piped in. It takes 16-bit little-endian mono samples.")
    odd, is_first = b"", True
    while data := os.read(sys.stdin.fileno(), 2 * round(_PIECE_SECONDS * rate)):
        if is_first and data.startswith((b"RIFF", b"fLaC", b"OggS", b"ID3", b"NIST_1A")):
            raise UserError("this is an audio file, not raw PCM. Give its path instead.")
        data, is_first = odd + data, False
        odd = data[len(data) // 2 * 2 :]
        yield np.frombuffer(data, "<i2", len(data) // 2).astype(np.int16)
    if odd:
        _log.warning("standard input ends in the middle of a 16-bit sample")


def _partial_results(id: str, stream: "Stream", as_json: bool) -> Callable[[str], None]:
    """Returns a function that shows the text so far whenever it changes."""
    last, settled = "", 0

    def show(text: str) -> None:
        nonlocal last, settled
        if as_json and (text != last or len(stream.settled) > settled):
            new, settled = stream.settled[settled:], len(stream.settled)
            line = {"id": id, "settled": new, "partial": text[settled:]}
            print(json.dumps(line, ensure_ascii=False), flush=True)
        elif text != last:
            _rewrite_line(text)
        last = text

    return show


def _rewrite_line(text: str) -> None:
    """Replaces the last line of a terminal's stderr. In a file, each version gets a line."""
    if sys.stderr.isatty():
        room = max(shutil.get_terminal_size().columns - 1, 2) // (1 if text.isascii() else 2)
        print(f"\r\x1b[K{text[-room:]}", end="", file=sys.stderr, flush=True)
    elif text:
        print(f"partial: {text[-100:]}", file=sys.stderr, flush=True)
