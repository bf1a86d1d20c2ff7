"""One run, from its claim to its `run_finished`. Start reading at `execute`."""
