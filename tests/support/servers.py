"""Servers on loopback, in a thread or in a process of their own, and clients for them."""

import contextlib
import io
import json
import re
import socket
import threading
import time
import urllib.request

import openai
import soundfile
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from support.corpora import start

ROUTE = "/v1/audio/transcriptions"


class Served:
    """A running server, as its clients see it."""

    def __init__(self, port, key="none"):
        self.port, self.url, self.key = port, f"http://127.0.0.1:{port}", key
        self.stream_url = f"ws://127.0.0.1:{port}/v1/audio/stream"
        self.client = openai.OpenAI(base_url=f"{self.url}/v1", api_key=key, max_retries=0)

    def transcribe(self, file, **options):
        return self.client.audio.transcriptions.create(file=file, model="whisper-1", **options)

    def metric(self, name):
        headers = {"Authorization": f"Bearer {self.key}"}
        with urllib.request.urlopen(
            urllib.request.Request(f"{self.url}/metrics", None, headers)
        ) as x:
            found = re.search(rf"^{re.escape(name)} (.*)", x.read().decode(), re.MULTILINE)
        return float(found[1]) if found else 0

    def raw(self, data):
        """Returns a connection on which these bytes have been sent."""
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=60)
        connection.sendall(data)
        return connection

    def head(self, size):
        """Returns the headers of an upload of so many bytes, or of one in chunks."""
        length = f"Content-Length: {size}" if size else "Transfer-Encoding: chunked"
        kind = "Content-Type: multipart/form-data; boundary=B"
        lines = f"POST {ROUTE} HTTP/1.1", "Host: here", f"Authorization: Bearer {self.key}"
        return "\r\n".join([*lines, kind, length, "\r\n"]).encode()

    @contextlib.contextmanager
    def stream(self, **start):
        with connect(self.stream_url, max_queue=None) as live:
            live.send(json.dumps({"api_key": self.key, **start}))
            yield live

    def streamed(self, samples, size=3200, **start):
        """Returns all the messages for these 16-bit samples, sent in pieces of so many bytes."""
        with self.stream(**start) as live:
            data = samples.astype("<i2").tobytes()
            for at in range(0, len(data), size):
                live.send(data[at : at + size])
            live.send('{"type": "end"}')
            return rest_of(live)


def rest_of(live):
    messages = []
    with contextlib.suppress(ConnectionClosed):
        while True:
            messages.append(json.loads(live.recv(60)))
    return messages


def finals(messages):
    return [each for each in messages if each["type"] == "final"]


def form(audio):
    disposition = b'Content-Disposition: form-data; name="file"; filename="a"'
    return b"--B\r\n" + disposition + b"\r\n\r\n" + audio + b"\r\n--B--\r\n"


def status_on(connection):
    with connection, connection.makefile("rb") as answer:
        return int(answer.readline().split()[1])


def encoded(samples, rate=16000, format="WAV"):
    soundfile.write(file := io.BytesIO(), samples, rate, format=format)
    return file.getvalue()


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextlib.contextmanager
def in_thread(recognizer, key="", **limits):
    from asrkit.serving._limits import Limits
    from asrkit.serving._server import Server
    from asrkit.serving._service import Service

    service = Service(recognizer._decoder, "tiny", Limits(**limits), key)
    with contextlib.closing(service), socket.create_server(("127.0.0.1", 0)) as listener:
        server, served = Server(service), Served(listener.getsockname()[1], key or "none")
        served.service = service
        (thread := threading.Thread(target=server.run, args=[[listener]], daemon=True)).start()
        try:
            yield served
        finally:
            served.client.close()
            server.should_exit = True
            thread.join(60)


@contextlib.contextmanager
def in_process(model, *flags):
    """Runs `asrkit serve`. Its `process` has the rest of the log."""
    process, log = start("asrkit", "serve", f"--model={model}", "--port=0", *flags), ""
    try:
        while not (found := re.search(r"http://127\.0\.0\.1:(\d+)/v1", log)):
            line = process.stderr.readline()
            assert line, log
            log += line
        served = Served(int(found[1]))
        served.process = process
        with served.client:
            yield served
    finally:
        process.kill()
        process.wait()
