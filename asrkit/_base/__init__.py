"""Plumbing that knows nothing of speech: errors, paths, text files and threads."""
