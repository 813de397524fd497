"""A module for each corpus format. Each lists utterances, and `_indexing` does the rest."""
