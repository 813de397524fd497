"""The evaler, decoder and controller jobs."""
