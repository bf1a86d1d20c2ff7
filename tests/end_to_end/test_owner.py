"""Root acts as the state's owner, so that it leaves nothing that the owner cannot use."""

import os
import pwd
import shutil
import tempfile
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from subprocess import PIPE

import pytest

from tests.rig import needs
from tests.rig.home import IMAGE, ROOT, SCRIPTS, Home, steps, wait_for
from tests.rig.oauth import Issuer, Shop, log_in

pytestmark = pytest.mark.slow  # which CI runs with a Python that every user can read

WHO = steps(("get_status", {"shell": "echo uid=$(id -u) groups=$(id -G) home=$HOME."}))


@pytest.fixture
def owner():
    return needs.ordinary_user()


@pytest.fixture
def home(stack, owner):
    """Root runs its commands, with a group that it must give up."""
    top = Path(stack.enter_context(tempfile.TemporaryDirectory())).resolve()
    home = stack.enter_context(closing(Home(top / "home")))
    home.user = {"extra_groups": [0]}
    (home.path / "state").mkdir(mode=0o700)
    return home


def owners(home):
    statuses = [path.lstat() for path in home.path.rglob("*")]
    return {f"{each.st_uid}:{each.st_gid}" for each in statuses}


def test_roots_run_is_the_owners_and_the_owner_can_run_next(home, owner):
    home.job(steps=steps(IMAGE) + WHO)
    home.hand_over(owner)
    run = home.run()
    folder = pwd.getpwuid(owner["user"]).pw_dir
    assert f"uid={owner['user']} groups={owner['group']} home={folder}." in run.stdout, run.stderr
    assert owners(home) == {f"{owner['user']}:{owner['group']}"}
    home.user = owner
    assert home.run().code == 0
    assert home.cli("audit", "--json").json[0]["spent"] == 40


@pytest.mark.parametrize("command", ["pause job", "budgets", "list", "recover", "check", "runs"])
def test_roots_other_commands_leave_no_file_of_roots(home, owner, command):
    home.job(steps=steps(IMAGE), budgets=[{"server": "shop", "limit": 100, "per": "month"}])
    home.hand_over(owner)
    home.run()
    (home.path / "state/store.sqlite").unlink()  # so that a command which needs it makes it
    outcome = home.cli(*command.split())
    assert outcome.code == 0, outcome.stderr
    assert owners(home) == {f"{owner['user']}:{owner['group']}"}


def test_roots_daemon_runs_jobs_as_the_owner(home, owner):
    home.job(steps=WHO, schedule=datetime.now(UTC).isoformat())
    home.write("serve.log", "")
    home.hand_over(owner)
    daemon = home.serve()
    [end] = wait_for(lambda: home.logged("run_finished"))
    daemon.terminate()
    assert daemon.wait(60) == 0
    answer = (home.path / "state/runs" / end["run_id"] / "answer.txt").read_text()
    assert f"uid={owner['user']} groups={owner['group']} " in answer
    assert owners(home) == {f"{owner['user']}:{owner['group']}"}


def test_an_owner_needs_no_name(home):
    """As in a container."""
    number = max(set(range(60_000)) - {each.pw_uid for each in pwd.getpwall()})
    home.job(steps=WHO)
    home.hand_over({"user": number, "group": number})
    run = home.run()
    assert f"uid={number} groups={number} " in run.stdout, run.stderr


def test_an_installation_that_the_owner_cannot_read_is_an_error(home, owner, tmp_path):
    tmp_path.chmod(0o700)
    shutil.copytree(ROOT / "cron_runner", tmp_path / "cron_runner")
    home.env["PYTHONPATH"] = str(tmp_path)
    home.job(steps=steps(IMAGE))
    home.hand_over(owner)
    run = home.run()
    assert run.code == 2
    assert "its owner cannot read this Python or cron-runner" in run.stderr
    assert not home.bill and not os.listdir(home.path / "state")


def test_a_root_that_may_not_change_its_user_is_told_to_run_as_the_owner(home, owner):
    home.job(steps=steps(IMAGE))
    home.hand_over(owner)
    without_setuid = needs.program("setpriv"), "--bounding-set=-setuid"
    run = home.finish(home.spawn(*without_setuid, SCRIPTS / "run-job", "job", stderr=PIPE))
    assert run.code == 2
    assert "root cannot act as its owner" in run.stderr
    assert not home.bill and not os.listdir(home.path / "state")


def test_roots_login_is_the_owners(home, owner, stack):
    shop = stack.enter_context(Shop(stack.enter_context(Issuer())))
    home.job(shop=shop.entry(), steps=steps(IMAGE))
    home.hand_over(owner)
    assert log_in(home).code == 0
    assert owners(home) == {f"{owner['user']}:{owner['group']}"}
    home.user = owner
    assert home.run().code == 0
