"""Models on disk: logdirs, checkpoints and bundles."""
