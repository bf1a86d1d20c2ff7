"""Fire times, against those that the real Debian cron gave (debian_cron.tsv)."""

import csv
import re
import subprocess
from datetime import UTC, datetime, timedelta
from itertools import islice, takewhile
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cron_runner.schedule.calendars import on_calendar
from cron_runner.schedule.slots import find_due
from cron_runner.schedule.times import clock_changes, parse_schedule
from tests.rig.needs import program

ROWS = list(
    csv.DictReader(
        Path(__file__).with_name("debian_cron.tsv").read_text().splitlines(), delimiter="\t"
    )
)
ZONES = [
    "America/New_York",
    "Europe/Dublin",
    "Australia/Lord_Howe",
    "America/Havana",
    "America/Santiago",
    "Pacific/Chatham",
    "Antarctica/Troll",
    "Africa/Casablanca",
]
MINUTE = timedelta(minutes=1)
rows = pytest.mark.parametrize("row", ROWS, ids=[row["note"] for row in ROWS])


def read(row):
    schedule = parse_schedule(row["expression"], ZoneInfo(row["zone"]))
    times = [datetime.fromisoformat(each) for each in [row["after"], *row["next"].split()]]
    return schedule, times[0].astimezone(UTC), times[1:]


def systemd_wakeups(schedule, start, end, most=120):
    command = [
        program("systemd-analyze"),
        "calendar",
        f"--iterations={most}",
        f"--base-time=@{start.timestamp():.0f}",
    ]
    said = subprocess.check_output(
        [*command, *on_calendar(schedule, 2027)], env={"TZ": "UTC"}, text=True
    )
    found = re.findall(r"(?:elapse|#\d+): \w+ (\S+ \S+) UTC", said)
    return sorted(
        each for text in set(found) if (each := datetime.fromisoformat(f"{text}Z")) <= end
    )


def slots_run(schedule, start, wakeups):
    """What `--scheduled` would do at each wake-up, with no catching up to hide a late one."""
    handled, ran = start, []
    for now in wakeups:
        due = find_due(
            schedule, now, handled_through=handled, owed_since=start, catch_up=timedelta()
        )
        assert not due.missed and due.slot in (None, now)
        handled = now
        ran += [due.slot] if due.slot else []
    return ran


@rows
def test_fire_times_are_debian_crons(row):
    schedule, start, expected = read(row)
    assert list(islice(schedule.after(start), 4)) == expected


@rows
def test_the_timer_wakes_the_runner_at_each_of_them(row):
    schedule, start, expected = read(row)
    assert slots_run(schedule, start, systemd_wakeups(schedule, start, expected[-1])) == expected


def fields(*choices):
    return st.sampled_from(choices)


expressions = st.tuples(
    fields("0", "30", "*/20", "15,45", "59"),
    fields("*", "0", "1", "2", "3", "0-23", "*/2", "1-3", "23"),
    fields("*", "*", "1-15", "*/2"),
    st.just("*"),
    fields("*", "*", "sun", "sat-sun", "1-5"),
).map(" ".join)


@pytest.mark.slow
@settings(max_examples=120)
@given(expressions, st.sampled_from(ZONES), st.integers(0, 9))
def test_no_clock_change_loses_or_doubles_a_run(expression, zone, nth):
    zone = ZoneInfo(zone)
    change = list(
        clock_changes(zone, datetime(2027, 1, 1, tzinfo=UTC), datetime(2033, 1, 1, tzinfo=UTC))
    )[nth]
    schedule, start, end = (
        parse_schedule(expression, zone),
        change - 600 * MINUTE,
        change + 1500 * MINUTE,
    )
    times = list(takewhile(end.__ge__, schedule.after(start)))
    assert slots_run(schedule, start, systemd_wakeups(schedule, start, end)) == times
    for offset in range(-130, 130, 26):  # where the search starts makes no difference
        moment = change + offset * MINUTE
        assert list(takewhile(end.__ge__, schedule.after(moment))) == [
            each for each in times if each > moment
        ]


@pytest.mark.parametrize(
    "text",
    [
        "every 90m",
        "Every 7 minutes",
        "every 36h",
        "every hour",
        "2027-01-03T09:00",
        "weekdays at 9am",
    ],
)
def test_timers_cover_intervals_and_single_times(text):
    schedule, start = (
        parse_schedule(text, ZoneInfo("Asia/Kolkata")),
        datetime(2027, 1, 2, tzinfo=UTC),
    )
    times = list(islice(schedule.after(start), 3))
    assert slots_run(schedule, start, systemd_wakeups(schedule, start, times[-1])) == times


def test_every_counts_from_the_epoch():
    first = next(parse_schedule("every 7m", UTC).after(datetime(2027, 1, 2, tzinfo=UTC)))
    assert first.timestamp() % 420 == 0


@given(
    st.text("0123456789*/,- @#:TLevrymdsun", max_size=24)
    | st.lists(st.text("0123*/,-", min_size=1, max_size=4), min_size=5, max_size=5).map(" ".join)
)
def test_any_text_is_a_schedule_or_gets_a_remedy(text):
    start = datetime(2027, 1, 2, tzinfo=UTC)
    try:
        schedule = parse_schedule(text, ZoneInfo("UTC"))
    except ValueError as error:
        assert re.search("write|list", str(error))
    else:
        times = list(islice(schedule.after(start), 3))
        assert times == sorted(set(times)) and all(each > start for each in times)
        assert schedule.describe() and on_calendar(schedule, 2027)
