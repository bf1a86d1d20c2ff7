"""The event log: its writer, its files and its readers."""
