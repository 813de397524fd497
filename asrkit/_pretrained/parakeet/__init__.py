"""The importer of NVIDIA's Parakeet models, with a CTC, RNN-T or TDT head."""

from asrkit._pretrained.parakeet import importer  # noqa: F401  Importing it registers the family.
