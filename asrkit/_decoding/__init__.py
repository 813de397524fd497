"""Runs a transcriber over corpora and over recordings of any length."""
