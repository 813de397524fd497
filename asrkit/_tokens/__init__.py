"""Tokenizers, and the vocabulary that a task sees."""
