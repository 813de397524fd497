"""Corpora, models and processes that the tests share."""
