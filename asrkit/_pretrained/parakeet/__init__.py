"""The importer and the exporter of NVIDIA's Parakeet models, with a CTC, RNN-T or TDT head."""

from asrkit._pretrained.parakeet import exporter, importer  # noqa: F401  This registers them.
