"""Turns other programs' files into our form, before any merge."""
