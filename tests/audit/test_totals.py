"""The audit's totals, whatever has happened to the logs."""

import csv
import gzip
import io
import json
import random
import re
from collections import Counter
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cron_runner.audit.tally import Tally
from cron_runner.log.reader import Reader
from tests.rig.home import IMAGE, PRICES, image, steps, wait_for
from tests.rig.logs import month_of_runs, run_lines

START = datetime(2027, 1, 1, 23, 59, 58, tzinfo=UTC)
FOREIGN = [
    b"Started cron-runner job.",
    b'{"event": "call_charged", "cost": 5}',
    b"",
    b"\xff\x00[",
    b'{"v":1}',
    b"[" * 5000,
]


def totals(paths, by=("job",)):
    reader, tally = Reader(), Tally(by)
    for batch in reader.batches(paths):
        tally.add(batch)
    return tally.rows(by), reader.warnings(may_lack_starts=False)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.lists(st.decimals(0, 99, places=3), min_size=1, max_size=5), min_size=1, max_size=4
    ),
    st.randoms(),
)
def test_foreign_torn_repeated_and_shuffled_lines_never_change_a_total(tmp_path, runs, chance):
    lines = [
        line
        for n, costs in enumerate(runs)
        for line in run_lines("job", f"r{n}", START, [("shop", "t", cost) for cost in costs])
    ]
    mess = [line + b"\n" for line in lines + chance.sample(lines, 3) + FOREIGN]
    mess += [
        line[: chance.randrange(1, len(line))] + chance.choice([b"", b"\n"])
        for line in chance.sample(lines, 3)
    ]
    mess += [b"Jan 02 03:04:05 host cron-runner[7]: " + chance.choice(lines) + b"\r\n"]
    chance.shuffle(mess)
    (tmp_path / "a").write_bytes(b"".join(mess[::2]))
    (tmp_path / "b").write_bytes(gzip.compress(b"".join(mess[1::2])))
    [row], warnings = totals([tmp_path / "a", tmp_path / "b", tmp_path / "a"])
    assert (row["spent"], row["calls"], row["unknown"]) == (
        sum(map(sum, runs)),
        sum(map(len, runs)),
        0,
    )
    assert not any("gap" in warning for warning in warnings)


def test_gaps_torn_lines_newer_formats_and_cut_archives_are_reported(home):
    lines = run_lines("job", "r1", START, [("shop", "t", 1)] * 3)
    newer = lines[1].replace(b'"v":1', b'"v":2').replace(b"r1", b"r2")
    (home.path / "a").write_bytes(
        b"\n".join([*lines[:3], lines[3][:50], *lines[4:], newer, b"x" * 5 * 2**20])
    )
    (home.path / "b.gz").write_bytes(gzip.compress(lines[0])[:-12])
    outcome = home.cli("audit", "a", "b.gz", "--json")
    assert (outcome.code, outcome.json[0]["spent"]) == (0, 2)
    assert all(
        words in outcome.stderr
        for words in ("r1 has a gap: 1", "torn lines", "format 2", "cut short", "over 4 MiB")
    )


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (
            "--by day",
            [
                ("2027-01-01", "USD", "0.25"),
                ("2027-01-01", "credits", "1"),
                ("2027-01-02", "credits", "6"),
            ],
        ),
        ("--by job --since 2027-01-02", [("a", "credits", "2"), ("b", "credits", "4")]),
        ("--by job --until 2027-01-01", [("a", "USD", "0.25"), ("a", "credits", "1")]),
        ("--by job --since 2027-01-02T01:30+01:00", [("b", "credits", "4")]),
        ("--by run,tool --job a --server shop", [("r1", "t", "credits", "3")]),
    ],
)
def test_rows_are_grouped_and_filtered_and_units_stay_apart(home, flags, expected):
    """The model's request is charged before midnight, and settles after it."""
    lines = run_lines(
        "a", "r1", START, [("shop", "t", 1), ("model", "m", Decimal("0.25")), ("shop", "t", 2)]
    )
    lines += run_lines("b", "r2", START + timedelta(hours=1), [("shop", "u", 4)])
    text = home.cli(
        "audit", "-", "--format=csv", *flags.split(), input=b"\n".join(lines).decode()
    ).stdout
    assert [tuple(row[: len(expected[0])]) for row in csv.reader(io.StringIO(text))][1:] == expected


def test_a_servers_names_stay_text_in_a_spreadsheet_and_a_page(home):
    calls = [("shop", "=cmd|' /C calc'!A0", 1), ("shop", '"><script>alert(1)</script>', 200)]
    (home.path / "log").write_bytes(b"\n".join(run_lines("<b>", "r1", START, calls, limit=100)))
    assert "'=cmd|" in home.cli("audit", "log", "--by=tool", "--format=csv").stdout
    page = home.cli("audit", "log", "--format=html").stdout
    assert (
        "&lt;script&gt;" in page
        and "<script" not in page
        and "<b><b>" not in page
        and "&lt;b&gt;" in page
    )


def test_the_page_and_the_table_show_a_month(home):
    home.config(state_dir="made-up")
    month_of_runs(home.path / "made-up/audit", START, days=30)
    page = home.cli("audit", "--format=html").stdout
    assert not re.search(r"https?:|src=|href=|url\(", page)
    assert all(
        title in page
        for title in ("Spend per day", "Most expensive tools", "came to its limit", "Refusals")
    )
    table = home.cli("audit").stdout
    assert max(map(len, table.splitlines())) <= 80 and "█" in table
    refusals = home.cli("audit", "--refusals", "--json").json
    assert len(refusals) == sum(row["refusals"] for row in home.cli("audit", "--json").json) > 0
    assert all(each["spent"] + each["cost"] > each["spend_limit"] for each in refusals)
    assert [
        run["job"] for run in home.cli("runs", "--job", "covers", "-n", "3", "--json").json
    ] == ["covers"] * 3


def test_show_gives_a_run_as_a_receipt(home):
    home.job(steps=steps(image(image_bytes=9), *[IMAGE] * 5))
    run_id = home.run().end["run_id"]
    assert run_id[:8] in home.cli("runs").stdout
    shown = home.cli("show", run_id[:5]).stdout
    assert re.findall(r"shop/create_image +20 +(\d+) +credits +(\S+(?: \S+)?)", shown) == [
        *[(str(total), "ok") for total in range(20, 101, 20)],
        ("100", "refused: spend_limit"),
    ]
    assert all(
        words in shown
        for words in (
            "\nAnswer\n  1. shop/",
            "files/001.png",
            f"run-job --continue {run_id} --spend-limit shop=120",
        )
    )


@pytest.mark.slow
@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers())
def test_over_random_runs_with_failures_and_kills_the_audit_matches_the_bill(home, scripted, seed):
    chance = random.Random(seed)

    def call(number):
        fault = chance.choices([None, "error", "die"], [8, 2, 1])[0]
        return chance.choice([*PRICES, "search"]), {
            "n": number,
            "fault": fault,
            "seconds": chance.random() / 100,
        }

    model = scripted(*[[call(n) for n in range(chance.randint(1, 4))] for _ in range(5)], "Done.")
    home.job(model=model.entry(), shop=home.vendor(spend_limit=chance.randint(50, 300)))
    kill_at, process = len(home.bill) + chance.randint(1, 8), home.start("job")
    wait_for(lambda: len(home.bill) >= kill_at or process.poll() is not None)
    process.kill()
    process.wait()
    wait_for(lambda: not home.leftovers())
    billed = Counter()
    for entry in home.bill:
        billed[entry["run_id"]] += {"create_image": 20, "animate": 30, "search": 0}[entry["tool"]]
    for row in json.loads(home.cli("audit", "--by=run", "--server=shop", "--json").stdout):
        last = home.logged("call_charged", run_id=row["run"], server="shop")[-1]
        unsent = (
            []
            if home.logged("call_finished", run_id=row["run"], call_id=last["call_id"])
            else [last["cost"]]
        )
        assert row["spent"] - billed.pop(row["run"], 0) in [0, *unsent]
    assert not billed
