"""Corpora and logdirs on a real S3 server. tests/checks/check_stores.py has the long form."""

import contextlib

import fsspec
import numpy as np
import pytest
import tensorflow as tf

import asrkit
from asrkit._base.file_io import as_path
from asrkit._base.retries import StoreError
from asrkit._store.logdir import Logdir
from asrkit._store.scores import write_values
from asrkit.corpus import _stamps, write_pack
from asrkit.corpus._strings import Strings
from asrkit.inputs import SpeechInput
from asrkit.runner.monitor._summaries import Progress, read_metrics
from asrkit.runner.train import _stop_requests
from asrkit.runner.train._loop import Trainer
from support import s3
from support.corpora import (
    NO_BLOCKS,
    feed_of,
    fitted,
    never_lost,
    open_corpus,
    some_utterances,
    write_subset,
)

INPUT = SpeechInput.Params(batch_seconds=6)


@pytest.fixture(scope="module")
def port():
    with s3.moto() as port:
        yield port


@pytest.fixture
def bucket(port, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "s3", s3.ONE_TRY)
    with s3.new_bucket(port, monkeypatch) as bucket:
        yield bucket


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    write_subset(folder / "plain/train", some_utterances(range(1, 3), each=12))
    write_subset(folder / "plain/dev", some_utterances([7]))
    write_pack(open_corpus(folder / "plain"), folder / "pack", shard_megabytes=0.5)
    return folder


def one_epoch(location):
    corpus = open_corpus(location)
    feed = feed_of(fitted(INPUT, corpus), corpus)
    steps = feed.steps(range(feed.plan.steps_per_epoch), never_lost)
    return [batch.features.values.numpy() for step in steps for batch in step.batches]


def test_a_first_epoch_fetches_a_pack_once_and_faults_change_no_batch(bucket, data):
    url, expected = bucket.put_folder("pack", data / "pack"), one_epoch(data / "pack")
    size = sum(bucket.sizes().values())

    np.testing.assert_equal(one_epoch(url), expected)
    assert size < bucket.fetched() < 1.05 * size

    bucket.fail_one_in(4)
    np.testing.assert_equal(one_epoch(url), expected)


def test_a_store_that_goes_loses_no_row(bucket, data, monkeypatch):
    corpus = open_corpus(bucket.put_folder("pack", data / "pack"))
    feed = feed_of(fitted(INPUT, open_corpus(data / "pack")), corpus)
    monkeypatch.setenv("ASRKIT_STORE_PATIENCE", "0.1")
    for fault, words in {503: "has failed for 0.1 s", 403: "Check the credentials"}.items():
        bucket.fault = lambda method, path, fault=fault: fault
        with pytest.raises(StoreError, match=rf"^cannot read s3://.*{words}"):
            list(feed.steps(range(2), never_lost))
    with pytest.raises(StoreError):
        feed.example_features()


@pytest.mark.parametrize("name", ["pack", "plain"])
def test_no_failed_request_makes_a_bad_row_or_a_smaller_corpus(bucket, tmp_path, monkeypatch, name):
    write_subset(tmp_path / "plain/train", some_utterances([1], each=2))
    write_pack(open_corpus(tmp_path / "plain"), tmp_path / "pack")
    url = bucket.put_folder(name, tmp_path / name)
    open_corpus(url)
    for failing in range(len(bucket.requests)):
        monkeypatch.setenv("ASRKIT_CACHE", str(tmp_path / f"cache{failing}"))
        turns = iter([None] * failing + [403])
        bucket.fault = lambda method, path, turns=turns: next(turns, None)
        with contextlib.suppress(StoreError):
            corpus = open_corpus(url)
            assert (len(corpus), corpus.bad_rows()) == (2, {})


@pytest.mark.parametrize("change", ["cut", "gone", "another"])
def test_a_remote_shard_that_is_wrong_has_the_bad_rows_of_a_local_one(
    bucket, data, tmp_path, change
):
    files = {file.name: file.read_bytes() for file in (data / "pack").iterdir()}
    first = files.pop("shard-00000.tfrecord")
    if change != "gone":
        other = files["shard-00001.tfrecord"]
        files["shard-00000.tfrecord"] = first[: len(first) // 2] if change == "cut" else other
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    local, remote = open_corpus(tmp_path), open_corpus(bucket.put_folder("pack", tmp_path))
    assert list(remote.bad_rows()) == list(local.bad_rows()) != []


def test_stamps_take_a_listing_and_notice_any_change(bucket):
    for number in range(20):
        bucket.put(f"in/{number}.wav", b"old")
    paths = Strings.of(f"{bucket.url}/in/{number}.wav" for number in range(21))
    folder = Strings.of([f"{bucket.url}/in"])
    before = _stamps.take(paths)
    assert len(bucket.requests) == 1
    assert _stamps.take(paths.take(np.arange(2))).tolist() == before[:2].tolist()
    folder_before = _stamps.take(folder)

    bucket.put("in/3.wav", b"new")
    bucket.put("in/20.wav", b"")
    changed = ~_stamps.unchanged(before, _stamps.take(paths))
    assert np.flatnonzero(changed).tolist() == [3, 20]
    assert not _stamps.unchanged(folder_before, _stamps.take(folder)).any()


def test_a_summary_uploads_only_a_small_part_and_a_kill_loses_none_that_was_sent(bucket, tmp_path):
    logdir, scalars = Logdir(as_path(f"{bucket.url}/run")), {f"m{n}": 0.5 for n in range(40)}
    progress = Progress(logdir, range(90))
    for step in range(1, 91):
        progress.summarise(step, scalars)
        if step % 5 == 0:
            progress.flush()

    assert max(each.sent for each in bucket.requests) < 9000
    assert [line["step"] for line in read_metrics(logdir.metrics_file)] == list(range(1, 91))
    steps = []
    for key in bucket.sizes("run/train/events"):
        (tmp_path / "events").write_bytes(bucket.get(key))
        events = tf.compat.v1.train.summary_iterator(str(tmp_path / "events"))
        steps += [event.step for event in events if event.summary.value]
        (tmp_path / "events").unlink()
    assert steps == list(range(1, 91))

    resumed = Progress(logdir, range(40, 90))  # The first was never closed.
    resumed.summarise(45, scalars)
    resumed.close()
    assert list(bucket.sizes("run/train/metrics")) == ["run/train/metrics.jsonl"]
    assert [line["step"] for line in read_metrics(logdir.metrics_file)] == [*range(1, 41), 45]


def test_a_score_is_fetched_once(bucket):
    scores = Logdir(as_path(f"{bucket.url}/run")).dev_decoder
    for step in range(5):
        write_values(scores.file(step), {"wer": step})
    scores.by_step()
    write_values(scores.file(2), {"wer": 9})
    bucket.requests.clear()
    assert scores.history("wer") == {0: 0, 1: 1, 2: 9, 3: 3, 4: 4}
    assert len(bucket.requests) == 2


def test_a_run_on_s3_resumes_stops_when_asked_and_outlives_its_store(
    bucket, data, trainer, monkeypatch
):
    url, logdir = bucket.put_folder("pack", data / "pack"), f"{bucket.url}/run"
    count, after_step = Trainer._count, {}

    def counted(self, outcome):
        count(self, outcome)
        after_step.get(self._step, lambda: None)()

    def run(overrides, *flags, status=0):
        overrides = f"--model_params_override={NO_BLOCKS};{overrides};train.early_stop_steps:9"
        flags = (f"--data_dir={url}", f"--logdir={logdir}", overrides, *flags)
        return trainer("--model=custom.Conformer", *flags, status=status)

    monkeypatch.setattr(Trainer, "_count", counted)
    run("train.max_steps:30;train.summary_interval_steps:1", "--job=trainer")
    assert sum("stop.txt" in each.path for each in bucket.requests) < 10

    monkeypatch.setattr(_stop_requests, "_SECONDS_APART", 0.05)
    after_step[32] = lambda: bucket.put("run/control/stop.txt", b"early_stop_steps: 9")
    endless = "train.max_steps:3000;train.save_interval_steps:3000"
    result = run(endless)
    assert "Resuming from step 30" in result.err
    assert "Stopped early" in result.err
    last = asrkit.Run(logdir).step
    assert list(asrkit.Run(logdir).scores()) == [30, last]
    assert len(asrkit.Run(logdir).metrics()) > 30

    bucket.client.delete_object(Bucket=bucket.name, Key="run/control/stop.txt")
    before = bucket.sizes("run/train/ckpt")
    monkeypatch.setenv("ASRKIT_STORE_PATIENCE", "0.2")
    after_step[last + 1] = lambda: bucket.go_away(float("inf"))
    message = run(endless, "--job=trainer", status=1).err.splitlines()[-1]
    assert f"(ASRKIT_STORE_PATIENCE). The checkpoint of step {last} is whole" in message
    assert bucket.sizes("run/train/ckpt") == before
    assert not bucket.sizes("run/train/skipped")
