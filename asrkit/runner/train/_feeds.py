"""Makes a task's feed: its input's own, restyled, cached or packed as the run asks."""

import logging
from collections.abc import Callable

from asrkit._base.errors import UserError
from asrkit._base.user_code import user_code
from asrkit._store.first_pass import FRAMES, FirstPassFiles
from asrkit._store.logdir import Logdir
from asrkit._store.model import Model
from asrkit.core import Feed, HostShare, RepeatingFeed, RunParams
from asrkit.core._packing import packer_of
from asrkit.core._train_params import (
    cache_gigabytes_of,
    cuts_long_rows,
    features_on_device_of,
    keeps_style,
)
from asrkit.corpus import Index
from asrkit.inputs._feed import SpeechFeed
from asrkit.runner.train._first_pass import FirstPass
from asrkit.runner.train._frozen_blocks import CachedFeed, FrozenBlocks
from asrkit.runner.train._long_rows import LongRows
from asrkit.runner.train._packed_feed import PackedFeed, WindowRoom
from asrkit.runner.train._passes import Pass

_log = logging.getLogger(__name__)


def feed_of(model: Model, corpus: Index, seed: int, share: HostShare) -> Feed:
    """Returns the steps of a task's training set, in windows if the task packs them."""
    with user_code("the training set was being screened"):
        if not (packer := packer_of(model.task, model.vocabulary, model.extractor)):
            return model.input.make_feed(corpus, model.task, seed, share)
        feed = model.input.make_feed(corpus, model.task, seed, HostShare(share.host, share.hosts))
    p, window_seconds = model.input.p, packer.window_frames * model.extractor.frame_seconds
    room = WindowRoom(window_seconds, p.batch_seconds / share.replicas, p.micro_batch_seconds)
    return PackedFeed(feed, packer, share, room, seed)


def main_feed(
    p: RunParams,
    logdir: Logdir,
    model: Model,
    corpus: Index,
    share: HostShare,
    complete: Callable[[Pass], None],
    will_train: bool,
) -> tuple[Feed, Index]:
    """Returns the main task's feed, and the training set as that has it.

    `complete` sees to it that the logdir has all of a pass's results.
    """
    keys = {
        "cache_gigabytes": cache_gigabytes_of(p.train),
        "keep_style": keeps_style(p.train),
        "cut_long_rows": cuts_long_rows(p.train),
    }
    if not (asked := [key for key, value in keys.items() if value]):
        return feed_of(model, corpus, p.train.seed, share), corpus
    if p.train.init_from is None:
        raise UserError(f"train.{asked[0]} needs a model to start from, in train.init_from")
    if cuts_long_rows(p.train):
        complete(long_rows := LongRows(p, logdir, model, corpus))
        corpus = long_rows.cut()
    feed = feed_of(model, corpus, p.train.seed, share)
    if not will_train:
        return feed, corpus
    frozen = _blocks_to_cache(p, model, feed) if cache_gigabytes_of(p.train) else None
    first_pass = FirstPass(p, logdir, model, corpus, corpus.rows_except(feed.unusable), frozen)
    if frozen and not share.host:
        first_pass.files.delete_frames(but=[each.digest for each in first_pass.parts])
    complete(first_pass)
    if (restyled := first_pass.restyled()) is not corpus:
        feed = feed_of(model, restyled, p.train.seed, share)
    if frozen and isinstance(feed, RepeatingFeed):
        feed = CachedFeed(feed, frozen, first_pass.results(FRAMES))
    return feed, restyled


def place_features(p: RunParams, feed: Feed, share: HostShare, is_accelerator: bool) -> None:
    """Applies `train.features_on_device` to a task's feed."""
    asked = features_on_device_of(p.train)
    if not (is_accelerator and share.static if asked is None else asked):
        return
    if not share.static:
        raise UserError("train.features_on_device needs train.xla:True")
    obstacle: str | None = "the packing or caching of this task's batches"
    if isinstance(feed, SpeechFeed):
        obstacle = feed.move_features_to_device()
    if obstacle and asked:
        raise UserError(f"train.features_on_device is True, but {obstacle} needs the host")
    if obstacle:
        _log.info("The host computes the features, since %s needs it", obstacle)
    else:
        _log.info("The step computes the features, from 16-bit samples")


def clean_up(p: RunParams, logdir: Logdir) -> None:
    """Deletes the frozen blocks' output, once a run has ended."""
    if cache_gigabytes_of(p.train):
        FirstPassFiles(logdir.first_pass).delete_frames()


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
