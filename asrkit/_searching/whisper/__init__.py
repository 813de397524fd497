"""Whisper's windows, searches, guards and word times."""
