"""A module for each corpus format. Each lists entries, from which `_indexing` builds the index."""
