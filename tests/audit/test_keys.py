"""Totals by month, item and tag, and jobs chosen by a glob."""

import re
from datetime import UTC, datetime, timedelta

import pytest

from tests.rig.home import IMAGE, steps
from tests.rig.logs import adjustment_line, run_lines, write_days

START = datetime(2027, 1, 31, 23, 59, 59, tzinfo=UTC)


def spent_by(home, keys, *flags):
    rows = home.cli("audit", "--json", "--by", keys, *flags).json
    names = [key for key in rows[0] if key in keys.split(",")] if rows else []
    return {"/".join(row[name] for name in names): row["spent"] for row in rows}


def tagged(job, run_id, start, costs, **tags):
    calls = [("shop", "t", cost) for cost in costs]
    return run_lines(job, run_id, start, calls, limit=100, started={"tags": tags} if tags else {})


@pytest.fixture
def teams(home):
    """The first run's second call is in February."""
    lines = tagged("ads-eu", "r1", START, [1, 2], Team="growth", team="other")
    lines += tagged("ads-us", "r2", START + timedelta(1), [4], Team="growth")
    lines += tagged("ads-us", "r3", START + timedelta(2), [8], Team="Sales", **{"cost centre": "7"})
    lines += tagged("b[1]", "r4", START + timedelta(3), [16])
    lines += [adjustment_line("", "ad", START + timedelta(4), "shop", 32, START)]
    write_days(home, lines)
    return home


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("month", {"2027-01": 33, "2027-02": 30}),
        ("tag:Team", {"": 48, "Sales": 8, "growth": 7}),
        ("tag:team,tag:cost centre", {"/": 52, "/7": 8, "other/": 3}),
        (
            "month,tag:Team",
            {"2027-01/": 32, "2027-01/growth": 1}
            | {"2027-02/": 16, "2027-02/Sales": 8, "2027-02/growth": 6},
        ),
    ],
)
def test_spend_adds_up_by_month_and_by_the_tags_that_each_run_had(teams, keys, expected):
    assert spent_by(teams, keys) == expected


def test_month_and_day_go_together(teams):
    assert spent_by(teams, "month,day", "--until=2027-01-31") == {"2027-01/2027-01-31": 33}


def test_a_tag_is_found_when_since_cuts_off_the_start_of_its_run(home):
    lines = tagged("job", "r1", START, [1, 2], team="growth")
    start = lines[0].replace(b"2027-01-31", b"2027-01-28")
    write_days(home, [start, *tagged("job", "r0", START - timedelta(1), [8], team="x"), *lines[1:]])
    assert spent_by(home, "tag:team", "--since=2027-02-01") == {"growth": 2}


def test_a_tag_is_found_when_the_start_is_read_last_and_other_servers_are_left_out(home):
    lines = tagged("job", "r1", START, [1, 2], team="growth")
    (home.path / "a").write_bytes(b"\n".join(lines[1:2]))
    (home.path / "b").write_bytes(b"\n".join([lines[0], *lines[2:]]))
    [row] = home.cli("audit", "a", "b", "--by=tag:team", "--server=shop", "--json").json
    assert (row["tag:team"], row["spent"], row["unknown"]) == ("growth", 3, 0)


def test_the_table_names_the_tag_and_a_misspelt_one_gets_a_warning(teams):
    table = teams.cli("audit", "--by=TAG:Team")
    assert table.stdout.startswith("Tag Team ") and not table.stderr
    assert re.search(r"\(no tag\) +48 .* 16%\nSales +8 .* 8%\n", table.stdout)
    assert (
        "'TEAM'; their tags: Team, cost centre, team" in teams.cli("audit", "--by=tag:TEAM").stderr
    )
    assert teams.cli("audit", "--by=tag:").code == 2


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        (["ads-*"], {"ads-eu": 3, "ads-us": 12}),
        (["*-e?", "b[1]"], {"ads-eu": 3, "b[1]": 16}),
        (["*"], {"ads-eu": 3, "ads-us": 12, "b[1]": 16}),
        (["ads", "ADS-*"], {}),
    ],
)
def test_a_job_is_chosen_by_its_name_or_a_glob(teams, patterns, expected):
    assert spent_by(teams, "job", *(f"--job={each}" for each in patterns)) == expected


def test_a_real_batch_adds_up_by_item_and_by_tag(home):
    home.write("list.txt", "fox\nowl\n")
    home.job(steps=steps(IMAGE), for_each={"file": "list.txt"}, tags={"Team": "art"})
    assert home.run().code == 0 and len(home.bill) == 2
    assert spent_by(home, "tag:Team,item") == {"art/fox": 20, "art/owl": 20}
