"""The importer and the exporter of wav2vec 2.0 and of its Conformer."""

from asrkit._pretrained.wav2vec2 import exporter, importer  # noqa: F401  This registers them.
