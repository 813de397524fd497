"""`asrkit transcribe` and `asrkit align`."""

import argparse
import contextlib
import hashlib
import signal
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from asrkit._base.errors import Interrupted, UserError
from asrkit._base.file_io import as_path
from asrkit._base.pipes import rereadable
from asrkit._pretrained.preloading import preloading
from asrkit._text.languages import parse_language
from asrkit._text.output_formats import WITH_WORDS
from asrkit.cli import _process, _streaming
from asrkit.cli._output import Output, OutputFile, open_output
from asrkit.cli._results import ResultWriter
from asrkit.cli._utterances import Inputs, Utterances
from asrkit.corpus import Index, _detect

if TYPE_CHECKING:
    from asrkit.inference._loading import LoadedModel

# The flags that are options of `asrkit.load` too.
SEARCH: dict[str, tuple[Callable[[str], object], str]] = {
    "beam_size": (int, "hypotheses to keep; 1 is greedy"),
    "nbest": (int, "the most transcripts to give, with --format=jsonl"),
    "lm": (str, "an n-gram model of words: an ARPA file, plain or gzipped"),
    "lm_weight": (float, "multiplies the language model's log probability"),
    "word_bonus": (float, "nats added for each word, with --lm"),
    "prior_weight": (float, "with --lm, how much of the tokens' own frequency to divide out"),
    "hotwords": (str, "a file of words and phrases to listen for, one on each line"),
    "hotword_bonus": (float, "nats added for each token of a hotword"),
    "decode_with": (str, "the name of the head to search with"),
    "ctc_weight": (float, "the CTC head's share of an attention head's score"),
    "window_seconds": (float, "the length of the windows that long audio is cut into"),
    "threshold": (float, "the confidence, from 0 to 1, at which a keyword spotter reports a hit"),
    "chunk_ms": (float, "a streaming model's chunk; a longer one adds delay, and is more accurate"),
}
_OTHER_OPTIONS = ("rescore", "language", "task", "prompt", "guards")
FILE_OPTIONS = ("lm", "hotwords")


def transcribe(flags: argparse.Namespace) -> int:
    if (flags.nbest or 1) > 1 and flags.format != "jsonl":
        raise UserError("only --format=jsonl has room for the alternatives of --nbest")
    if (_streaming.STDIN in flags.inputs) and not flags.stream:
        raise UserError("standard input is read as raw PCM, and only with --stream")
    if flags.sample_rate is not None and _streaming.STDIN not in flags.inputs:
        raise UserError("--sample_rate is for standard input: a file says what its own rate is")
    if flags.channel is not None and _streaming.STDIN in flags.inputs:
        raise UserError("--channel is for files: standard input is read as one channel")
    if flags.out and flags.stream:
        raise UserError("--out is for work that can be carried on. Redirect a stream with `>`.")
    require_an_input(flags.inputs)
    if flags.stream:
        return _streaming.run(flags, _load_for_format(flags).decoder)
    return _answer(flags, is_aligning=False)


def align(flags: argparse.Namespace) -> int:
    if _detect.exists(flags.corpus) and not _detect.is_corpus(flags.corpus):
        raise UserError(
            f"{flags.corpus} is not a corpus. To align one recording, put it in a folder beside a "
            ".txt file of the same name, and give that folder."
        )
    if flags.channel == "each":
        raise UserError("a transcript belongs to one channel, so give --channel its number")
    return _answer(flags, is_aligning=True)


def require_an_input(inputs: Sequence[str]) -> None:
    """Refuses inputs of which none exists. Among others, a missing file is just unreadable."""
    if not any(path == _streaming.STDIN or _detect.exists(path) for path in inputs):
        raise UserError(f"there is no file or folder {inputs[0]}")


def prepare(flags: argparse.Namespace, with_tensorflow: bool = True) -> dict[str, object]:
    """Imports what the model needs, and returns the options for its search."""
    for name in FILE_OPTIONS:
        if (path := getattr(flags, name, None)) is not None and not (
            path and as_path(path).exists()
        ):
            raise UserError(f"--{name}: there is no file {path!r}")
    if flags.language is not None:
        parse_language(flags.language)
    if with_tensorflow or flags.modules:
        _process.import_modules(flags)
    return _search_options(flags)


def _search_options(flags: argparse.Namespace) -> dict[str, object]:
    given = {name: getattr(flags, name, None) for name in [*SEARCH, *_OTHER_OPTIONS]}
    return {name: value for name, value in given.items() if value is not None}


def load(flags: argparse.Namespace) -> "LoadedModel":
    """Loads --model, with the search that the flags ask for."""
    with preloading(flags.model):
        from asrkit.inference._finding import needs_tensorflow
        from asrkit.inference._loading import load_model

        search = prepare(flags, needs_tensorflow(flags.model))
        options = flags.model_task_name, flags.batch_seconds, flags.device
        return load_model(flags.model, search, *options, owns_process=True)


def _load_for_format(flags: argparse.Namespace) -> "LoadedModel":
    model = load(flags)
    if flags.format in ("srt", "vtt", "ctm") and not model.decoder.transcriber.gives_words:
        raise UserError(f"this model gives no word times, which --format={flags.format} needs")
    return model


def _answer(flags: argparse.Namespace, is_aligning: bool) -> int:
    """Transcribes or aligns the inputs, and returns the exit status."""
    with _process.StopSignals() as signals, open_output(flags.out, flags.format) as output:
        corpora: Inputs | list[Index] = (
            [_detect.open_corpus(flags.corpus, flags.allow_shell_commands)]
            if is_aligning
            else Inputs(flags.inputs, flags.allow_shell_commands, flags.format)
        )
        model = _load_for_format(flags)
        from asrkit._decoding.audio_decoder import OnWords, Result, utterance_bar

        def answer(corpus: Index, on_words: OnWords) -> Iterable[list[Result]]:
            if is_aligning:
                return model.decoder.align_corpus(corpus)
            return model.decoder.transcribe_corpus(corpus, flags.format in WITH_WORDS, on_words)

        if isinstance(output, OutputFile):
            output.begin(settings(flags, model, "align" if is_aligning else "transcribe"))
        total = len(corpora) if isinstance(corpora, Inputs) else len(corpora[0])
        with utterance_bar("Aligning" if is_aligning else "Transcribing", total) as bar:
            writer = ResultWriter(output, flags.format, signals, bar, uses_texts=is_aligning)
            with advising_to_carry_on(output):
                for corpus in corpora:
                    writer.write(Utterances(corpus, flags.channel, not is_aligning), answer)
        return writer.finish()


@contextlib.contextmanager
def advising_to_carry_on(output: Output) -> Iterator[None]:
    """Adds to an interrupt's message that the work is not lost, if that is so."""
    try:
        yield
    except KeyboardInterrupt as stop:
        if not isinstance(output, OutputFile):
            raise
        number = stop.signal if isinstance(stop, Interrupted) else signal.SIGINT
        raise Interrupted(number, "Run the same command again to carry on.") from None


def settings(flags: argparse.Namespace, model: "LoadedModel", command: str) -> dict[str, object]:
    """Returns what the results depend on, apart from the inputs, by the names that a user knows."""
    options = _search_options(flags) | {"channel": flags.channel}
    for name in (each for each in FILE_OPTIONS if each in options):
        with rereadable(as_path(str(options[name]))).open("rb") as file:
            options[name] = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
    named = {f"--{name}": value for name, value in options.items()}
    return {"command": command, "model or checkpoint": model.checksum(), **named}
