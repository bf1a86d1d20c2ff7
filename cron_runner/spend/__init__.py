"""The rules of spending. Pure: no I/O, no clock, and nothing from the rest of the package."""
