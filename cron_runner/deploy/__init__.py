"""The two ways to wake jobs: systemd timers, and a daemon."""
