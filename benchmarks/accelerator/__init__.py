"""`make check-accelerator`: shows that a GPU or TPU computes what the CPU does, and how fast."""
