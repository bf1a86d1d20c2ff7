"""Notices and pings."""
