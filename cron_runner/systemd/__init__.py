"""Writes and installs systemd's timers and services."""
