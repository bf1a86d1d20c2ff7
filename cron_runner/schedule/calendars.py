"""A schedule as systemd `OnCalendar=` lines.

The lines only wake the runner, which then decides what is due. So they may fire more often than
the schedule, but never miss one of its times.
"""

from collections import defaultdict
from collections.abc import Collection
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cache
from itertools import groupby, takewhile
from math import gcd

from cron_runner.schedule.times import Cron, Every, Once, Schedule
from cron_runner.schedule.zones import clock_changes

_WEEKDAYS = ["Sun", "Mon", "Tue", "Wed", "Thu", "Fri", "Sat"]
_NEAR_A_CHANGE = timedelta(hours=2)
_CALENDAR_CYCLE_YEARS = 28


def on_calendar(schedule: Schedule, this_year: int) -> list[str]:
    match schedule:
        case Once(at):
            return [f"{at:%Y-%m-%d %H:%M:%S} UTC"]
        case Every(seconds):
            times = range(0, 86400, gcd(seconds, 86400))
            hours = _listed({time // 3600 for time in times}, 24)
            minutes = _listed({time // 60 % 60 for time in times}, 60)
            return [f"*-*-* {hours}:{minutes}:{_listed({time % 60 for time in times}, 60)} UTC"]
        case Cron():
            return _on_ordinary_days(schedule) + _around_clock_changes(schedule, this_year)


def _on_ordinary_days(cron: Cron) -> list[str]:
    fields = cron.fields
    clock = f"{_listed(fields.hours, 24)}:{_listed(fields.minutes, 60)}:00 {cron.zone}"
    months, days = _listed(fields.months, 12), _listed(fields.days, 31)
    names = [name for day, name in enumerate(_WEEKDAYS) if {day, day or 7} & fields.weekdays]
    weekdays = "" if len(names) == 7 else ",".join(names) + " "
    if fields.day_and:
        return [f"{weekdays}*-{months}-{days} {clock}"]
    # Cron takes either day field where systemd wants both, so each gets a line.
    return [f"*-{months}-{days} {clock}", f"{weekdays}*-{months}-* {clock}"]


def _around_clock_changes(cron: Cron, this_year: int) -> list[str]:
    """systemd drops skipped and repeated wall times, so those are given again in UTC."""
    times: defaultdict[tuple[int, int], set[tuple[int, int]]] = defaultdict(set)
    for change in _changes_from(cron.zone, this_year):
        last = change + _NEAR_A_CHANGE
        for time in takewhile(last.__ge__, cron.after(change - timedelta(seconds=1))):
            times[time.month, time.hour].add((time.day, time.minute))
    return [
        f"*-{month:02}-{_listed({day for day, _ in found}, 31)} "
        f"{hour:02}:{_listed({minute for _, minute in found}, 60)}:00 UTC"
        for (month, hour), found in sorted(times.items())
    ]


@cache
def _changes_from(zone: tzinfo, year: int) -> list[datetime]:
    start = datetime(year, 1, 1, tzinfo=UTC)
    return list(clock_changes(zone, start, start.replace(year=year + _CALENDAR_CYCLE_YEARS)))


def _listed(values: Collection[int], all_of_them: int) -> str:
    if len(values) == all_of_them:
        return "*"
    spans = []
    for _, run in groupby(enumerate(sorted(values)), key=lambda pair: pair[1] - pair[0]):
        first, *rest = (value for _, value in run)
        spans.append(f"{first:02}..{rest[-1]:02}" if rest else f"{first:02}")
    return ",".join(spans)
