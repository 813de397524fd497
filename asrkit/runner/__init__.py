"""The jobs of a run, which talk only through its logdir. It knows no particular task."""
