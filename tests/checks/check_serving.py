"""The server under load, on loopback: `make check-serving`. The clients share its cores."""

import asyncio
import contextlib
import http.client
import json
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile
from websockets.asyncio.client import connect

from support import servers, speech
from support.corpora import ROOT
from support.long_runs import transcribed
from support.servers import form, status_on
from support.trained import train

CLIP, SPOKEN = ROOT / "examples/digits.flac", "three one four one five nine"
PIECE_SECONDS = 0.1


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return train(
        "demo.ConformerStreaming", tmp_path_factory.mktemp("runs") / "demo.ConformerStreaming"
    )


def text_of(server, audio):
    """Uploads with less work than OpenAI's client, which would take it from the server."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port, 600)) as client:
        client.request(
            "POST", servers.ROUTE, form(audio), {"Content-Type": "multipart/form-data; boundary=B"}
        )
        return json.load(client.getresponse())["text"]


def timed(work, *arguments):
    began = time.monotonic()
    return work(*arguments), time.monotonic() - began


def test_32_clients_get_four_fifths_of_the_offline_throughput_and_the_same_words():
    model, files = "openai/whisper-tiny", list(speech.librispeech("test-ten"))[::2]
    seconds = sum(soundfile.info(each).duration for each in files)
    _, starting = timed(transcribed, model, CLIP)
    (expected, _), offline = timed(transcribed, model, *files)
    with servers.in_process(model) as server, ThreadPoolExecutor(32) as pool:
        found, served = timed(
            lambda: list(pool.map(lambda x: text_of(server, x.read_bytes()), files))
        )
        rows = server.metric("asrkit_batch_rows_sum") / server.metric("asrkit_batch_rows_count")
    offline -= starting
    print(f"{seconds / served:.1f} times real time, {rows:.1f} rows in a batch")
    print(f"{seconds / offline:.1f} offline, without its start")
    assert found == expected
    assert served <= offline / 0.8


async def speak(url, samples, rate, lateness):
    """Sends at the pace of speech. Returns the text, and each result's delay after its audio."""
    await asyncio.sleep(lateness)
    async with connect(url) as socket:
        await socket.send(json.dumps({"sample_rate": rate}))
        await socket.recv()
        began, size = time.monotonic(), round(PIECE_SECONDS * rate)

        async def send():
            for at in range(0, len(samples), size):
                piece = samples[at : at + size]
                await asyncio.sleep(began + (at + len(piece)) / rate - time.monotonic())
                await socket.send(piece.tobytes())
            await socket.send('{"type": "end"}')

        sending, texts, delays = asyncio.create_task(send()), [], []
        async for text in socket:
            message = json.loads(text)
            delays.append(time.monotonic() - began - message["seconds"])
            texts += [message["text"]] if message["type"] == "final" else []
        await sending
    return " ".join(texts), delays


def test_100_live_streams_keep_up(demo):
    clip, rate = soundfile.read(CLIP, dtype="int16")
    samples = np.tile(np.pad(clip, (0, rate)), 8)

    async def all_at_once(url):
        return await asyncio.gather(*(speak(url, samples, rate, n * 0.0137) for n in range(100)))

    with servers.in_process(demo) as server:
        alone = " ".join(
            x["text"] for x in servers.finals(server.streamed(samples, sample_rate=rate))
        )
        texts, delays = zip(*asyncio.run(all_at_once(server.stream_url)), strict=True)
    median, worst = np.quantile(np.concatenate(delays), [0.5, 0.99])
    print(f"{len(samples) / rate:.0f} s each; delay: median {median:.3f} s, 99% {worst:.3f} s")
    assert SPOKEN in alone
    assert set(texts) == {alone}
    assert max(each[-1] for each in delays) < 1


def test_among_broken_requests_no_good_one_fails_and_memory_is_flat(demo):
    audio, stalled = CLIP.read_bytes(), []
    whole, junk = form(audio), form(b"not audio" * 1000)

    def request(number):
        if number % 10:
            assert text_of(server, audio) == SPOKEN
        elif (kind := number // 10 % 5) == 0:
            assert status_on(server.raw(server.head(len(junk)) + junk)) == 400
        elif kind == 1:  # Cut off.
            server.raw(server.head(len(whole)) + whole[: len(whole) // 2]).close()
        elif kind == 2:
            assert status_on(server.raw(server.head(10**10))) == 413
        elif kind == 3:  # Abandoned.
            server.raw(server.head(len(whole)) + whole).close()
        else:
            stalled.append(server.raw(server.head(len(whole)) + whole[:999]))

    with servers.in_process(demo, "--idle_seconds=10") as server, ThreadPoolExecutor(16) as pool:
        megabytes, began = [], time.monotonic()
        for first in range(0, 10_000, 1000):
            list(pool.map(request, range(first, first + 1000)))
            megabytes.append(round(server.metric("process_resident_memory_bytes") / 1e6))
        print(f"{time.monotonic() - began:.0f} s; MB after each thousand: {megabytes}")
        assert set(map(status_on, stalled)) == {408}
        assert server.metric("process_open_fds") < 50
    assert max(megabytes) <= 1.03 * megabytes[1]
