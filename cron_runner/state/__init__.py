"""The state folder, and its upkeep between runs."""
