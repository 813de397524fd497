"""What a run shows of its progress: summaries, timing and the report."""
