"""Spans of time as people write them: `90s`, `1h30m`, `7d`, `2 weeks`."""

import re

_UNITS = {
    "w": (7 * 86400, "weeks?"),
    "d": (86400, "days?"),
    "h": (3600, "hours?|hrs?"),
    "m": (60, "minutes?|mins?"),
    "s": (1, "seconds?|secs?"),
}
_NAMES = "|".join(f"{words}|{letter}" for letter, (_, words) in _UNITS.items())
_PART = re.compile(rf"\s*(\d{{1,12}}(?:\.\d+)?)\s*({_NAMES})", re.IGNORECASE)
_LONGEST = 100 * 365 * 86400


def parse_duration(text: str) -> float:
    """Parse a span of time into seconds."""
    parts = _PART.findall(text)
    seconds: float = sum(float(number) * _UNITS[unit[0].lower()][0] for number, unit in parts)
    if not parts or _PART.sub("", text).strip() or seconds > _LONGEST:
        raise ValueError("write a span of time, such as 90s, 30m, 1h30m or 7d")
    return seconds


def format_duration(seconds: float) -> str:
    words = ""
    for letter in "dhm":
        count, seconds = divmod(seconds, _UNITS[letter][0])
        words += f"{count:.0f}{letter}" if count else ""
    return f"{words}{seconds:g}s" if seconds or not words else words
