"""Sends an audio file to `asrkit serve` at the pace of speech, and prints what comes back.

    python examples/live_client.py examples/digits.flac ws://127.0.0.1:8000/v1/audio/stream

It needs `pip install soundfile websockets`, and nothing of asrkit's.
"""

import asyncio
import json
import os
import sys

import soundfile
from websockets.asyncio.client import ClientConnection, connect

PIECE_SECONDS = 0.1


async def send_audio(socket: ClientConnection, file: soundfile.SoundFile) -> None:
    for piece in file.blocks(round(PIECE_SECONDS * file.samplerate), dtype="int16", always_2d=True):
        await socket.send(piece.mean(axis=1).astype("<i2").tobytes())
        await asyncio.sleep(PIECE_SECONDS)
    await socket.send(json.dumps({"type": "end"}))


async def main(path: str, url: str) -> int:
    with soundfile.SoundFile(path) as file:
        async with connect(url) as socket:
            start = {"sample_rate": file.samplerate, "api_key": os.environ.get("ASRKIT_API_KEY")}
            await socket.send(json.dumps(start))
            sending = None
            async for text in socket:
                message = json.loads(text)
                if message["type"] == "ready":
                    sending = asyncio.create_task(send_audio(socket, file))
                elif message["type"] == "partial":
                    print("...", message["text"], file=sys.stderr)
                elif message["type"] == "final":
                    print(message["text"])
                elif message["type"] == "error":
                    print("error:", message["error"]["message"], file=sys.stderr)
                    if sending:
                        sending.cancel()
                    return 1
    return 0


if __name__ == "__main__":
    sys.exit(asyncio.run(main(*sys.argv[1:])))
