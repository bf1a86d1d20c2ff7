"""What a timer's wake-up does."""

import os
from contextlib import closing
from datetime import datetime

import pytest

from tests.rig.home import IMAGE, Home, image, steps, wait_for
from tests.rig.web import HANG


@pytest.fixture
def wake(home, set_clock):
    def at(time, job="job"):
        set_clock(f"2027-05-01T{time}Z")
        return home.run(job, "--scheduled")

    return at


def slots(events):
    return [each["slot"][11:16] for each in events]


def test_a_slot_runs_once_and_a_wakeup_with_nothing_due_logs_nothing(home, wake, store_keys):
    home.config(**store_keys)
    home.job(steps=steps(IMAGE), schedule="0 * * * *")
    early, due, again = wake("02:30"), wake("03:01:30"), wake("03:01:45")
    assert early.code == again.code == 75
    assert early.stderr == again.stderr == ""
    assert due.code == 0 and due.stderr
    assert slots(home.logged("run_started")) == ["03:00"]
    assert len(home.bill) == 1


def test_after_an_outage_one_slot_is_caught_up_and_the_rest_are_missed(home, wake, web, store_keys):
    hook = web()
    home.config(notify={"urls": f"json://{hook.address}", "when": "failed"}, **store_keys)
    home.job(steps=steps(IMAGE), schedule="0 * * * *", catch_up="30m")
    wake("02:30")
    late = wake("05:20")
    assert late.code == 0
    assert slots(late.named("run_started")) == ["05:00"]
    assert slots(late.named("slot_missed")) == ["03:00", "04:00"]
    too_late = wake("06:40")
    assert too_late.code == 75
    assert slots(too_late.named("slot_missed")) == ["06:00"]
    assert len(home.bill) == 1
    assert "Missed slots: 2" in hook.received[0].json["message"]


def test_hosts_that_share_a_store_share_slots_locks_and_pauses(home, tmp_path, stack, postgres):
    other, url = stack.enter_context(closing(Home(tmp_path / "other"))), postgres.new_database()
    for host in home, other:
        host.config(store=url)
        host.job(steps=steps(IMAGE), schedule=datetime.now().astimezone().isoformat())
        host.job("slow", steps=steps(image(seconds=60)))
    racing = [(host, host.start("job", "--scheduled")) for host in (home, other, home, other)]
    assert sorted(host.finish(process).code for host, process in racing) == [0, 75, 75, 75]
    assert len(home.bill + other.bill) == 1
    holder = home.start("slow")
    wait_for(lambda: len(home.bill + other.bill) == 2)
    assert "already running" in other.run("slow").end["error"]
    holder.kill()
    home.cli("pause", "--all")
    assert "paused" in other.run("slow").end["error"]


def test_after_a_kill_the_next_slot_runs_and_the_old_run_reads_interrupted(
    home, wake, set_clock, store_keys
):
    home.config(**store_keys)
    home.job(steps=steps(image(seconds=60)), schedule="* * * * *")
    set_clock("2027-05-01T03:00Z")
    process = home.start("job", "--scheduled")
    wait_for(lambda: home.bill)
    busy = wake("03:01:01")
    process.kill()
    process.wait()
    home.job(steps=steps(IMAGE), schedule="* * * * *")
    assert busy.code == 75
    assert slots(wake("03:01:30").named("run_started")) == ["03:01"]
    history = home.cli("runs", "--json").json
    assert [run["status"] for run in history] == ["ok", "skipped", "interrupted"]
    assert [run["spend"].get("shop", {}).get("spent") for run in history] == [20, None, 20]


def test_a_job_paused_while_it_runs_makes_no_further_paid_call(home):
    home.job(steps=steps(home.held_call(), IMAGE))
    process = home.start("job")
    wait_for(lambda: home.bill)
    home.cli("pause", "job")
    home.release()
    run = home.finish(process)
    assert run.end["status"] == "interrupted"
    assert len(home.bill) == 1
    assert home.run().code == 75


@pytest.mark.slow
def test_slots_inside_a_pause_are_neither_caught_up_nor_missed(home, wake, set_clock):
    home.job(steps=steps(IMAGE), schedule="0 * * * *")
    wake("02:30")
    home.cli("pause", "--all")
    set_clock("2027-05-01T05:10Z")
    assert home.cli("unpause", "job").code == 1
    home.cli("unpause", "--all")
    assert wake("05:20").stderr == ""
    assert wake("06:00").code == 0


def test_a_schedule_edited_after_its_timer_was_made_is_reported(home, wake):
    home.env["CRON_RUNNER_TIMER"] = "0 9 * * * UTC, timeout 1800"
    path = home.job(steps=steps(IMAGE), schedule="0 9 * * *")
    assert wake("01:00").stderr == ""
    home.job(steps=steps(IMAGE), schedule="0 2,3 * * *")
    edited = datetime.fromisoformat("2027-05-01T02:30Z").timestamp()
    os.utime(path, (edited, edited))
    run = wake("03:20")
    assert slots(run.named("run_started")) == ["03:00"]
    assert run.named("slot_missed") == []
    assert "systemd install" in run.named("timer_stale")[0]["message"]
    assert wake("04:10").stderr == ""


def test_a_clock_set_back_repeats_no_slot_and_silences_none(home, wake):
    home.job(steps=steps(IMAGE), schedule="0 * * * *")
    assert [wake(time).code for time in ("09:00", "03:00", "09:00:30")] == [0, 0, 75]
    assert slots(home.logged("slot_missed")) == ["04:00", "05:00", "06:00", "07:00", "08:00"]


def test_a_broken_job_file_fails_aloud_when_woken(home, web):
    hook = web()
    home.config(notify={"urls": [f"json://{hook.address}"]})
    home.write("jobs/job.yaml", "prompt: Go.\nschedule: */5 * * * *")
    assert [home.run("job", "--scheduled").code for _ in range(2)] == [2, 2]
    [notice] = hook.received
    assert "quote this value" in notice.json["message"]


def test_a_refusals_notice_names_the_spend_and_a_silent_run_sends_none(home, scripted, web):
    hook, monitor = web(), web()
    keys = {"notify": {"urls": [f"json://{hook.address}"]}, "ping_url": f"{monitor.url}/id?rid=1"}
    home.job(steps=steps(*[IMAGE] * 6), **keys)
    home.run()
    home.job(model=scripted("[SILENT]").entry(), **keys)
    home.run()
    [notice] = hook.received
    assert "100 of 100 credits" in notice.json["message"]
    assert [each.path for each in monitor.received] == [
        "/id/start?rid=1",
        "/id/fail?rid=1",
        "/id/start?rid=1",
        "/id?rid=1",
    ]


@pytest.mark.slow
def test_a_webhook_that_never_answers_does_not_change_the_run(home, web):
    hook = web(lambda _: HANG)
    home.job(steps=steps(IMAGE), notify={"urls": [f"json://{hook.address}"]}, ping_url=hook.url)
    run = home.run()
    assert run.code == 0
    assert run.end["status"] == "ok"
    assert {each["channel"] for each in run.named("notice_failed")} == {"json", "ping"}


def test_the_precheck_decides_whether_there_is_work(home, scripted):
    model = scripted("Done.")
    for command, code in (
        ("true", 75),
        ("yes", 1),
        ("echo broken >&2; exit 3", 1),
        ("ls jobs; env", 0),
    ):
        home.env["MY_API_KEY"] = "not-for-checks"
        home.job(model=model.entry(), precheck=command)
        assert home.run().code == code
    [request] = model.requests
    assert "job.yaml" in request["messages"][1]["content"] and "MY_API_KEY" not in str(request)


def test_verify_reads_the_answer_in_the_runs_folder(home, scripted):
    for answer, code in ("All good.", 0), ("Something else.", 1):
        home.job(
            model=scripted([image(image_bytes=9)], answer).entry(),
            verify="grep -q good && test -s files/001.png",
        )
        assert home.run().code == code


@pytest.mark.slow
def test_good_answers_join_later_prompts_and_outlive_keep_runs(home, scripted):
    home.config(keep_runs="1s")
    home.job(
        "reader", context_from="job", model=(model := scripted("Read.")).entry(), mcp_servers=[]
    )
    folders = []
    for answer in "First.", "Second.", "[SILENT]", "[FAILED] Third.":
        home.job(model=scripted(answer).entry(), mcp_servers=[])
        folders.append(home.folder(home.run()))
        os.utime(folders[-1], (0, 0))
    home.run("reader")
    prompt = model.requests[0]["messages"][1]["content"]
    assert "Second." in prompt and not any(
        other in prompt for other in ("First", "SILENT", "Third")
    )
    assert [folder.exists() for folder in folders] == [False, True, False, False]


@pytest.mark.slow
def test_a_repeated_failure_is_sent_once_and_another_one_is_news(home, web):
    hook = web()
    home.config(notify={"urls": [f"json://{hook.address}"], "when": "failed"})
    for command in "exit 1", "exit 2", "yes", "echo fine", "exit 1":
        home.job(steps=steps(IMAGE), precheck=command)
        home.run()
    assert [each.json["message"].split()[1] for each in hook.received] == [
        "exited",
        "printed",
        "exited",
    ]
