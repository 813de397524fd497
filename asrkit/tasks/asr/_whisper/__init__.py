"""Whisper: its decoder, the searches over one window, and the transcriber above them."""
