"""The promises that hold however a run ends."""

import resource
import signal
import sqlite3
import sys
from contextlib import closing
from datetime import UTC, datetime

import pytest

from tests.rig.home import IMAGE, VENDOR, Home, image, longer_timeouts, steps, wait_for
from tests.rig.needs import need

SLOW = image(seconds=60)


@pytest.fixture(autouse=True)
def _linux():
    need(sys.platform == "linux", "/proc")


def test_a_killed_run_has_its_charges_on_disk_and_the_next_run_ends_it(home):
    home.job(steps=steps(IMAGE, SLOW))
    process = home.start("job")
    wait_for(lambda: len(home.bill) == 2)
    process.kill()
    process.wait()
    assert [each["cost"] for each in home.logged("call_charged")] == [20, 20]
    assert not home.logged("run_finished")
    home.job("other", steps=steps(IMAGE))
    assert home.run("other").code == 0
    assert home.run("other").code == 0
    [ending] = home.logged("run_finished", job="job")
    assert ending["status"] == "interrupted"
    assert ending["spend"]["shop"]["spent"] == 40
    assert ending["seq"] == len([each for each in home.events if each["job"] == "job"])


def test_no_call_is_sent_once_the_log_cannot_be_written(home):
    home.job(shop=home.vendor(spend_limit=0), steps=steps(*[IMAGE] * 50))
    log = home.write(f"state/audit/{datetime.now(UTC):%F}.jsonl", "\n" * 10**6)
    size = log.stat().st_size + 2000

    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    run = home.finish(home.start("job", preexec_fn=fill_the_disk))
    assert run.code == 1 and "cannot be written" in run.end["error"]
    assert 0 < len(home.bill) == len(home.logged("call_charged")) < 50
    sent = len(home.bill)
    home.job(steps=steps(IMAGE))
    assert home.run().code == 0
    assert len(home.logged("run_finished")) == 2
    assert home.cli("audit", "--json").json[0]["spent"] == 20 * (sent + 1)


def test_no_call_is_sent_once_the_store_cannot_be_written(home):
    home.job(steps=steps(home.held_call(), IMAGE))
    process = home.start("job")
    wait_for(lambda: home.bill)
    with closing(sqlite3.connect(home.path / "state/store.sqlite")) as store:
        store.execute("ALTER TABLE charges RENAME TO gone")
    home.release()
    run = home.finish(process)
    assert run.code == 1
    assert len(home.bill) == 1
    assert len(run.named("call_charged")) == 1
    assert "the store" in run.end["error"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_signal_ends_the_run_as_interrupted(home, number):
    home.job(shop=home.vendor("--children"), steps=steps(SLOW, IMAGE))
    process = home.start("job")
    wait_for(lambda: home.bill)
    process.send_signal(number)
    run = home.finish(process)
    assert run.code == 1
    assert run.end["status"] == "interrupted"
    assert len(home.bill) == 1
    assert run.named("call_finished", outcome="unknown")
    assert not home.leftovers()


def test_a_killed_runners_stubborn_servers_go_and_other_runs_keep_theirs(home, tmp_path, stack):
    neighbour = stack.enter_context(closing(Home(tmp_path / "neighbour")))
    neighbour.job(steps=steps(SLOW))
    neighbour.start("job")
    script = f"trap '' TERM; {sys.executable} -S {VENDOR} {home.bill_path} --stubborn --children; sleep 600"
    home.job(shop=home.vendor(command="sh", args=["-c", script]), steps=steps(SLOW))
    process = home.start("job")
    wait_for(lambda: home.bill and neighbour.bill)
    assert len(home.leftovers()) == 4
    process.kill()
    wait_for(lambda: not home.leftovers())
    assert neighbour.leftovers()


def test_nothing_outlives_a_run_that_ends_well(home):
    home.job(shop=home.vendor("--stubborn", "--children"), steps=steps(IMAGE))
    assert home.run().code == 0
    assert not home.leftovers()


def test_the_jobs_timeout_ends_a_call_that_hangs(home):
    for timeout in longer_timeouts():
        home.job(steps=steps(SLOW), timeout=f"{timeout}s")
        run = home.run()
        assert run.code == 1
        assert run.end["status"] == "timed_out"
        if home.bill:
            break
    assert len(home.bill) == 1
    assert run.end["spend"]["shop"]["spent"] == 20


def test_a_server_that_stops_reading_cannot_hang_a_call(home, scripted):
    model = scripted([image(fault="deaf")], [image(padding="x" * 500_000)], "Done.")
    home.job(model=model.entry(), shop=home.vendor(timeout=4))
    run = home.run()
    assert [each["outcome"] for each in run.named("call_finished", server="shop")] == [
        "ok",
        "unknown",
    ]
    assert not home.leftovers()


@pytest.mark.slow
def test_the_deadline_ends_a_run_whose_loop_is_blocked(home):
    """Saving the answer blocks, as on a disk that hangs, because its file is a named pipe."""
    make_pipe = "get_status", {"shell": f"cd {home.path}/state/runs/* && mkfifo answer.txt"}
    home.job(shop=home.vendor(sandbox=False), steps=steps(IMAGE, make_pipe), timeout=15)
    assert home.start("job").wait(90) == 1
    wait_for(lambda: not home.leftovers())
    next(home.path.glob("state/runs/*/answer.txt")).unlink()
    assert not home.logged("run_finished")  # which a loop that was not blocked would have written
    home.cli("recover")
    assert [each["status"] for each in home.logged("run_finished")] == ["timed_out"]


def test_no_secret_reaches_a_log_a_transcript_a_notice_or_the_model(home, scripted, web):
    secrets = {
        "VENDOR_KEY": "sk-vendor/4f9a+c2",
        "QUERY": "q7Zp31xxLm",
        "MODEL_KEY": "sk-model-77aa01",
    }
    home.write(".env", "".join(f"{name}={value}\n" for name, value in secrets.items()))
    hook, model = web(), scripted([image(fault="leak")], f"[FAILED] It said {secrets['MODEL_KEY']}")
    servers = {
        "shop": home.vendor(env={"VENDOR_KEY": "${VENDOR_KEY}"}),
        "crashes": {
            "command": "sh",
            "args": ["-c", "echo key is $K >&2; exit 3"],
            "env": {"K": "${VENDOR_KEY}"},
        },
        "remote": {
            "url": web(lambda _: (404, {})).url + "/sse?k=${QUERY}&token=inline-one",
            "transport": "sse",
        },
    }
    home.config(mcp_servers=servers, notify={"urls": [f"json://{hook.address}"]})
    home.write(
        "jobs/job.yaml", {"prompt": "A private plan.", "model": model.entry(api_key="${MODEL_KEY}")}
    )
    run = home.run()
    assert "key is [secret]" in run.named("server_skipped", server="crashes")[0]["error"]
    assert "HTTP 404" in run.named("server_skipped", server="remote")[0]["error"]
    assert model.received[0].headers["authorization"] == "Bearer sk-model-77aa01"
    assert hook.received and "private plan" not in run.stderr
    written = [path.read_bytes() for path in home.path.glob("state/**/*") if path.is_file()]
    written += [
        run.stdout.encode(),
        run.stderr.encode(),
        *(each.body for each in hook.received + model.received),
    ]
    for secret in [*secrets.values(), "inline-one"]:
        assert not any(secret.encode() in text for text in written)


def test_the_state_is_private_and_a_server_gets_none_of_the_runners_keys(home):
    home.env |= {"OPENAI_API_KEY": "sk-runner", "LANG": "C.UTF-8"}
    home.job(
        shop=home.vendor(env={"PORT": 8080, "DEBUG": True}),
        steps=steps(image(show_environment=True)),
    )
    run = home.run()
    assert "OPENAI_API_KEY" not in run.stdout
    assert all(
        pair in run.stdout for pair in ('"PORT": "8080"', '"DEBUG": "true"', '"LANG": "C.UTF-8"')
    )
    assert (home.path / "state").stat().st_mode & 0o077 == 0


def test_state_that_cannot_be_written_is_an_error_and_not_a_fallback(home):
    home.config(state_dir="jobs/job.yaml/state")
    home.job(steps=steps(IMAGE))
    run = home.run()
    assert run.code == 2
    assert home.bill == []
    assert "the state cannot be written" in run.stderr
