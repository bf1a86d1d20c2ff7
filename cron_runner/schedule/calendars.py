"""A schedule as systemd `OnCalendar=` lines.

The lines only wake the runner, which then decides what is due. So they may fire more often than
the schedule, but never miss one of its times.
"""

from collections import defaultdict
from collections.abc import Collection
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cache
from itertools import groupby
from math import gcd

from cron_runner.schedule.times import Cron, Every, Once, Schedule, clock_changes

_WEEKDAYS = ["Sun", "Mon", "Tue", "Wed", "Thu", "Fri", "Sat"]
_DAY = 86400
_NEAR_A_CHANGE = timedelta(hours=2)
_CALENDAR_CYCLE_YEARS = 28


def on_calendar(schedule: Schedule, this_year: int) -> list[str]:
    match schedule:
        case Once(at):
            return [f"{at:%Y-%m-%d %H:%M:%S} UTC"]
        case Every(seconds):
            return [_daily_in_utc(range(0, _DAY, gcd(seconds, _DAY)))]
        case Cron(zone=zone):
            changes = _changes_from(zone, this_year)
            is_usual = all(_is_usual(change, zone) for change in changes)
            ordinary = _in_local_time(schedule) if is_usual else _at_each_offset(schedule, changes)
            return ordinary + _around_clock_changes(schedule, changes)


def _daily_in_utc(seconds: Collection[int]) -> str:
    hours = _listed({each // 3600 % 24 for each in seconds}, 24)
    minutes = _listed({each // 60 % 60 for each in seconds}, 60)
    return f"*-*-* {hours}:{minutes}:{_listed({each % 60 for each in seconds}, 60)} UTC"


def _is_usual(change: datetime, zone: tzinfo) -> bool:
    """Whether the change is of one hour, on the hour, to or from summer time."""
    local = change.astimezone(zone)
    return not local.minute and local.dst() in (timedelta(), timedelta(hours=1))


def _at_each_offset(cron: Cron, changes: list[datetime]) -> list[str]:
    """Give the times in UTC. After an unusual change (Chatham, Casablanca) systemd misses some."""
    fields = cron.fields
    times = [hour * 3600 + minute * 60 for hour in fields.hours for minute in fields.minutes]
    offsets = {change.astimezone(cron.zone).utcoffset() or timedelta() for change in changes}
    shifts = sorted(int(offset.total_seconds()) for offset in offsets)
    return [_daily_in_utc([time - shift for time in times]) for shift in shifts]


def _in_local_time(cron: Cron) -> list[str]:
    fields = cron.fields
    zone = "" if str(cron.zone) in ("local", "localtime") else f" {cron.zone}"  # it has no name
    clock = f"{_listed(fields.hours, 24)}:{_listed(fields.minutes, 60)}:00{zone}"
    months, days = _listed(fields.months, 12), _listed(fields.days, 31)
    names = [name for day, name in enumerate(_WEEKDAYS) if {day, day or 7} & fields.weekdays]
    weekdays = "" if len(names) == 7 else ",".join(names) + " "
    if fields.day_and:
        return [f"{weekdays}*-{months}-{days} {clock}"]
    # Cron takes either day field where systemd wants both, so each gets a line.
    return [f"*-{months}-{days} {clock}", f"{weekdays}*-{months}-* {clock}"]


def _around_clock_changes(cron: Cron, changes: list[datetime]) -> list[str]:
    """Repeat in UTC the times near clock changes, which systemd may drop."""
    times: defaultdict[tuple[int, int], set[tuple[int, int]]] = defaultdict(set)
    for change in changes:
        for time in cron.after(change - timedelta(seconds=1)):
            if time > change + _NEAR_A_CHANGE:
                break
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
