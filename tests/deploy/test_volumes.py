"""The image spends nothing where its state would not last."""

import re
import tempfile
from pathlib import Path

import pytest

from cron_runner.state.volumes import VARIABLE, temporary_place
from tests.rig.home import IMAGE, ROOT, steps
from tests.rig.needs import need

POD = "/var/lib/kubelet/pods/5f0c/volumes/kubernetes.io"
EMPTY_DIR = f"{POD}~empty-dir/home", "/my home", "ext4"
CLAIM = "/", "/my home/state", "xfs"


@pytest.mark.parametrize(
    ("mounts", "place"),
    [
        ([], "on the container's own disk"),
        (
            [("/", "/my home/jobs", "ext4"), ("/", "/my home/sta", "ext4")],
            "on the container's own disk",
        ),
        ([EMPTY_DIR], "in an emptyDir"),
        ([("/", "/my home", "tmpfs")], "in memory"),
        (
            [(f"/var/lib/docker/volumes/{'3f' * 32}/_data", "/my home", "ext4")],
            "in an anonymous volume",
        ),
        ([("/var/lib/docker/volumes/ledger/_data", "/my home", "ext4")], None),
        ([("/srv/agents", "/my home", "ext4")], None),
        ([EMPTY_DIR, CLAIM], None),
        ([CLAIM, ("/", "/my home/state", "tmpfs")], "in memory"),
    ],
)
def test_the_mount_that_holds_the_log_decides(mounts, place):
    lines = (
        " ".join(
            ["36 35 8:1", source, target.replace(" ", r"\040"), "rw shared:1 -", kind, "none rw"]
        )
        for source, target, kind in [("/", "/", "overlay"), *mounts]
    )
    assert temporary_place(Path("/my home/state/audit"), "\n".join(lines)) == place


@pytest.fixture
def in_memory(home, stack):
    """A folder for the state that would not last, in a home that has the image's variable."""
    need(Path("/dev/shm").is_mount(), "a tmpfs at /dev/shm")
    home.env[VARIABLE] = re.search(rf"{VARIABLE}=(\S+)", (ROOT / "Dockerfile").read_text())[1]
    home.job(steps=steps(IMAGE), schedule="every 1s")
    return stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm"))


@pytest.mark.slow
def test_no_command_spends_and_each_names_the_remedy(home, in_memory):
    home.config(state_dir=in_memory)
    outcomes = [
        home.run(),
        home.run("job", "--scheduled"),
        home.cli("gate", "job"),
        home.cli("serve"),
    ]
    for outcome in outcomes:
        assert outcome.code == 2
        assert "the state is in memory" in outcome.stderr and "postgresql://" in outcome.stderr
    assert home.run("job", "--dry-run").code == 0 and home.bill == []
    home.env[VARIABLE] = "0"
    assert home.run().code == 0


def test_with_postgresql_it_spends(home, in_memory, postgres):
    home.config(state_dir=in_memory, store=postgres.new_database())
    assert home.run().code == 0 and len(home.bill) == 1
