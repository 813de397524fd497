"""The importer of Whisper."""

from asrkit._pretrained.whisper import importer  # noqa: F401  Importing it registers the family.
