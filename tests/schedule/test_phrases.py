"""Schedules in Hermes' words."""

from datetime import UTC

import pytest

from cron_runner.schedule.times import parse_schedule
from tests.rig.home import IMAGE, steps


@pytest.mark.parametrize(
    ("words", "same"),
    [
        ("every monday 9am", "0 9 * * 1"),
        ("Weekdays at 9AM", "0 9 * * 1,2,3,4,5"),
        ("every weekend 9:30 pm", "30 21 * * 0,6"),
        ("every Mon, weds and friday at 14:05", "5 14 * * 1,3,5"),
        ("every day at 12am", "0 0 * * *"),
        ("daily 12pm", "0 12 * * *"),
        ("sundays at noon", "0 12 * * 0"),
        ("everyday midnight", "0 0 * * *"),
        ("thu 7", "0 7 * * 4"),
        ("30m", "every 30m"),
        ("2 hours", "every 2h"),
        ("every day", "every 24h"),
    ],
)
def test_words_are_the_schedule_that_they_say(words, same):
    assert parse_schedule(words, UTC) == parse_schedule(same, UTC)


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("every monday", "then one time"),
        ("every monday 13pm", "then one time"),
        ("weekdays at 24:00", "then one time"),
        ("daily at 1 and 2", "then one time"),
        ("every mnoday 9am", "weekdays at 9am"),
        ("every last friday at 9 am", "weekdays at 9am"),
        ("run daily at nine sharply", "weekdays at 9am"),
        ("in 30m", "write the time"),
        ("every month", "@monthly"),
        ("@reboot", "@hourly"),
        pytest.param("9" * 5000 + " 1 * * *", "^write five cron fields", id="a huge number"),
        ("0 0 9 * * *", "five cron fields, from the minute"),
    ],
)
def test_an_error_advises_on_the_form_that_was_tried(words, advice):
    with pytest.raises(ValueError, match=advice):
        parse_schedule(words, UTC)


def test_a_job_in_words_runs_at_its_time_and_only_then(home, set_clock):
    home.job(steps=steps(IMAGE), schedule="every monday 9am", timezone="Europe/Berlin")
    set_clock("2031-01-05T08:00:05Z")
    home.run("job", "--scheduled")
    assert home.bill == []
    assert "2031-01-06T09:00" in home.cli("next", "job", "--json").stdout
    set_clock("2031-01-06T08:00:05Z")
    home.run("job", "--scheduled")
    assert len(home.bill) == 1
