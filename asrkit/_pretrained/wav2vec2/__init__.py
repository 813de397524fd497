"""The importer of wav2vec 2.0 and of its Conformer."""
