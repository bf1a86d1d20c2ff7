"""Days and a time in words, as Hermes takes them: `weekdays at 9am`, `every mon and thu 14:00`."""

import re
from itertools import takewhile

_NAMES = ["sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday"]
_DAYS = {
    spelling: {number}
    for number, name in enumerate(_NAMES)
    for spelling in (name, f"{name}s", name[:3])
}
_DAYS |= {"tues": {2}, "weds": {3}, "thur": {4}, "thurs": {4}}
_DAYS |= {word: {1, 2, 3, 4, 5} for word in ("weekday", "weekdays")}
_DAYS |= {word: {0, 6} for word in ("weekend", "weekends")}
_DAYS |= {word: set(range(7)) for word in ("day", "daily", "everyday")}

_NAMED_TIMES = {"noon": "12:00", "midday": "12:00", "midnight": "0:00"}
_CLOCK = re.compile(r"([0-9]{1,2})(?::([0-5][0-9]))? ?(am|pm)?")


def phrase_as_cron(phrase: str) -> str | None:
    """Return the cron fields for a phrase in lower case, or None if it starts with no day."""
    words = phrase.replace(",", " , ").split()
    listed = list(takewhile(lambda word: word in _DAYS or word in (",", "and"), words))
    if not listed or listed[0] not in _DAYS:
        return None
    days = sorted({day for word in listed for day in _DAYS.get(word, ())})
    weekdays = "*" if len(days) == 7 else ",".join(map(str, days))
    clock = _clock(" ".join(words[len(listed) :]).removeprefix("at "))
    if not clock:
        raise ValueError(
            'write the days and then one time, as in "every mon, thu at 9am" or "weekdays 14:30"'
        )
    hour, minute = clock
    return f"{minute} {hour} * * {weekdays}"


def _clock(text: str) -> tuple[int, int] | None:
    found = _CLOCK.fullmatch(_NAMED_TIMES.get(text, text))
    if not found:
        return None
    hour, minute, half = int(found[1]), int(found[2] or 0), found[3]
    if not half:
        return (hour, minute) if hour < 24 else None
    if not 1 <= hour <= 12:
        return None
    return hour % 12 + (12 if half == "pm" else 0), minute
