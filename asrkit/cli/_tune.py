"""`asrkit tune`: chooses a search's settings on a Dev set, and keeps them with the run."""

import argparse
import logging
import shlex
from typing import TYPE_CHECKING

from asrkit._base import text_files
from asrkit._base.errors import UserError
from asrkit._base.file_io import absolute, as_path
from asrkit._base.pipes import is_pipe
from asrkit._store.about import About
from asrkit.cli import _process, _transcribe
from asrkit.corpus import Corpus, DataOptions
from asrkit.corpus._audio import Clip
from asrkit.corpus._dataset import index_of
from asrkit.corpus._index import Kind

if TYPE_CHECKING:
    from asrkit._store.logdir import Logdir

_log = logging.getLogger(__name__)

Dev = list[tuple[Clip, str]]


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "corpus",
        type=_process.location,
        nargs="?",
        metavar="DEV",
        help="a corpus, or its Dev split if it has splits (default: the run's own Dev set)",
    )
    parser.add_argument(
        "--seconds",
        type=_process.positive,
        default=1800.0,
        metavar="S",
        help="the most audio to tune on; a longer set gives a sample (default: %(default)g)",
    )


def run(flags: argparse.Namespace) -> None:
    if flags.lm_weight == 0:
        raise UserError("--lm_weight=0 leaves out the language model, and so nothing to tune")
    dev = _listed(flags) if flags.corpus else None
    given = _transcribe.prepare(flags)
    from asrkit._pretrained.find import find_source
    from asrkit._store import tuned_search
    from asrkit.core._multi_task import MAIN
    from asrkit.inference._search_tuning import tune

    logdir, task_name = find_source(flags.model).logdir(), flags.model_task_name or MAIN
    dev = dev or _of_run(logdir, "" if task_name == MAIN else f"_{task_name}")
    if any(clip.kind & Kind.FEATURES for clip, _ in dev):
        raise UserError("Lingvo's records hold features, and tuning needs audio")
    decoder = _transcribe.load(flags).decoder
    found = tune(decoder, dev, flags.seconds, flags.language, given)
    print(
        f"{found.rate.upper()}: {found.without_lm:.2%} without the language model, "
        f"{found.before:.2%} with it, {found.after:.2%} tuned."
    )
    earlier = tuned_search.read(logdir.search_file).get(task_name, {}) if logdir else {}
    options = earlier | given | found.setting._asdict()
    files = {x: as_path(str(options[x])) for x in _transcribe.FILE_OPTIONS if x in options}
    options |= {name: str(absolute(path)) for name, path in files.items()}
    shown = " ".join(
        f"--{name}" if value is True else f"--{name}={shlex.quote(str(value))}"
        for name, value in options.items()
    )
    if found.after >= found.without_lm:
        print("The language model does not help on this set, so nothing is changed.")
    elif not logdir or any(map(is_pipe, files.values())):
        print(f"Give these to `asrkit transcribe`, or to `asrkit export --format=bundle`: {shown}")
    else:
        tuned_search.write(logdir.search_file, task_name, options)
        print(f"{logdir.path} now loads with: {shown}")


def _listed(flags: argparse.Namespace) -> Dev:
    """Returns the utterances of the corpus on the command line."""
    data = DataOptions(flags.corpus, flags.allow_shell_commands)
    corpus = index_of(Corpus.Params(path=flags.corpus, split="dev"), data)
    if problems := corpus.known_problems():
        first = corpus.describe(*next(iter(problems.items())))
        if len(problems) == len(corpus):
            raise UserError(f"no row has both audio and a transcript. The first is {first}")
        _log.warning("%s bad rows are left out, such as %s", f"{len(problems):,}", first)
    return [(Clip.of(corpus, x), corpus.texts[x]) for x in corpus.rows_except(problems).tolist()]


def _of_run(logdir: "Logdir | None", suffix: str) -> Dev:
    """Returns the utterances that a run's decoder has scored as Dev."""
    from asrkit._store.scores import Scores

    scores = logdir and Scores(logdir.path / f"decoder_dev{suffix}")
    about = scores and scores.references_file.exists() and About.load(scores.about_file)
    if not (scores and about and about.clips):
        raise UserError("this model has no record of a Dev set, so name one after its flags")
    lines = list(text_files.all_lines(scores.references_file))
    if len(lines) != len(about.ids):
        raise UserError(f"{scores.references_file} is damaged, so name a Dev set after the flags")
    texts = [line.removeprefix(id).strip() for id, line in zip(about.ids, lines, strict=True)]
    return [(Clip(*clip), text) for clip, text in zip(about.clips, texts, strict=True)]
