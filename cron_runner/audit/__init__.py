"""Reports on spend, made from logs and nothing else."""
