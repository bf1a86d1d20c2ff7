"""Writes `saved/` by running the commands of release 0.1.0 (commit fc93c36).

    python -m tests.released.make CHECKOUT/.venv/bin

That environment needs the extra `dev`, for its clock. Never run this with a later release: the
point of the files is that the old code wrote them.
"""

import argparse
import json
import shutil
import sqlite3
import subprocess
import tempfile
import time
from contextlib import ExitStack, closing
from datetime import datetime
from pathlib import Path

from tests.released.saved import ANSWER, HOME, PAINTER_SCRIPT, SAVED, configure, totals
from tests.rig.home import ROOT, Home, wait_for
from tests.rig.model import ScriptedModel
from tests.rig.postgres import Postgres, find_programs
from tests.rig.web import HANG_UP


class ReleasedHome(Home):
    def __init__(self, path, scripts):
        super().__init__(path)
        self._scripts = scripts
        self._shift = path / "clock"
        self.env["PYTHONPATH"] = str(ROOT / "tests/rig/clock")
        self.env["CLOCK_SHIFT_FILE"] = str(self._shift)

    def start(self, *arguments, program="run-job", **options):
        return super().start(*arguments, program=self._scripts / program, **options)

    def cli(self, *arguments):
        outcome = super().cli(*arguments)
        assert outcome.code == 0, outcome.stderr
        return outcome

    def set_clock(self, moment):
        self._shift.write_text(str(datetime.fromisoformat(moment).timestamp() - time.time()))

    def run_at(self, moment, *arguments, status="ok"):
        self.set_clock(moment)
        run = self.run(*arguments)
        assert run.end["status"] == status, run.stderr


def use_first_host(home):
    home.run_at("2027-04-30T22:00Z", "hourly")
    home.run_at("2027-05-02T10:00Z", "batch", status="refused")
    home.run_at("2027-05-03T02:00Z", "scout")
    home.cli("pause", "resting")
    home.run_at("2027-05-03T03:00Z", "hourly", "--scheduled")
    home.set_clock("2027-05-03T03:00:15Z")
    painter = home.start("painter")
    wait_for(lambda: home.bill[-1]["arguments"].get("prompt") == "slow")
    painter.kill()  # last, so that the next release is the one to write its ending
    painter.wait()


def use_second_host(home):
    home.run_at("2027-05-03T03:00:30Z", "hourly")
    home.run_at("2027-05-03T03:00:45Z", "scout")


def dump_store(home, store_keys):
    if not store_keys:
        with closing(sqlite3.connect(home.path / "state/store.sqlite")) as connection:
            return list(connection.iterdump())
    command = [find_programs() / "pg_dump", "--inserts", "--no-owner", store_keys["store"]]
    lines = subprocess.check_output(command, text=True).splitlines()
    # A backslash starts a command that only psql knows.
    return [line for line in lines if line and not line.startswith(("--", "\\"))]


def save(name, home, store_keys):
    state = home.path / "state"
    for path in state.rglob("*"):
        if path.is_file() and not path.name.startswith("store.sqlite"):
            copy = SAVED / name / path.relative_to(state)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_text(path.read_text().replace(str(home.path), HOME))
    (SAVED / name / "store.sql").write_text("\n".join(dump_store(home, store_keys)) + "\n")
    (SAVED / f"{name}.json").write_text(json.dumps(totals(home), default=float) + "\n")


def main(scripts):
    shutil.rmtree(SAVED, ignore_errors=True)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory())).resolve()
        shared = {"store": stack.enter_context(Postgres()).new_database()}
        for name, store_keys, use in (
            ("sqlite", {}, use_first_host),
            ("postgres", shared, use_first_host),
            ("second_host", shared, use_second_host),
        ):
            home = stack.enter_context(closing(ReleasedHome(folder / name, scripts)))
            # The lost reply leaves a hold that is never settled.
            talker = stack.enter_context(ScriptedModel([ANSWER], faults=[HANG_UP]))
            painter = stack.enter_context(ScriptedModel(PAINTER_SCRIPT))
            configure(home, store_keys, talker=talker, painter=painter)
            use(home)
            save(name, home, store_keys)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scripts", type=Path, help="the folder with the release's commands")
    main(parser.parse_args().scripts.resolve())
