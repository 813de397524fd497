"""The importer and the exporter of Whisper."""

from asrkit._pretrained.whisper import exporter, importer  # noqa: F401  This registers them.
