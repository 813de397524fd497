"""Transcribers and their searches, which need of a model only NumPy arrays."""
