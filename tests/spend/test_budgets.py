from datetime import UTC, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cron_runner.spend.budgets import Budget


@pytest.mark.parametrize(
    ("per", "resets_on", "moment", "start", "end"),
    [
        ("day", 1, "2027-03-28T12:00+02", "2027-03-28T00:00+01", "2027-03-29T00:00+02"),
        ("week", 1, "2027-01-03T23:59+01", "2026-12-28T00:00+01", "2027-01-04T00:00+01"),
        ("hour", 1, "2027-10-31T02:30+01", "2027-10-31T02:00+01", "2027-10-31T03:00+01"),
        ("month", 14, "2027-01-13T12:00+01", "2026-12-14T00:00+01", "2027-01-14T00:00+01"),
        ("month", 31, "2027-02-28T00:00+01", "2027-02-28T00:00+01", "2027-03-31T00:00+02"),
    ],
)
def test_periods_follow_the_calendar_of_the_zone(per, resets_on, moment, start, end):
    budget = Budget(Decimal(1), per, ZoneInfo("Europe/Berlin"), resets_on=resets_on)
    period = budget.period(datetime.fromisoformat(moment))
    assert (period.start, period.end) == (
        datetime.fromisoformat(start),
        datetime.fromisoformat(end),
    )


@given(
    st.sampled_from(["hour", "day", "week", "month"]),
    st.sampled_from(["America/Havana", "America/Santiago", "Asia/Kathmandu", "Europe/Berlin"]),
    st.integers(1, 31),
    st.datetimes(datetime(2027, 1, 1), datetime(2029, 1, 1), timezones=st.just(UTC)),
)
def test_periods_cover_all_time_and_do_not_overlap(per, zone, resets_on, moment):
    budget = Budget(Decimal(1), per, ZoneInfo(zone), resets_on=resets_on)
    period = budget.period(moment)
    assert period.start <= moment < period.end
    assert budget.period(period.end - timedelta(seconds=1)) == period
    assert budget.period(period.end).start == period.end
