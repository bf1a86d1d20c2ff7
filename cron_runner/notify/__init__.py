"""Notices through Apprise, and pings. They never change a run's status."""
