"""The trainer job in each of its roles: alone, a synchronous worker, a server or its worker."""

import contextlib
import functools
import logging
import time
from collections.abc import Callable, Collection, Iterator, Mapping

import tensorflow as tf

from asrkit._base.errors import RunError, UserError
from asrkit._store.logdir import Logdir
from asrkit._store.model import Model
from asrkit.core import Feed, HostShare, RunParams
from asrkit.core._input import OnLost
from asrkit.core._multi_task import MAIN
from asrkit.core._train_params import is_deterministic
from asrkit.corpus import Index
from asrkit.runner.cluster import _proxies
from asrkit.runner.cluster._devices import Devices, Replicas
from asrkit.runner.cluster._health import Peers, require_free_port
from asrkit.runner.cluster._spec import Cluster
from asrkit.runner.config import _skipped
from asrkit.runner.monitor._stopwatch import Stopwatch
from asrkit.runner.train import _set_up
from asrkit.runner.train._device_fit import DeviceFit, Record, fits_device
from asrkit.runner.train._feeds import clean_up, feed_of, main_feed, place_features
from asrkit.runner.train._groups import WeightGroups
from asrkit.runner.train._lanes import lanes_of
from asrkit.runner.train._learner import Outcome, Skips, SyncLearner
from asrkit.runner.train._loop import Trainer
from asrkit.runner.train._parameter_servers import (
    LINGER_SECONDS,
    ControlChannel,
    ServerLearner,
    Shards,
    serve,
)
from asrkit.runner.train._passes import Pass
from asrkit.runner.train._replica_graph import uses_xla
from asrkit.runner.train._set_up import Corpora
from asrkit.runner.train._signals import StopSignals
from asrkit.runner.train._task_sampling import TaskFeeds

_log = logging.getLogger(__name__)


def open_replicas(devices: Devices, cluster: Cluster | None) -> Replicas:
    """Opens a synchronous worker's port. It must come before TensorFlow runs anything."""
    if cluster:
        _proxies.bypass_for(cluster)
    if cluster and cluster.listens:
        require_free_port(cluster)
    return Replicas(devices, None if cluster and cluster.servers else cluster)


class Training:
    """The trainer job of one process."""

    def __init__(
        self,
        p: RunParams,
        logdir: Logdir,
        replicas: Replicas,
        cluster: Cluster | None,
        profiled: range,
        given_keys: Collection[str] = (),
    ) -> None:
        """`given_keys` are those that the user's overrides set."""
        self._given_keys = given_keys
        self._p, self._logdir, self._cluster = p, logdir, cluster
        self._replicas, self._profiled = replicas, profiled
        folder = f"profile-{cluster.task}" if cluster else "profile"
        self._watch = Stopwatch(profiled, logdir.train / folder)
        self._was_finished = self._is_finished()  # Then no peer of an asynchronous run would wait.
        self._xla = uses_xla(p, self._replicas)
        if is_deterministic(p.train):
            tf.random.set_seed(p.train.seed)  # Without one, no weight could be drawn.
            tf.config.experimental.enable_op_determinism()
        if cluster and cluster.role == "ps":
            self._server = serve(cluster.address)
        elif self._xla or p.train.precision != "float32" or self._replicas.kind != "CPU":
            how = "with" if self._xla else "without"
            cores = f" on {self._replicas.devices} TPU cores" if replicas.kind == "TPU" else ""
            precision = "" if fits_device(p, replicas) else f" in {p.train.precision},"
            _log.info("Training%s%s %s XLA", cores, precision, how)

    @contextlib.contextmanager
    def joined(self) -> Iterator[None]:
        """Within this block, the loss of a peer ends the process."""
        cluster, p = self._cluster, self._p.train
        with contextlib.ExitStack() as stack:
            stack.callback(self._watch.close)
            if cluster and not cluster.servers:
                stack.enter_context((peers := Peers(cluster, p.peer_seconds)).watched())
                peers.greet(lambda: self._replicas.gather(0))
            elif cluster and not self._was_finished:
                peers = Peers(cluster, p.peer_seconds)
                stack.enter_context(peers.watched(self._is_finished))
                self._board = ControlChannel(cluster.servers[0], p, len(cluster.workers))
                peers.greet(self._board.has_notice)
                if cluster.role == "worker":
                    stack.enter_context(self._board.heartbeat())
            yield

    def run(
        self,
        corpora: Callable[[], Corpora],
        after_checkpoint: Callable[[], None],
        check_model: Callable[[Model], None],
    ) -> None:
        """Trains in this process's role. The leader holds the logdir's lock already."""
        cluster = self._cluster
        if not (cluster and cluster.servers):
            self._as_replica(corpora(), after_checkpoint, check_model)
        elif self._was_finished:
            if cluster.leads:
                _set_up.prepare(self._p, self._logdir, corpora())
            if not self._is_finished():
                raise RunError("the last checkpoint was damaged. Start every process again.")
            _log.info("The run is finished already")
        elif cluster.leads:
            self._as_first_server(cluster, corpora(), after_checkpoint)
        elif cluster.role == "ps":
            self._as_other_server()
        else:
            self._as_worker(cluster, corpora(), after_checkpoint)

    def _is_finished(self) -> bool:
        return self._logdir.is_finished(self._p.train)

    def _check_profiled(self, saved: int) -> None:
        """Warns if --profile_steps is outside this run. An error would keep it from resuming."""
        chosen, last = self._profiled, self._p.train.max_steps
        if chosen and (chosen[-1] <= saved or chosen[0] > last):
            _log.warning(
                "--profile_steps records nothing: this run goes from step %d to %d", saved, last
            )

    def _as_replica(
        self,
        corpora: Corpora,
        after_checkpoint: Callable[[], None],
        check_model: Callable[[Model], None],
    ) -> None:
        p, logdir, replicas = self._p, self._logdir, self._replicas
        step = _set_up.prepare(p, logdir, corpora) if replicas.host == 0 else 0
        step = int(replicas.gather(step)[0])
        self._check_profiled(step)
        if replicas.hosts > 1:
            own = _set_up.fingerprint(p, logdir, corpora)
            own |= {"number of devices": replicas.devices, "kind of device": replicas.kind == "CPU"}
            for host, theirs in enumerate(replicas.gather(list(own.values())).tolist()):
                _require_same(own, dict(zip(own, theirs, strict=True)), f"worker {host}")
        with replicas.strategy.scope():
            model, base = _set_up.first_model(p, logdir, step, leads=replicas.host == 0)
        parts = replicas.devices * lanes_of(p, replicas)
        share = HostShare(replicas.host, replicas.hosts, parts, self._xla)
        load_start = self._start_loader(model, step)

        def complete(work: Pass) -> None:
            work.run(replicas.host, replicas.hosts, load_start)
            replicas.gather(0)

        feeds = self._feeds(model, corpora, share, complete, step)
        if replicas.host == 0 and not step:
            _set_up.describe(p, logdir, model, feeds)
        check_model(model)
        learner = SyncLearner(p, model, feeds, replicas, self._watch, base, self._record(step))
        Trainer(p, logdir, step, learner, replicas).run(base.lending_to(after_checkpoint))
        base.release()  # For the scoring that follows.
        if replicas.host == 0:
            clean_up(p, logdir)

    def _as_first_server(
        self, cluster: Cluster, corpora: Corpora, after_checkpoint: Callable[[], None]
    ) -> None:
        p, logdir = self._p, self._logdir
        step = _set_up.prepare(p, logdir, corpora)
        self._check_profiled(step)
        model, base = _set_up.first_model(p, logdir, step, leads=True)
        load_start = self._start_loader(model, step)
        feeds = self._feeds(model, corpora, HostShare(), lambda x: x.run(0, 1, load_start), step)
        base.release()  # Each worker reads its own.
        if not step:
            _set_up.describe(p, logdir, model, feeds)
        fingerprint = _set_up.fingerprint(p, logdir, corpora)
        groups = WeightGroups(p.train, model.weights)
        learner = ServerLearner(p.train, groups, base, cluster.servers, self._board, fingerprint)
        Trainer(p, logdir, step, learner, self._replicas).run(after_checkpoint)
        self._board.close()
        clean_up(p, logdir)
        time.sleep(LINGER_SECONDS)

    def _as_other_server(self) -> None:
        """Serves to the end, even after a signal, since a checkpoint needs its weights."""
        signals = StopSignals()
        with signals.installed():
            while not self._is_finished():
                if signals.received:
                    self._board.send(signals.received)
                time.sleep(0.5)
        time.sleep(LINGER_SECONDS)

    def _as_worker(
        self, cluster: Cluster, corpora: Corpora, after_checkpoint: Callable[[], None]
    ) -> None:
        """Trains against the parameter servers. Of n workers, each takes every n-th batch."""
        p, logdir, board, replicas = self._p, self._logdir, self._board, self._replicas
        if (notice := board.first_notice()) is None:
            return
        _require_same(_set_up.fingerprint(p, logdir, corpora), notice["fingerprint"], "ps 0")
        with replicas.strategy.scope():
            model, base = _set_up.resumed_model(p, logdir)
        after_checkpoint = base.lending_to(after_checkpoint)
        share = HostShare(devices=replicas.devices * lanes_of(p, replicas), static=self._xla)
        feeds = self._feeds(model, corpora, share, lambda _: None, notice["step"])  # ps 0 ran it.
        groups = WeightGroups(p.train, model.weights)
        shards, skips = Shards(cluster.servers, p.train, groups, base.others), Skips()
        fit = DeviceFit(p, model, feeds, replicas, self._record(notice["step"]))
        fit.dry_run()

        @tf.function(autograph=False)
        def assign(values: Mapping[str, tf.Tensor]) -> None:
            for name, variable in base.others.items():
                variable.assign(values[name], read_value=False)

        count, updates = len(cluster.workers), notice["step"]
        numbers = range(updates - updates % count + cluster.task, 2**62, count)
        _log.info("Training from step %d. ps 0 shows the progress.", updates)
        look_at = 0.0
        with contextlib.closing(fit.steps(numbers)) as steps:
            for number in numbers:
                with self._watch.step(number + 1, steps) as step:
                    if board.is_closed:
                        return
                    assign({name: tf.constant(each) for name, each in shards.weights().items()})
                    compute = functools.partial(
                        fit.gradients.compute, number=number + 1, loss_scale=skips.loss_scale
                    )
                    values, metrics, finite = fit.attempt(compute, step, steps)
                    skips.count(finite)
                    if board.is_closed:
                        return
                    if values is not None:
                        own = replicas.strategy.experimental_local_results(values)[0]
                        updates = max(updates, board.notice()["step"]) + 1  # The notice may lag.
                        shards.update(own.numpy(), updates)
                timing = self._watch.last
                board.send(Outcome(metrics, finite, step.audio_seconds, step.epochs, timing))
                if time.monotonic() > look_at:
                    after_checkpoint()
                    look_at = time.monotonic() + 1

    def _record(self, step: int) -> Record | None:
        if not (fits_device(self._p, self._replicas) and self._will_train(step)):
            return None
        file = self._logdir.device_file(self._cluster.task if self._cluster else 0)
        return Record(file, self._given_keys, is_resumed=step > 0)

    def _will_train(self, step: int) -> bool:
        p = self._p.train
        return step < p.max_steps and not self._logdir.stop_requested(p.early_stop_steps)

    def _start_loader(self, model: Model, step: int) -> Callable[[], None]:
        """Returns what gives a model the starting weights, which a new run's has already."""
        return functools.cache(
            lambda: _set_up.load_start(self._p, self._logdir, model, step) if step else None
        )

    def _feeds(
        self,
        model: Model,
        corpora: Corpora,
        share: HostShare,
        complete: Callable[[Pass], None],
        step: int,
    ) -> TaskFeeds:
        p, logdir, feeds, on_lost = self._p, self._logdir, {}, {}
        will_train = self._will_train(step)
        for number, (name, corpus) in enumerate(corpora.items()):
            if name == MAIN:
                made = main_feed(p, logdir, model, corpus, share, complete, will_train)
                feeds[name], corpus = made
            else:
                seed = (p.train.seed + 1009 * number) % 2**31
                feeds[name] = feed_of(model.of_task(name), corpus, seed, share)
            if not (self._cluster and self._cluster.role == "ps"):
                place_features(p, feeds[name], share, self._replicas.kind != "CPU")
            on_lost[name] = self._list_skipped(name, corpus, feeds[name])
        return TaskFeeds(self._p, feeds, on_lost)

    def _list_skipped(self, task_name: str, corpus: Index, feed: Feed) -> OnLost:
        """Lists the unusable utterances, and returns what adds those that are lost later.

        In a cluster the leader lists the first, and each other process only what it loses.
        """
        _skipped.require_some(corpus, feed.unusable, "for training")
        stem = "skipped" if task_name == MAIN else f"skipped_{task_name}"
        reasons, name = feed.unusable, f"{stem}.txt"
        if self._cluster and not self._cluster.leads:
            reasons, name = {}, f"{stem}-{self._cluster.task}.txt"
        skipped = _skipped.Skipped(corpus, reasons, "are not trained on", self._logdir.train / name)
        bad_at_start, most = len(corpus.bad_rows()), self._p.train.max_skipped

        def lose(row: int, reason: str) -> None:
            skipped.add(row, reason)
            if (bad := bad_at_start + skipped.lost) > most * len(corpus):
                raise RunError(
                    f"{bad:,} of {len(corpus):,} utterances are bad by now, which is more than "
                    f"train.max_skipped ({most:g}). The last: {reason}. Mend them, or raise "
                    "train.max_skipped, and run the command again."
                )

        return lose


def _require_same(own: Mapping[str, int], theirs: Mapping[str, float], peer: str) -> None:
    for what in own:
        if own[what] != theirs.get(what):
            raise UserError(f"this process and {peer} do not have the same {what}")
