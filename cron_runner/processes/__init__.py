"""Starts a run's child processes in a sandbox, and sees that none outlives the run."""
