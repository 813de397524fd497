"""The server behind `asrkit serve`: OpenAI's audio routes, and a WebSocket for live audio."""
