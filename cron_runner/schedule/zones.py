"""Wall times and the instants that they stand for, across clock changes."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, tzinfo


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
