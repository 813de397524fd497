"""`asrkit label`: unlabelled audio becomes a manifest of segments with the model's transcripts."""

import argparse
import logging
import statistics
from collections.abc import Iterable

from tqdm import tqdm

from asrkit._base.errors import UserError
from asrkit._base.file_io import absolute, as_path
from asrkit._base.pipes import is_pipe
from asrkit._decoding.preparing import cutting
from asrkit._text.output_formats import Place
from asrkit._text.punctuation import is_lone_mark
from asrkit._text.transcripts import Transcript
from asrkit._text.writing_systems import join_words
from asrkit.cli import _process, _transcribe
from asrkit.cli._output import MANIFEST, Output, OutputFile, open_output
from asrkit.cli._results import ResultWriter
from asrkit.cli._utterances import Inputs, Utterances
from asrkit.corpus import Index, _manifest_writing, _splits
from asrkit.corpus._audio import Clip

_log = logging.getLogger(__name__)


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        type=_process.location,
        nargs="+",
        metavar="INPUT",
        help="an audio file, a folder of them, or a corpus",
    )
    add_manifest_flags(parser, "the manifest to write; run the command again to carry it on")


def add_manifest_flags(parser: argparse.ArgumentParser, out_help: str) -> None:
    """Adds the flags that `segment` has too."""
    parser.add_argument(
        "--out", type=_process.local_path, required=True, metavar="FILE", help=out_help
    )
    parser.add_argument(
        "--max_seconds",
        type=_process.positive,
        default=20.0,
        metavar="S",
        help="the length of the longest segment (default: %(default)g)",
    )
    parser.add_argument(
        "--min_confidence",
        type=_process.fraction,
        default=0.0,
        metavar="P",
        help="leave out segments with less confidence than this, from 0 to 1",
    )


def require_files(inputs: Iterable[str]) -> None:
    """Refuses audio that would be gone before anyone could read the manifest."""
    for each in inputs:
        if each in ("-", "/dev/stdin") or is_pipe(as_path(each)):
            raise UserError(f"{each} is a pipe, which a manifest cannot name. Save it as a file.")


def run(flags: argparse.Namespace) -> int:
    require_files(flags.inputs)
    _transcribe.require_an_input(flags.inputs)
    with _process.StopSignals() as signals, open_output(flags.out, MANIFEST) as output:
        corpora = Inputs(
            flags.inputs, flags.allow_shell_commands, MANIFEST, str(absolute(flags.out))
        )
        model = _transcribe.load(flags)
        from asrkit._decoding.audio_decoder import utterance_bar
        from asrkit._decoding.preparing.stretches import in_stretches

        model.decoder.transcriber.require_words()
        if isinstance(output, OutputFile):
            limits = {"--max_seconds": flags.max_seconds, "--min_confidence": flags.min_confidence}
            output.begin(_transcribe.settings(flags, model, "label") | limits)
        with utterance_bar("Labelling", len(corpora)) as bar:
            writer = _SegmentWriter(output, signals, bar, flags)
            with _transcribe.advising_to_carry_on(output):
                for corpus in corpora:
                    _manifest_writing.require_audio(corpus)
                    utterances = Utterances(corpus, flags.channel, salvages=True)
                    utterances.divide(*in_stretches(utterances.corpus))
                    writer.splits = _held_out_subsets(corpus)
                    writer.write(utterances, lambda x, _: model.decoder.transcribe_corpus(x, True))
        return writer.finish()


def _held_out_subsets(corpus: Index) -> dict[str, str]:
    """Returns the split of each subset that a corpus with a training set keeps out of it."""
    splits = _splits.of_subsets(corpus.subsets.coded()[0])
    return {k: v for k, v in splits.items() if v != "train" and "train" in splits.values()}


class _SegmentWriter(ResultWriter):
    """Writes each transcript as the segments that it is cut into."""

    def __init__(
        self, output: Output, signals: _process.StopSignals, bar: tqdm, flags: argparse.Namespace
    ) -> None:
        super().__init__(output, MANIFEST, signals, bar, uses_texts=False)
        self._flags = flags
        self.splits: dict[str, str] = {}  # By subset, for the present corpus.
        self._num_segments = self._num_doubtful = self._num_long_words = 0
        self._heard_seconds = self._kept_seconds = 0.0

    def _print(self, corpus: Index, row: int, transcript: Transcript, place: Place) -> None:
        clip, words, flags = Clip.of(corpus, row), transcript.words, self._flags
        self._heard_seconds += (seconds := clip.num_samples / clip.sample_rate)
        pieces = cutting.pieces_of(words)
        spans = cutting.choose_spans(pieces, seconds, flags.max_seconds, cutting.KEEP_ALL)
        self._num_long_words += len(words) - sum(len(words[each.pieces]) for each in spans)
        clip = _manifest_writing.as_file(clip, flags.out) if spans else clip
        others = {
            "language": transcript.language,
            "speaker": corpus.speakers[row],
            "split": self.splits.get(corpus.subsets[row]),
        }
        for own, start, end in spans:
            said = [each.confidence for each in words[own] if not is_lone_mark(each.word)]
            confidence = round(statistics.fmean(said or [0]), 4)
            if not said or confidence < flags.min_confidence:
                self._num_doubtful += 1
                continue
            self._num_segments += 1
            self._kept_seconds += end - start
            fields = _manifest_writing.place_fields(clip, (start, end))
            fields |= {"text": join_words(x.word for x in words[own]), "confidence": confidence}
            fields |= {name: value for name, value in others.items() if value}
            self._output.write(_manifest_writing.json_line(fields))

    def finish(self) -> int:
        status = super().finish()
        if self._heard_seconds:
            times = map(duration_in_words, (self._kept_seconds, self._heard_seconds))
            _log.info("Wrote %s segments: %s of the %s", f"{self._num_segments:,}", *times)
        if self._num_doubtful:
            _log.info("Left out %s segments for their low confidence", f"{self._num_doubtful:,}")
        if self._num_long_words:
            _log.warning("left out %d words that last over --max_seconds", self._num_long_words)
        return status


def duration_in_words(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} minutes" if seconds < 7200 else f"{seconds / 3600:,.2f} hours"
