"""What does a job's task. Agents reach servers and models only through the gateway."""
