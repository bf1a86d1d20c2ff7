"""The one definition of fire times, which are Debian cron's. Instants are in UTC.

Across a clock change, an expression whose minute or hour starts with `*` fires whenever the clock
really shows a matching time. Any other fires once: on the first pass, or at the end of the gap.
"""

import re
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cache
from itertools import count, takewhile
from math import ceil

from cronsim import CronSim, CronSimError
from msgspec import Struct

from cron_runner.schedule.durations import format_duration, parse_duration

_MACROS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_FIELDS = 'write five cron fields, from the minute to the weekday, such as "30 2 * * *"'
_FORMS = 'write "weekdays at 9am", "every 30m", "@daily", five cron fields or an ISO time'
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Cron(Struct, frozen=True):
    expression: str
    zone: tzinfo

    def __str__(self) -> str:
        return f"{self.expression} {self.zone}"

    @property
    def fields(self) -> CronSim:
        return CronSim(self.expression, _EPOCH)

    def after(self, moment: datetime) -> Iterator[datetime]:
        for instant in self._from(moment):
            if instant > moment:  # which also merges the times that meet at the end of a gap
                moment = instant
                yield instant

    def describe(self) -> str:
        return f"{self.fields.explain()} ({self.zone})"

    def max_runs_per_month(self, now: datetime) -> int:
        fields = self.fields
        most_days = _most_days_in_a_month(self.expression.split(maxsplit=2)[2], now.year)
        offsets = {self.zone.utcoffset(datetime(now.year, month, 1)) for month in (1, 7)}
        repeated_hours = 1 if self._is_wildcard and len(offsets) > 1 else 0
        return len(fields.minutes) * (len(fields.hours) * most_days + repeated_hours)

    @property
    def _is_wildcard(self) -> bool:
        return any(field.startswith("*") for field in self.expression.split()[:2])

    def _from(self, moment: datetime) -> Iterator[datetime]:
        # On the first pass through a repeated hour, earlier wall times are still to come.
        local = moment.astimezone(self.zone)
        repeats_in = local.replace(fold=1).astimezone(UTC) - moment
        second_passes: list[datetime] = []
        wildcard = self._is_wildcard
        for wall in CronSim(self.expression, local.replace(tzinfo=None, fold=0) - repeats_in):
            found = instants(wall, self.zone) if wildcard else [first_instant(wall, self.zone)]
            if found:
                while second_passes and second_passes[0] < found[0]:
                    yield second_passes.pop(0)
                yield found[0]
                second_passes += found[1:]


class Every(Struct, frozen=True):
    seconds: int

    def __str__(self) -> str:
        return f"every {self.seconds}s"

    def after(self, moment: datetime) -> Iterator[datetime]:
        step = timedelta(seconds=self.seconds)
        return (_EPOCH + step * number for number in count((moment - _EPOCH) // step + 1))

    def describe(self) -> str:
        return f"Every {format_duration(self.seconds)}"

    def max_runs_per_month(self, now: datetime) -> int:
        return ceil(31 * 86400 / self.seconds)


class Once(Struct, frozen=True):
    at: datetime

    def __str__(self) -> str:
        return self.at.isoformat()

    def after(self, moment: datetime) -> Iterator[datetime]:
        return iter([self.at] if self.at > moment else [])

    def describe(self) -> str:
        return f"Once, at {self.at.isoformat()}"

    def max_runs_per_month(self, now: datetime) -> int:
        return 1 if self.at > now else 0


Schedule = Cron | Every | Once
"""The store keeps each one's `str`, to notice an edit."""


def parse_schedule(text: str, zone: tzinfo) -> Schedule:
    words = " ".join(text.lower().split())
    if re.match(r"[12]\d{3}-\d\d-\d\d", words):
        return Once(parse_time(words.upper(), zone))
    if words.startswith("@") and words not in _MACROS:
        raise ValueError(f"write one of {', '.join(_MACROS)}")
    if words in _MACROS or re.match(r"[\d*?,/-]+ [\d*?,/-]+( |$)", words):
        return _parse_cron(_MACROS.get(words, words), zone)
    rest = words.removeprefix("every ")
    if (seconds := _span(rest)) is not None:
        if seconds < 1 or seconds % 1:
            raise ValueError("write a whole number of seconds or more, such as 'every 30m'")
        return Every(int(seconds))
    from cron_runner.schedule.phrases import phrase_as_cron  # few wake-ups need it

    if expression := phrase_as_cron(rest):
        return _parse_cron(expression, zone)
    raise ValueError(_remedy(words))


def _span(text: str) -> float | None:
    """Return the seconds in `30m`, or in a unit alone, such as `hour`."""
    try:
        return parse_duration(text if text[:1].isdigit() else f"1{text}")
    except ValueError:
        return None


def _remedy(words: str) -> str:
    if words.startswith("in "):
        return "a file has no moment to count from; write the time, such as 2027-03-01T09:00"
    if re.search(r"\b(month|year)(s|ly)?\b", words):
        return 'write "@monthly", "@yearly", or cron fields such as "0 9 1 * *" for 9:00 on the 1st'
    return _FORMS


def parse_time(text: str, zone: tzinfo) -> datetime:
    """Parse an ISO 8601 time. One with no offset is read in `zone`."""
    try:
        moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC) if moment.tzinfo else first_instant(moment, zone)
    except (ValueError, OverflowError):
        raise ValueError("write an ISO 8601 time, such as 2027-03-01T09:00") from None


@cache
def _most_days_in_a_month(day_fields: str, year: int) -> int:
    midnights = CronSim(f"0 0 {day_fields}", datetime(year - 1, 12, 31))
    days = takewhile(lambda day: day.year <= year + 1, midnights)
    return max(Counter((day.year, day.month) for day in days).values(), default=1)


def _parse_cron(expression: str, zone: tzinfo) -> Cron:
    fields = expression.split()
    if len(fields) != 5 or re.search(r"\d{5}", expression):
        raise ValueError(_FIELDS)
    if re.search("[l#]", fields[2] + fields[4]):
        raise ValueError("Debian cron has no L, W or #; list the days themselves")
    # To Debian cron `mon-sun` runs to the end of the week.
    fields[4] = re.sub(r"(?<!sun)(?<!0)-sun", "-7", fields[4])
    try:
        CronSim(" ".join(fields), _EPOCH)
    except CronSimError as error:
        raise ValueError(f"{str(error).lower()}; {_FIELDS}") from None
    return Cron(" ".join(fields), zone)


def instants(wall: datetime, zone: tzinfo) -> list[datetime]:
    """Every instant at which the zone's clocks show `wall`: none, one or two."""
    readings = {wall.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1)}
    return sorted(each for each in readings if each.astimezone(zone).replace(tzinfo=None) == wall)


def first_instant(wall: datetime, zone: tzinfo) -> datetime:
    """The first instant at which the clocks show `wall` or, if they skip it, the gap's end."""
    while not (found := instants(wall, zone)):
        wall = wall.replace(second=0) + timedelta(minutes=1)
    return found[0]


def clock_changes(zone: tzinfo, start: datetime, end: datetime) -> Iterator[datetime]:
    """The instants at which the zone's offset changes, to the minute."""
    minute, week = timedelta(minutes=1), timedelta(weeks=1)
    moment, step = start.replace(second=0, microsecond=0), week
    while moment < end:
        if (moment + step).astimezone(zone).utcoffset() == moment.astimezone(zone).utcoffset():
            moment += step
        elif step > minute:
            step = step // minute // 2 * minute
        else:
            moment, step = moment + minute, week
            yield moment
