"""The log is the record: no loss of the store loses spend, counts it twice, or repeats a slot."""

import gzip
import json
import os
import shlex
import shutil
from contextlib import closing
from datetime import UTC, datetime

import psycopg
import pytest

from tests.rig.home import IMAGE, ROOT, Home, image, steps, wait_for
from tests.rig.stores import StoreHarm

MONTHLY = {"server": "shop", "limit": 100, "per": "month"}


def under_budget(home, *budgets, shop=None, **keys):
    home.config(
        mcp_servers={"shop": shop or home.vendor()}, budgets=list(budgets or [MONTHLY]), **keys
    )


def buying(home, *calls, name="job", **keys):
    return home.job(name, mcp_servers=["shop"], steps=steps(*calls), **keys)


def used(home):
    return [row["used"] for row in home.cli("budgets", "--json").json]


def started(home, job="job"):
    calls, process = len(home.bill), home.start(job)
    wait_for(lambda: len(home.bill) > calls)
    return process


def test_no_loss_of_the_store_gives_back_spend_a_slot_or_a_pause(home, store_keys):
    under_budget(home, **store_keys)
    harm = StoreHarm(home, store_keys.get("store"))
    buying(home, IMAGE, IMAGE, name="early")
    buying(home, IMAGE, IMAGE, IMAGE, schedule=datetime.now(UTC).isoformat())
    home.run("early")
    harm.back_up()
    assert home.run("job", "--scheduled").code == 0
    home.cli("pause", "early")
    for lose in harm.restore, harm.delete, harm.empty, harm.clear_tables, harm.clear_charges:
        lose()
        assert home.run("job", "--scheduled").code == 75, lose
        assert used(home) == [100], lose
    harm.delete()
    assert home.run().code == 3
    assert home.run("early").code == 75
    assert len(home.bill) == 5


def test_a_newly_named_store_starts_from_the_log_compressed_or_not(home, postgres):
    under_budget(home)
    buying(home, IMAGE, IMAGE)
    home.run()
    [log] = home.path.glob("state/audit/*")
    log.with_suffix(".jsonl.gz").write_bytes(gzip.compress(log.read_bytes()))
    log.unlink()
    under_budget(home, store=postgres.new_database())
    home.run()
    under_budget(home)
    assert home.run().code == 3
    assert len(home.bill) == 5
    assert used(home) == [100]


def test_a_store_lost_in_mid_run_still_holds_two_runs_to_one_budget(home, store_keys):
    under_budget(home, **store_keys)
    held = home.held_call()
    buying(home, held, IMAGE, IMAGE)
    buying(home, IMAGE, IMAGE, IMAGE, name="other")
    process = started(home)
    StoreHarm(home, store_keys.get("store")).delete()
    assert home.run("other").code == 0
    assert home.run().code == 75
    home.release()
    assert home.finish(process).code == 3
    assert len(home.bill) == 5
    assert used(home) == [100]


def test_a_report_that_the_store_missed_reaches_the_budget(home, store_keys):
    shop = home.vendor(tool_costs={"create_image": {"credits": 1, "reported": "used"}})
    under_budget(home, shop=shop, **store_keys)
    held = home.held_call(result={"content": [], "structuredContent": {"used": 100}})
    buying(home, held)
    process = started(home)
    with StoreHarm(home, store_keys.get("store")).locked():
        assert used(home) == [1]  # a read waits for no lock
        home.release()
        wait_for(lambda: home.logged("call_settled"))
        process.kill()
        process.wait()
    assert used(home) == [home.cli("audit", "--json").json[0]["spent"]] == [100]


def test_a_dropped_connection_is_made_again_and_the_answer_is_kept(home, postgres, scripted):
    home.config(store=(url := postgres.new_database()))
    held = home.held_call()
    home.job(steps=steps(held, IMAGE))
    process = started(home)
    StoreHarm(home, url).drop_connections()
    assert "already running" in home.run().end["error"]
    home.release()
    assert home.finish(process).code == 0
    assert len(home.bill) == 2
    home.job("reader", model=(model := scripted("Read.")).entry(), context_from="job")
    home.run("reader")
    assert "2. shop/create_image" in model.requests[0]["messages"][1]["content"]


def test_a_run_whose_lock_another_host_took_sends_no_paid_call(home, postgres, tmp_path, stack):
    other, url = stack.enter_context(closing(Home(tmp_path / "b/home"))), postgres.new_database()
    for host in home, other:
        host.config(store=url)
        host.job(steps=steps(host.held_call(), IMAGE))
    first = started(home)
    StoreHarm(home, url).drop_connections()
    second = started(other)
    home.release()
    assert home.finish(first).end["status"] == "interrupted"
    assert len(home.bill) == 1
    other.release()
    assert other.finish(second).code == 0
    assert len(other.bill) == 2


def test_a_connection_lost_at_the_commit_leaves_one_charge_for_one_call(home, postgres):
    under_budget(home, store=(url := postgres.new_database()))
    home.cli("budgets")
    with psycopg.connect(url, autocommit=True) as database:
        database.execute("""
            CREATE SEQUENCE tries;
            CREATE FUNCTION hang_up() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                IF nextval('tries') = 1 THEN PERFORM pg_terminate_backend(pg_backend_pid()); END IF;
                RETURN NULL; END $$;
            CREATE TRIGGER once AFTER INSERT ON charges EXECUTE FUNCTION hang_up()""")
    buying(home, IMAGE)
    run = home.run()
    assert run.code == 0
    assert len(home.bill) == 1
    assert used(home) == [20]
    assert [each["cost"] for each in run.named("call_settled")] == [-20]


def test_a_damaged_store_fails_check_and_recover_rebuilds_it(home):
    under_budget(home)
    buying(home, *[IMAGE] * 5)
    home.run()
    store = home.path / "state/store.sqlite"
    os.truncate(store, store.stat().st_size // 2)
    check, run = home.cli("check"), home.run()
    assert check.code == 2
    assert run.code == 1
    assert "cron-runner recover" in check.stderr and "cron-runner recover" in run.end["error"]
    assert home.cli("recover").code == 0 and list(store.parent.glob("store.sqlite.damaged-*"))
    assert home.cli("check").code == 0
    assert home.run().code == 3
    assert len(home.bill) == 5


@pytest.mark.parametrize(("damage", "usd"), [({"usd": "NaN"}, 2), ({"seq": 10**30}, 1)], ids=str)
def test_a_damaged_event_does_not_keep_the_store_from_being_rebuilt(home, damage, usd):
    shop = home.vendor(usd_per_unit=0.05)
    under_budget(home, {"limit": 5, "per": "month"}, shop=shop, state_dir="damaged")
    buying(home, IMAGE, IMAGE)
    home.run()
    [log] = home.path.glob("damaged/audit/*")
    events = [json.loads(line) for line in log.read_text().splitlines()]
    next(each for each in events if each["event"] == "call_charged").update(damage)
    log.write_text("".join(json.dumps(each) + "\n" for each in events))
    for path in home.path.glob("damaged/store.sqlite*"):
        path.unlink()
    assert used(home) == [usd]


def test_a_log_cut_back_by_a_power_cut_is_followed_as_it_grows_again(home):
    under_budget(home, MONTHLY | {"limit": 500})
    buying(home, IMAGE)
    home.run()
    [log] = home.path.glob("state/audit/*")
    other = Home(home.path.parent / "other")
    other.job(steps=steps(IMAGE, IMAGE, IMAGE))
    other.run()
    [replacement] = other.path.glob("state/audit/*")
    log.write_bytes(b"\0" * 100 + replacement.read_bytes())
    assert used(home) == [80]


def test_each_charge_is_flushed_before_its_call_and_a_group_shares_one_flush(home, scripted):
    home.env |= {"PYTHONPATH": str(ROOT / "tests/rig/flushes"), "FLUSHES": str(home.bill_path)}
    model = scripted([image(n=n) for n in range(3)], [IMAGE], "Done.")
    home.job(model=model.entry(), shop=home.vendor(supports_parallel_tool_calls=True))
    home.run()
    on_disk, received, flushed = 0, 0, []
    for line in home.bill:
        on_disk = line.get("charges_on_disk", on_disk)
        received += "tool" in line
        assert received <= on_disk
        flushed.append(on_disk)
    assert received == 4
    assert sorted(set(flushed)) == [0, 3, 4]


def test_a_new_logs_folders_are_flushed_before_its_first_call_and_not_again(home):
    home.env |= {"PYTHONPATH": str(ROOT / "tests/rig/flushes"), "FLUSHES": str(home.bill_path)}
    home.job(steps=steps(IMAGE))
    home.run()
    home.run()
    for log in home.path.glob("state/audit/*"):
        log.unlink()
    home.run()
    folders = ["audit", "state", home.path.name]
    order = [each.get("folder", "call") for each in home.bill if "charges_on_disk" not in each]
    assert order == [*folders, "call", "call", *folders, "call"]


def test_a_shells_time_zone_does_not_start_a_new_day(home, set_clock):
    under_budget(home, MONTHLY | {"per": "day"})
    buying(home, *[IMAGE] * 5)
    set_clock("2027-05-01T01:00Z")
    home.run()
    set_clock("2027-05-01T12:00Z")
    home.env["TZ"] = "America/New_York"
    assert home.run().code == 3
    assert used(home) == [100]
    StoreHarm(home, None).delete()
    assert home.run().code == 3
    assert len(home.bill) == 5


def test_variables_expand_in_state_dir(home):
    home.config(state_dir="${STATE_DIR}")
    home.job(steps=steps(IMAGE))
    assert "STATE_DIR is not set" in home.run().stderr
    home.env["STATE_DIR"] = ""
    assert "its variable is empty" in home.run().stderr
    home.env["STATE_DIR"] = str(home.path / "state")
    assert home.run().code == 0
    assert len(home.logged("run_finished")) == 1
    (home.path / "${STATE_DIR}/audit").mkdir(parents=True)
    assert "spend is still logged in" in home.run().stderr


@pytest.mark.parametrize("damage", ["empty", "torn", "zeros", "headless", "gone"])
def test_continue_sends_no_step_twice_whatever_became_of_the_transcript(home, damage):
    home.job(steps=steps(*[image(n=n // 2) for n in range(7)]))
    first = home.run()
    transcript = home.folder(first) / "transcript.jsonl"
    text = transcript.read_bytes()
    damaged = {
        "torn": text[: len(text) // 2],
        "zeros": text[:400] + b"\0" * 500 + text[900:],
        "headless": b"".join(text.splitlines(keepends=True)[2:]),
    }
    transcript.write_bytes(damaged.get(damage, b""))
    if damage == "gone":
        shutil.rmtree(transcript.parent)
    assert home.run("--continue", first.end["run_id"], "--spend-limit=shop=999").code == 0
    assert [each["arguments"]["n"] for each in home.bill] == [0, 0, 1, 1, 2, 2, 3]


def test_a_model_that_lost_its_transcript_cannot_buy_the_same_again(home, scripted):
    model = scripted([image(n=1), ("crawl", {}), image(n=2)], "Done.")
    home.job(model=model.entry(), shop=home.vendor(spend_limit=20))
    first = home.run()
    (home.folder(first) / "transcript.jsonl").write_text("")
    StoreHarm(home, None).delete()
    run = home.run("--continue", first.end["run_id"], "--spend-limit=shop=999")
    assert [each["arguments"].get("n") for each in home.bill] == [1, None, 2]
    assert run.end["spend"]["shop"]["spent"] == 40
    assert "results were lost" in model.requests[-1]["messages"][1]["content"]


@pytest.mark.slow
def test_adjust_gives_back_a_mistyped_price_on_the_day_that_it_was_charged(
    home, set_clock, store_keys
):
    def priced(credits):
        shop = home.vendor(tool_costs={"create_image": credits}, spend_limit=0, usd_per_unit=0.5)
        budgets = [MONTHLY | {"limit": 2010}, {"limit": 1000, "per": "day"}]
        under_budget(home, *budgets, shop=shop, **store_keys)

    def adjust(amount, job="job"):
        return home.cli(
            "adjust", "--job", job, "--server=shop", "--amount", amount, "--reason=typo"
        )

    buying(home, IMAGE)
    for moment, credits in ("2027-05-01T12:00Z", 2000), ("2027-05-02T12:00Z", 10):
        set_clock(moment)
        priced(credits)
        home.run()
    assert home.run().code == 3
    too_much, unknown = adjust("-2011"), adjust("-5", job="jbo")
    assert too_much.code == 2
    assert unknown.code == 2
    assert used(home) == [2010, 5]
    assert "2010 credits" in too_much.stderr and "`job`" in unknown.stderr
    assert adjust("-1998").code == 0
    assert used(home) == [12, 5]
    assert home.run().code == 0
    [entry] = home.logged("call_settled", reason="typo")
    assert entry["cost"] == -1998
    assert entry["usd"] == -999
    assert entry["by"]
    assert adjust("7").code == 0
    assert used(home) == [29, 13.5]
    StoreHarm(home, store_keys.get("store")).delete()
    assert home.cli("budgets", "--json").json[0]["adjusted"] == -1991
    assert [row["spent"] for row in home.cli("audit", "--by=day", "--json").json] == [2, 27]
    assert "typo" in home.cli("audit").stdout


def test_a_grant_raises_only_its_own_budgets_until_they_reset(home, set_clock):
    def limits():
        return [row["limit"] for row in home.cli("budgets", "--json").json]

    def grant(*flags):
        return home.cli("grant", *flags, "--reason", "launch week")

    shop = home.vendor(spend_limit=0, usd_per_unit=0.01)
    under_budget(home, MONTHLY | {"limit": 20}, {"limit": 9, "per": "month"}, shop=shop)
    buying(home, IMAGE, IMAGE, IMAGE, budgets=[MONTHLY])
    set_clock("2027-05-31T12:00Z")
    assert "--job job --server shop" in grant("--job=job", "--amount=1").stderr
    grant("--server=shop", "--amount=20")
    grant("--amount=1")
    StoreHarm(home, None).delete()
    assert limits() == [40, 10, 100]
    assert home.run().code == 3
    assert len(home.bill) == 2
    assert home.cli("audit", "--json").json[0]["spent"] == 40
    assert "launch week" in home.cli("audit").stdout
    set_clock("2027-06-01T12:00Z")
    assert limits() == [20, 9, 100]


@pytest.mark.parametrize("renamed", ["job", "server"])
@pytest.mark.slow
def test_spend_under_an_old_name_is_reported_with_the_adjust_that_carries_it(home, renamed):
    def write(job, server):
        for path in home.path.glob("jobs/*"):
            path.unlink()
        keys = {"mcp_servers": {server: home.vendor()}, "budgets": [MONTHLY | {"server": server}]}
        home.job(job, steps=steps(IMAGE, IMAGE, server=server), **keys)

    write(*{"job": ("old", "shop"), "server": ("job", "old")}[renamed])
    home.run("old" if renamed == "job" else "job")
    assert home.cli("check", "--json").json["warnings"] == []
    write("job", "shop")
    [logged] = home.run().named("spend_orphaned")
    [warning] = home.cli("check", "--json").json["warnings"]
    assert warning == logged["message"] and f"{renamed} 'old'" in warning
    assert home.cli(*shlex.split(warning.partition("run: cron-runner ")[2])).code == 0
    assert used(home) == [80]
    assert home.cli("check", "--json").json["warnings"] == []
    assert sum(row["spent"] for row in home.cli("audit", "--json").json) == 80
