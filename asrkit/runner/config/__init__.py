"""What a process is asked to do: its jobs, its Params and its datasets."""
