"""`cron-runner serve`: wakes jobs on their schedules, each in a process of its own."""
