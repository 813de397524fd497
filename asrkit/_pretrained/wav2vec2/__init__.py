"""The importer of wav2vec 2.0 and of its Conformer."""

from asrkit._pretrained.wav2vec2 import importer  # noqa: F401  Importing it registers the family.
