"""Makes a task's feed: its input's own, restyled, cached or packed as the run asks."""

import logging
from collections.abc import Callable

from asrkit._base.errors import UserError
from asrkit._base.user_code import user_code
from asrkit._store.logdir import Logdir
from asrkit._store.model import Model
from asrkit.core import Feed, HostShare, RepeatingFeed, RunParams
from asrkit.core._packing import packer_of
from asrkit.core._train_params import cache_gigabytes_of, keeps_style
from asrkit.corpus import Index
from asrkit.runner.train._first_pass import FirstPass
from asrkit.runner.train._frozen_blocks import CachedFeed, FrozenBlocks
from asrkit.runner.train._packed_feed import PackedFeed

_log = logging.getLogger(__name__)


def feed_of(model: Model, corpus: Index, seed: int, share: HostShare) -> Feed:
    """Returns the steps of a task's training set, in windows if the task packs them."""
    with user_code("the training set was being screened"):
        if not (packer := packer_of(model.task, model.vocabulary, model.extractor)):
            return model.input.make_feed(corpus, model.task, seed, share)
        feed = model.input.make_feed(corpus, model.task, seed, HostShare(share.host, share.hosts))
    p, window_seconds = model.input.p, packer.window_frames * model.extractor.frame_seconds
    seconds = min(p.micro_batch_seconds, p.batch_seconds / share.replicas + window_seconds)
    return PackedFeed(feed, packer, share, max(int(seconds / window_seconds + 1e-6), 1), seed)


def main_feed(
    p: RunParams,
    logdir: Logdir,
    model: Model,
    corpus: Index,
    share: HostShare,
    complete: Callable[[FirstPass], None],
    will_train: bool,
) -> Feed:
    """Returns the main task's feed. `complete` sees to it that the logdir has a pass's results."""
    feed = feed_of(model, corpus, p.train.seed, share)
    frozen = _blocks_to_cache(p, model, feed) if cache_gigabytes_of(p.train) else None
    if not (frozen or keeps_style(p.train)) or not will_train:
        return feed
    if p.train.init_from is None:
        key = "cache_gigabytes" if frozen else "keep_style"
        raise UserError(f"train.{key} needs a model to start from, in train.init_from")
    first_pass = FirstPass(p, logdir, model, corpus, corpus.rows_except(feed.unusable), frozen)
    complete(first_pass)
    if (restyled := first_pass.restyled()) is not corpus:
        feed = feed_of(model, restyled, p.train.seed, share)
    if frozen and isinstance(feed, RepeatingFeed):
        return CachedFeed(feed, frozen, first_pass.frames())
    return feed


def _blocks_to_cache(p: RunParams, model: Model, feed: Feed) -> FrozenBlocks | None:
    """Returns the frozen blocks if their output can be kept, and else says why it cannot."""
    frozen = FrozenBlocks(p.train, model)
    if not frozen.count:
        cause = "task.encoder is not a SplitLayer whose first blocks are frozen"
    elif not isinstance(feed, RepeatingFeed):
        cause = "the steps' rows are not the training set's utterances"
    elif key := feed.cause_of_variation():
        cause = f"{key} gives each epoch other features"
    else:
        _log.info("The encoder's first %d blocks are frozen, and run only once", frozen.count)
        return frozen
    _log.warning("train.cache_gigabytes is not used, since %s", cause)
    return None
