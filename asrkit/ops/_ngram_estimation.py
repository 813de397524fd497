"""Makes an n-gram language model from a text, and from a smaller one of the user's own domain."""

import contextlib
import itertools
import logging
import tempfile
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from asrkit._base.errors import RunError, UserError
from asrkit.ops._search import Ngram, Text, TextWords

_log = logging.getLogger(__name__)

PART_SIZE = 1 << 22  # N-grams that are sorted at once.
_BLOCK_LINES = 1000
_HELD_OUT_EVERY, _MOST_HELD_OUT = 10, 10_000
_MOST_SHARE = 0.99  # Whatever a little held-out text says, the other model must count.


def estimate(
    sentences: Iterable[str],
    thresholds: Sequence[int],
    most_words: int | None = None,
    domain: Iterable[str] | None = None,
    dev: Sequence[str] = (),
) -> Ngram:
    """Returns the Kneser-Ney model of sentences whose words are parted by spaces.

    An n-gram is pruned if it occurs at most as often as its order's threshold. With a `domain`,
    the result is mixed with that text's unpruned model, in the share that suits `dev` best, or
    else every tenth sentence of the domain.
    """
    with contextlib.ExitStack() as stack:
        words = TextWords()

        def stored(lines: Iterable[str], is_domain: bool) -> Text:
            with _naming_scratch_folder():
                scratch = stack.enter_context(tempfile.TemporaryFile())
            text, lines = Text(words, scratch.fileno(), is_domain), iter(lines)
            while block := list(itertools.islice(lines, _BLOCK_LINES)):
                with _naming_scratch_folder():
                    text.add("\n".join([*block, ""]))
            return text

        if domain is not None:
            own = list(domain)
            held_out, rest = (dev, own) if dev else _split(own)
            whole, for_tuning = stored(own, True), stored(rest, True)
        general = stored(sentences, False)
        if most_words is not None:
            words.limit(most_words)
        model, unpruned = _estimated(general, thresholds), [0] * len(thresholds)
        if domain is not None:
            share = _best_share(model, _estimated(for_tuning, unpruned), held_out)
            model.mix(_estimated(whole, unpruned), share)
        return model


def log_probabilities(model: Ngram, sentences: Iterable[str]) -> NDArray[np.float64]:
    """Returns the log10 probability of each word, and of each sentence's end."""
    scores = (model.scores(each.split()) for each in sentences)
    return np.fromiter(itertools.chain.from_iterable(scores), np.float64)


@contextlib.contextmanager
def _naming_scratch_folder() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(
            f"cannot keep the text's n-grams in {tempfile.gettempdir()}: {error.strerror}. "
            "TMPDIR chooses another folder."
        ) from None


def _estimated(text: Text, thresholds: Sequence[int]) -> Ngram:
    with _naming_scratch_folder(), tempfile.TemporaryFile() as scratch:
        return text.estimate(thresholds, scratch.fileno(), PART_SIZE)


def _split(domain: Sequence[str]) -> tuple[list[str], list[str]]:
    """Returns held-out sentences, and the others."""
    if len(domain) < _HELD_OUT_EVERY:
        raise UserError(
            f"--domain has {len(domain)} sentences, and its share of the model takes "
            f"{_HELD_OUT_EVERY} to choose. Give more, or held-out sentences in --dev."
        )
    every = max(_HELD_OUT_EVERY, len(domain) // _MOST_HELD_OUT)
    return list(domain[::every]), [each for at, each in enumerate(domain) if at % every]


def _best_share(general: Ngram, domain: Ngram, held_out: Sequence[str]) -> float:
    """Returns the domain model's share of the mixture that makes `held_out` likeliest."""
    first, second = (10 ** log_probabilities(each, held_out) for each in (general, domain))

    def perplexity(share: float) -> float:
        return float(np.exp(-np.log((1 - share) * first + share * second).mean()))

    best = float(min(np.linspace(1 - _MOST_SHARE, _MOST_SHARE, 99), key=perplexity))
    _log.info(
        "The domain gets a share of %.2f. On %s held-out sentences, that has a perplexity of %.1f, "
        "the domain alone %.1f, and the general text %.1f.",
        *(best, f"{len(held_out):,}", *map(perplexity, (best, 1, 0))),
    )
    return best
