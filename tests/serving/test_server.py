"""`asrkit serve`, as OpenAI's client and a live one see it."""

import contextlib
import dataclasses
import json
import logging
import signal
import socket
import sys
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from subprocess import check_output

import numpy as np
import openai
import pytest
import soundfile
from openai.types.audio import TranscriptionVerbose

import asrkit
from asrkit.serving import _engine
from support import servers, whisper_models
from support.corpora import ROOT, noise
from support.random_bundles import STREAMS, random_bundle
from support.recordings import encode
from support.servers import encoded, finals, form, rest_of, status_on, wait_until

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # The client calls translations so.

CLIP = ROOT / "examples/digits.flac"
SAMPLES, RATE = soundfile.read(CLIP, dtype="int16")
TIMED = {"response_format": "verbose_json", "timestamp_granularities": ["word", "segment"]}
LIMITS = {"max_upload_mb": 5, "max_audio_seconds": 100, "max_requests": 8, "max_streams": 4}


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return random_bundle(
        tmp_path_factory.mktemp("served") / "b", f"{STREAMS};task.search.window_seconds:4"
    )


@pytest.fixture(scope="module")
def model(bundle):
    return asrkit.load(bundle)


@pytest.fixture(scope="module")
def server(model):
    with servers.in_thread(model, "sesame", **LIMITS) as served:
        yield served


@pytest.fixture
def held(monkeypatch):
    """Keeps the model from its next batch until `set`, and lists the batches."""
    gate, transcribed = threading.Event(), _engine._transcribed
    gate.batches = []

    def gated(rows):
        gate.batches.append(rows)
        assert gate.wait(60)
        return transcribed(rows)

    monkeypatch.setattr(_engine, "_transcribed", gated)
    yield gate
    gate.set()


def queued(server):
    return len(server.service.engine._batcher._waiting)


def spans(words):
    return [(x["word"], x["start"], x["end"]) for x in words]


def spans_of(transcript):
    return spans(map(dataclasses.asdict, transcript.words))


def test_every_format_has_the_words_of_transcribe(server, model, bundle, cli):
    expected = model.recognize(CLIP)
    assert expected.words
    assert server.transcribe(CLIP).text == expected.text
    assert server.transcribe(CLIP, response_format="text") == f"{expected.text}\n"
    printed = cli("transcribe", f"--model={bundle}", "--format=srt", CLIP).out
    assert server.transcribe(CLIP, response_format="srt") == printed
    vtt = server.transcribe(CLIP, response_format="vtt")
    assert vtt.startswith("WEBVTT\n\n")
    assert printed.splitlines()[1].replace(",", ".") in vtt

    answer = server.transcribe(CLIP, language="en", **TIMED).to_dict()
    verbose = TranscriptionVerbose.model_validate(answer)  # The client itself checks nothing.
    assert spans(answer["words"]) == spans_of(expected)
    assert "".join(x.text for x in verbose.segments).replace(" ", "") == "".join(
        expected.text.split()
    )
    assert (verbose.language, verbose.duration) == ("english", round(len(SAMPLES) / RATE, 3))
    assert [each.id for each in server.client.models.list()] == ["tiny"]
    assert server.client.models.retrieve("whisper-1").id == "tiny"


def test_a_browsers_audio_and_a_file_that_is_cut_short_are_read_as_transcribe_reads_them(
    server, model, tmp_path
):
    encode(webm := tmp_path / "a.webm", "libopus", noise(1, rate=48000), 48000)
    (cut := tmp_path / "cut.flac").write_bytes(CLIP.read_bytes()[: CLIP.stat().st_size // 2])
    (empty := tmp_path / "empty.wav").write_bytes(encoded(np.zeros(0)))
    create = server.client.audio.transcriptions.with_raw_response.create
    for file in (webm, cut, empty):
        answer = create(file=("blob", file.read_bytes()), model="any")
        assert answer.parse().text == model.transcribe(file)
        assert ("cut short" in answer.headers.get("Asrkit-Warning", "")) == (file == cut)
    answer = create(file=CLIP, model="any", prompt="Hello", temperature=0.2)
    assert answer.headers["Asrkit-Warning"] == "ignored: temperature prompt"


def test_hotwords_are_the_requests_own(server, model, bundle, tmp_path, caplog):
    (file := tmp_path / "hotwords.txt").write_text("aéa :9\néaé :9\n")
    expected, plain = asrkit.load(bundle, hotwords=file).transcribe(CLIP), model.transcribe(CLIP)
    assert expected != plain
    caplog.set_level(logging.DEBUG, "asrkit")
    caplog.clear()
    assert server.transcribe(CLIP, extra_body={"hotwords": "aéa :9, éaé :9"}).text == expected
    assert server.transcribe(CLIP, extra_body={"keywords": ["aéa :9", "éaé :9"]}).text == expected
    assert server.transcribe(CLIP).text == plain
    with pytest.raises(openai.BadRequestError, match="cannot spell 1 of the hotwords"):
        server.transcribe(CLIP, extra_body={"hotwords": str(file)})  # It is a phrase, not a path.
    assert [each for each in caplog.records if each.name.startswith("asrkit")] == []


def test_clients_share_a_batch_and_get_their_own_words_until_the_queue_is_full(server, model, held):
    clips = [noise(1 + n / 10, n) for n in range(LIMITS["max_requests"])]
    clips = [np.int16(32767 * each) for each in clips]
    with ThreadPoolExecutor(len(clips)) as pool:
        answers = [pool.submit(server.transcribe, encoded(each), **TIMED) for each in clips]
        wait_until(lambda: queued(server) + sum(map(len, held.batches)) == len(clips))
        with pytest.raises(openai.RateLimitError) as full:
            server.transcribe(CLIP)
        held.set()
        found = [spans(each.result().to_dict()["words"]) for each in answers]
    assert full.value.response.headers["Retry-After"] == "1"
    assert found == [spans_of(model.recognize(each, 16000)) for each in clips]
    assert len(set(map(tuple, found))) > len(clips) // 2
    assert max(map(len, held.batches)) >= 3


def test_a_row_that_fails_takes_no_other_with_it(server, held, monkeypatch, caplog):
    gated = _engine._transcribed

    def failing(rows):
        if any(len(each.features) > 110 for each in rows):
            raise ValueError("the client's own words")
        return gated(rows)

    monkeypatch.setattr(_engine, "_transcribed", failing)
    with ThreadPoolExecutor(3) as pool:
        answers = [pool.submit(server.transcribe, encoded(noise(1)))]
        wait_until(lambda: held.batches)
        answers += [pool.submit(server.transcribe, encoded(noise(x))) for x in (1, 1.5)]
        wait_until(lambda: queued(server) == 2)
        held.set()
        assert answers[0].result().text == answers[1].result().text
        assert answers[2].exception().status_code == 500
    assert "ValueError" in caplog.text
    assert "own words" not in caplog.text.replace('ValueError("the client\'s own words")', "")


def test_a_short_clip_passes_long_recordings(server, model, held):
    long = np.int16(32767 * noise(20))
    with ThreadPoolExecutor(3) as pool:
        slow = [pool.submit(server.transcribe, encoded(long))]
        wait_until(lambda: held.batches)
        slow.append(pool.submit(server.transcribe, encoded(long)))
        wait_until(lambda: queued(server) == 1)
        quick = pool.submit(server.transcribe, CLIP)
        wait_until(lambda: queued(server) == 2)
        held.set()
        assert {each.result().text for each in slow} == {model.transcribe(long, 16000)}
        assert quick.result().text == model.transcribe(CLIP)
    assert [each[0].call.is_long for each in held.batches[:4]] == [True, False, True, True]


def test_the_work_for_a_client_that_has_left_is_dropped(server, held):
    body, left = (
        form(encoded(noise(30))),
        'asrkit_requests_total{route="transcriptions",status="499"}',
    )
    before = server.metric(left)
    with server.raw(server.head(len(body)) + body):
        wait_until(lambda: held.batches)
    wait_until(held.batches[0][0].abandoned.is_set)
    held.set()
    wait_until(lambda: server.metric(left) == before + 1)
    assert len(held.batches) == 1


@pytest.mark.parametrize(
    ("file", "options", "message"),
    [
        (b"not audio", {}, "cannot read the file as audio"),
        (b"", {}, "cannot read the file as audio"),
        (f"#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:9,\n{CLIP}\n".encode(), {}, "cannot read"),
        (f"ffconcat version 1.0\nfile {CLIP}\n".encode(), {}, "cannot read the file as audio"),
        (CLIP, {"response_format": "xml"}, "must be one of json, text"),
        (CLIP, {"language": "Elvish"}, "is not a language"),
        (CLIP, {"temperature": "hot"}, "must be a number"),
        (CLIP, {"timestamp_granularities": ["phone"]}, "only word and segment"),
        (CLIP, {"stream": True}, "use the WebSocket"),
        (CLIP, {"extra_body": {"hotwords": "a :1000"}}, "one bonus from 0 to 100"),
    ],
    ids=range(10),
)
def test_a_mistake_gets_a_400_in_openais_form(server, file, options, message):
    with pytest.raises(openai.BadRequestError, match=message) as refusal:
        server.transcribe(("a.m3u8", file) if isinstance(file, bytes) else file, **options)
    assert refusal.value.type == "invalid_request_error"
    assert "/dev/fd" not in str(refusal.value)


def test_only_an_uploaded_file_is_transcribed(server):
    named = form(str(CLIP).encode()).replace(b'; filename="a"', b"")
    for body in (named, b"no form at all"):
        assert status_on(server.raw(server.head(len(body)) + body)) == 400
    with pytest.raises(openai.BadRequestError, match="cannot translate"):
        server.client.audio.translations.create(file=CLIP, model="whisper-1")
    with pytest.raises(openai.NotFoundError):
        server.client.files.list()


def test_what_is_too_large_or_too_long_gets_a_413_before_it_is_read(server, tmp_path, monkeypatch):
    assert status_on(server.raw(server.head(10**12))) == 413
    start = form(bytes(6 * 10**6))[:-10]
    assert status_on(server.raw(server.head(None) + b"%x\r\n%s" % (len(start) + 9, start))) == 413
    encode(tmp_path / "a.webm", "libopus", np.zeros(103 * 8000), 8000)
    monkeypatch.setattr("asrkit.corpus._audio.measure", None)
    for file in (encoded(np.zeros(101 * 8000), 8000, "FLAC"), tmp_path / "a.webm"):
        with pytest.raises(openai.APIStatusError, match=r"413.*limit of 100 s"):
            server.transcribe(file)


def test_only_health_needs_no_key(server):
    stranger = servers.Served(server.port, "wrong")
    for call in (stranger.client.models.list, lambda: stranger.transcribe(CLIP)):
        with pytest.raises(openai.AuthenticationError):
            call()
    with pytest.raises(urllib.error.HTTPError, match="401"):
        stranger.metric("asrkit_open_streams")
    with stranger.stream() as live:
        assert [each["status"] for each in rest_of(live)] == [401]
    with urllib.request.urlopen(f"{server.url}/health") as answer:
        assert json.load(answer) == {"status": "ok"}


def test_a_client_that_falls_silent_is_dropped(model):
    with servers.in_thread(model, idle_seconds=0.5) as server, server.stream() as live:
        live.send(SAMPLES.tobytes())
        stalled, mute, halting = map(server.raw, (server.head(99), b"", server.head(99)[:30]))
        assert status_on(stalled) == 408
        for each in (mute, halting):
            with each, contextlib.suppress(ConnectionResetError):
                assert each.recv(1) == b""
        *_, last_words, error = rest_of(live)
    assert (last_words["type"], error["status"]) == ("final", 408)


@pytest.mark.parametrize("rate", [RATE, 44100])
def test_live_streams_get_the_words_of_one_alone(server, model, rate):
    clips = [np.int16(32767 * noise(1 + n / 3, n, rate)) for n in range(4)]
    wait_until(lambda: not server.service.streams.taken)
    with ThreadPoolExecutor(4) as pool:
        sizes = (333, 3200, 10**6, 4001)
        answers = list(pool.map(lambda *x: server.streamed(*x, sample_rate=rate), clips, sizes))
    for clip, messages in zip(clips, answers, strict=True):
        (stream := model.stream(rate)).accept(clip)
        (final,) = finals(messages)
        assert (final["text"], spans(final["words"])) == (
            stream.finish().text,
            spans_of(stream.finish()),
        )
        assert messages[0] == {
            "type": "ready",
            "sample_rate": rate,
            "partials": True,
            "ignored": [],
        }
        assert messages[-1] == {"type": "end", "seconds": round(len(clip) / rate, 3)}


def test_a_partial_result_comes_before_the_audio_ends(server):
    with server.stream() as live:
        live.send(SAMPLES.tobytes())
        assert [json.loads(live.recv(60))["type"] for _ in range(2)] == ["ready", "partial"]


@pytest.mark.parametrize(
    ("sent", "message"),
    [
        ([b"\0\0"], "first message must be"),
        (["[" * 10**5], "first message must be"),
        (['{"api_key": "sesame", "sample_rate": "fast"}'], "sample_rate must be"),
        (['{"api_key": "sesame", "hotwords": 3}'], "must be text"),
        (['{"api_key": "sesame", "language": "\\ud800"}'], "is not a language"),
        (['{"api_key": "sesame"}', "more"], "as binary messages"),
        (['{"api_key": "sesame"}', encoded(SAMPLES)], "this is an audio file"),
    ],
    ids=range(7),
)
def test_a_mistake_in_a_stream_is_named(server, sent, message):
    wait_until(lambda: not server.service.streams.taken)
    with servers.connect(server.stream_url) as live:
        for each in sent:
            live.send(each)
        assert message in rest_of(live)[-1]["error"]["message"]
        assert live.close_code == 1008


def test_streams_have_a_limit_and_one_that_is_lost_frees_its_place(server, caplog):
    wait_until(lambda: not server.service.streams.taken)
    with contextlib.ExitStack() as stack:
        others = [stack.enter_context(server.stream()) for _ in range(LIMITS["max_streams"])]
        wait_until(lambda: server.metric("asrkit_open_streams") == len(others))
        with server.stream() as live:
            assert (rest_of(live)[0]["status"], live.close_code) == (429, 1013)
        for each in others:
            each.send(SAMPLES.tobytes())
        others[0].socket.shutdown(socket.SHUT_RDWR)
        with contextlib.suppress(servers.ConnectionClosed):
            others[1].send(bytes(5 << 20))
    wait_until(lambda: not server.service.streams.taken)
    assert [x.getMessage() for x in caplog.records if not x.name.startswith("websockets")] == []


def test_whisper_follows_each_requests_language_task_prompt_and_hotwords(tmp_path):
    folder = whisper_models.write(tmp_path / "whisper")
    (hotwords := tmp_path / "hotwords.txt").write_text("the cat :5\n")
    asked = {"language": "fa", "prompt": "the cat sat"}
    guided = asrkit.load(folder, guards=False, task="translate", hotwords=hotwords, **asked)
    with servers.in_thread(plain := asrkit.load(folder, guards=False)) as server:
        found = server.client.audio.translations.create(
            file=CLIP, model="whisper-1", extra_body={**asked, "hotwords": "the cat :5"}
        )
        assert found.text == guided.transcribe(CLIP) != plain.transcribe(CLIP)
        assert server.transcribe(CLIP).text == plain.transcribe(CLIP)
        with pytest.raises(openai.BadRequestError, match="does not know German"):
            server.transcribe(CLIP, language="de")

        second = np.concatenate([SAMPLES[: 3 * RATE // 2], np.zeros(3 * RATE, np.int16)])
        messages = server.streamed(np.tile(second, 2), sample_rate=RATE)
        assert messages[0]["partials"] is False
        starts = [each["words"][0]["start"] for each in finals(messages) if each["words"]]
        assert starts[0] < 2
        assert starts[-1] > 3


def test_the_command_serves_until_sigterm_and_then_finishes_what_it_has_accepted(bundle, model):
    with servers.in_process(bundle) as server, server.stream(sample_rate=RATE) as live:
        example = [sys.executable, ROOT / "examples/live_client.py", CLIP, server.stream_url]
        assert check_output(example, text=True) == model.transcribe(CLIP) + "\n"
        body = form(CLIP.read_bytes())
        upload = server.raw(server.head(len(body)) + body[:100])
        live.send(SAMPLES.tobytes())
        assert [json.loads(live.recv(60))["type"] for _ in range(2)] == ["ready", "partial"]

        server.process.send_signal(signal.SIGTERM)
        *_, final, error = rest_of(live)
        upload.sendall(body[100:])

        assert status_on(upload) == 200
        assert (final["text"], error["status"]) == (model.transcribe(CLIP), 503)
        assert server.process.communicate(timeout=60) == ("", "Finishing what has been accepted\n")
        assert server.process.returncode == 0


def test_it_finishes_though_the_reader_of_its_log_has_gone(bundle):
    with servers.in_process(bundle) as server, server.stream(sample_rate=RATE) as live:
        assert json.loads(live.recv(60))["type"] == "ready"
        server.process.stderr.close()
        server.process.send_signal(signal.SIGTERM)
        assert rest_of(live)[-1].get("status") == 503


def test_a_port_that_is_taken_is_refused_before_the_model_is_loaded(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = f"--port={taken.getsockname()[1]}"
        assert "already in use" in cli("serve", "--model=absent", port, status=2).err
    assert "from 0 to 65535" in cli("serve", "--port=70000", status=2).err
