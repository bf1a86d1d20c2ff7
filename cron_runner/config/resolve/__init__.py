"""Merges the layers that name a server or a model."""
