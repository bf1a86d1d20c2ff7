"""Runners that each start with an empty disk, as pods do, on one PostgreSQL."""

import shutil
from collections import Counter
from contextlib import closing
from itertools import count

import pytest
import yaml

from tests.rig.home import IMAGE, ROOT, SCRIPTS, Home, image, steps, wait_for
from tests.rig.metrics import metrics_of
from tests.rig.needs import landlock, program
from tests.rig.stores import StoreHarm
from tests.rig.web import Web

MANIFESTS = ROOT / "deploy/kubernetes"


def mount(folder, files):
    """Lay files out as the kubelet does those of a ConfigMap or a Secret."""
    (folder / "..2027_05_03").mkdir(parents=True)
    (folder / "..data").symlink_to("..2027_05_03")
    for name, text in files.items():
        (folder / "..data" / name).write_text(text)
        (folder / name).symlink_to(f"..data/{name}")


@pytest.fixture
def store_url(postgres):
    return postgres.new_database()


@pytest.fixture
def new_pod(home, tmp_path, stack, store_url):
    """Makes a home with the files that `home` has now, and no state."""
    numbers = count()

    def make():
        pod = stack.enter_context(closing(Home(tmp_path / f"pod{next(numbers)}/home")))
        secrets = pod.path.with_name("secrets")
        mount(secrets, {"STORE_URL": store_url})
        mount(pod.path / "jobs", {each.name: each.read_text() for each in home.path.glob("jobs/*")})
        shutil.copy(home.path / "config.yaml", pod.path)
        pod.env = home.env | {
            "CRON_RUNNER_HOME": str(pod.path),
            "CREDENTIALS_DIRECTORY": str(secrets),
        }
        return pod

    return make


def test_twenty_runners_run_each_slot_once_and_stay_inside_a_shared_budget(
    home, new_pod, set_clock
):
    budgets = [{"server": "shop", "limit": 250, "per": "day"}]
    home.config(store="${STORE_URL}", mcp_servers={"shop": home.http_vendor()}, budgets=budgets)
    jobs = ["a", "b", "c", "d"]
    for job in jobs:
        calls = steps(image(prompt=f"{job}1"), image(prompt=f"{job}2"))
        home.job(job, mcp_servers=["shop"], steps=calls, schedule="0 * * * *")

    def wake_twenty(moment):
        pods, billed = [new_pod() for _ in range(20)], len(home.bill)
        set_clock(moment)
        started = [pod.start(job, "--scheduled") for pod, job in zip(pods, jobs * 5, strict=True)]
        codes = Counter(
            pod.finish(process).code for pod, process in zip(pods, started, strict=True)
        )
        ran = [each["job"] for pod in pods for each in pod.logged("run_started") if each["limits"]]
        assert sorted(ran) == jobs and codes[75] == 16
        # The job's lock kept most of those out. Only the claimed slot stops one that comes late.
        assert new_pod().run("a", "--scheduled").code == 75
        for pod in pods:
            shutil.rmtree(pod.path)
        return Counter(each["arguments"]["prompt"] for each in home.bill[billed:])

    assert wake_twenty("2027-05-03T09:00Z") == {f"{job}{n}": 1 for job in jobs for n in (1, 2)}
    assert list(wake_twenty("2027-05-03T10:00Z").values()) == [1] * 4
    found = metrics_of(new_pod())
    assert found.value("budget_used") == 20 * len(home.bill) == 240
    assert sum(found.value("spend", job_name=job) for job in jobs) == 240
    assert sum(found.value("refusals_total", job_name=job) or 0 for job in jobs) >= 2


def test_a_killed_pods_call_stays_charged_and_its_run_is_not_left_running(home, new_pod, store_url):
    def last_status():
        return new_pod().cli("list", "--json").json[0]["last_status"]

    home.config(store="${STORE_URL}")
    calls = steps(home.held_call(), image(seconds=60))
    home.job(shop=home.http_vendor(), steps=calls)
    run = new_pod().start("job")
    wait_for(lambda: home.bill)
    assert last_status() == "running"
    StoreHarm(home, store_url).drop_connections()
    home.release()
    wait_for(lambda: len(home.bill) == 2)
    assert last_status() == "running"
    run.kill()
    wait_for(lambda: last_status() == "interrupted")
    assert metrics_of(new_pod()).value("spend", job_name="job") == 40


def test_the_next_pod_reports_a_killed_pods_run_once(home, new_pod, stack):
    hook = stack.enter_context(Web())
    home.config(store="${STORE_URL}", notify={"urls": [f"json://{hook.address}"], "when": []})
    home.job(shop=home.http_vendor(), steps=steps(home.held_call()))
    killed = new_pod().start("job")
    wait_for(lambda: home.bill)
    assert new_pod().run().code == 75  # a live run is no news
    killed.kill()
    wait_for(lambda: new_pod().cli("list", "--json").json[0]["last_status"] == "interrupted")
    home.release()
    first, second = new_pod().run(), new_pod().run()
    [vanished] = first.named("run_vanished")
    assert (first.code, second.code, second.named("run_vanished")) == (0, 0, [])
    [notice] = [each.json for each in hook.received]
    assert notice["title"] == "cron-runner: job: run vanished"
    assert notice["message"] == vanished["message"]
    assert vanished["previous"] in notice["message"] and vanished["previous"] != vanished["run_id"]


def test_servers_can_read_neither_the_secret_nor_the_jobs(home, new_pod):
    landlock()
    home.config(store="${STORE_URL}")
    shop = home.vendor()
    files = "../../../secrets/STORE_URL ../../jobs/job.yaml ../../jobs/..data/job.yaml"
    shop["args"] = [
        "-c",
        f'cat {files} >seen 2>&1; exec "$@"',
        "sh",
        shop["command"],
        *shop["args"],
    ]
    home.job(shop=shop | {"command": "sh"}, steps=steps(IMAGE))
    pod = new_pod()
    assert pod.run().code == 0
    assert (pod.path / "work/job/seen").read_text().count("Permission denied") == 3


def test_the_cronjobs_command_fails_only_for_a_run_that_did(home, new_pod, set_clock):
    def wake(moment):
        pod = new_pod()
        set_clock(moment)
        return pod.spawn(*container["command"]).wait(60), len(pod.logged("call_charged"))

    program("tini")
    job = yaml.safe_load((MANIFESTS / "cronjob.yaml").read_text())["spec"]["jobTemplate"]
    [container] = job["spec"]["template"]["spec"]["containers"]
    shutil.copytree(MANIFESTS / "home", home.path, dirs_exist_ok=True)
    home.env["PATH"] = f"{SCRIPTS}:{home.env['PATH']}"
    assert wake("2027-05-03T08:45Z") == (0, 0)
    assert wake("2027-05-03T09:15Z") == (0, 1)  # the wake-up at 09:00 was lost
    assert wake("2027-05-03T09:30Z") == (0, 0)
    new_pod().cli("adjust", "--job=pictures", "--server=renders", "--amount=980", "--reason=test")
    assert wake("2027-05-04T09:00Z") == (3, 0)
