"""One home's worth of runs, with faults thrown at them. The seed fixes the faults, not the timing."""

import json
import os
import random
import resource
import signal
import sqlite3
import sys
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from threading import Event

import psycopg

from cron_runner.store.engine import StoreError
from tests.rig.home import wait_for
from tests.rig.model import CUT_OFF, CUT_STREAM, ScriptedModel
from tests.rig.stores import StoreHarm
from tests.rig.web import HANG, HANG_UP

PRICES = {"create_image": 20, "animate": 30, "search": 1, "get_status": 0}
LIMIT = 100
MODEL_LIMIT = Decimal("0.6")
SECRETS = {"VENDOR_KEY": "sk-vendor-5e1f07", "MODEL_KEY": "sk-model-9c44d2"}
AT_ONCE = 6
AGENT = str(Path(__file__).with_name("agent.py"))

STDIO_FAULTS = [{"fault": name} for name in ("die", "error", "flood", "deaf", "leak")] + [
    {"seconds": 30}
]
HTTP_FAULTS = [{"status": status} for status in (202, 307, 401, 408, 429, 500)] + [
    {"fault": "hang_up"},
    {"seconds": 3},
]
MODEL_FAULTS = [
    HANG,
    HANG_UP,
    CUT_OFF,
    CUT_STREAM,
    (429, {}),
    (500, {}),
    (401, {"error": {"message": SECRETS["MODEL_KEY"]}}),
]


class FlakyModel(ScriptedModel):
    """Each job names its own model, which picks its script and its bill."""

    keeps_requests = False

    def __init__(self, seed, counts):
        super().__init__({}, is_wordy=True)
        self.bills, self.billed_requests = defaultdict(Decimal), []
        self._chance, self._counts = random.Random(seed), counts

    def script_for(self, body):
        return self.script[body["model"]]

    def fault_for(self, body):
        is_faulty = self._chance.random() < 0.06
        self._counts["model faults"] += is_faulty
        return self._chance.choice(MODEL_FAULTS) if is_faulty else None

    def bill(self, body, usd):
        with self._billing:
            self.bills[body["model"]] += usd
            self.billed_requests.append((body["model"], bool(body.get("stream"))))


class Episode:
    def __init__(self, home, seed, size, postgres=None):
        self.home, self.counts, self.output = home, Counter(), []
        self.jobs = [f"job{number}" for number in range(size)]
        self.command_jobs = self.jobs[1::2]
        self.budget = 80 * size  # so that it runs out near the end
        self.model = FlakyModel(seed, self.counts)
        self._chance, self._postgres = random.Random(seed), postgres
        self._store_url = postgres.new_database() if postgres else ""
        self._write_files()

    def play(self, through_daemon, longest_lock):
        done = Event()
        with self.model, ThreadPoolExecutor(AT_ONCE + 2) as threads:
            troubles = [
                threads.submit(self._harm_runs, done),
                threads.submit(self._harm_store, done, longest_lock),
            ]
            try:
                self._serve() if through_daemon else list(threads.map(self._run_job, self.jobs))
            finally:
                done.set()
            for trouble in troubles:
                trouble.result()
        with suppress(AssertionError):  # the checks report it
            wait_for(lambda: not self.home.leftovers(), seconds=10)
        self.output.append(self.home.cli("recover").stderr)

    def _write_files(self):
        home, chance = self.home, self._chance
        terms = {"tool_costs": PRICES, "spend_limit": LIMIT, "timeout": 1.5}
        shop = home.vendor("--children", **terms)
        shop["env"]["VENDOR_KEY"] = "${VENDOR_KEY}"
        web = home.http_vendor(**terms, headers={"Authorization": "Bearer ${VENDOR_KEY}"})
        budgets = [{"server": "shop", "limit": self.budget, "per": "month"}]
        store = {"store": self._store_url} if self._store_url else {}
        home.write(".env", "".join(f"{name}={value}\n" for name, value in SECRETS.items()))
        home.config(mcp_servers={"shop": shop, "web": web}, budgets=budgets, **store)
        for job in self.jobs:
            turns = [
                [self._call(job, f"{turn}.{n}") for n in range(chance.randint(1, 5))]
                for turn in range(chance.randint(1, 6))
            ]
            self.model.script[job] = [*turns, "Done."]
            api = chance.choice(["chat", "responses", "messages"])
            agent = {"agent": self._agent(api, turns)} if job in self.command_jobs else {}
            home.job(
                job,
                **agent,
                model=self.model.entry(
                    name=job,
                    api=api,
                    api_key="${MODEL_KEY}",
                    timeout=2,
                    spend_limit=float(MODEL_LIMIT),
                ),
                mcp_servers={
                    name: {"supports_parallel_tool_calls": chance.random() < 0.5}
                    for name in ("shop", "web")
                },
                schedule=datetime.now(UTC).isoformat(),
                timeout=chance.choice([3, 60, 60, 60]),
            )

    def _agent(self, api, turns):
        """A script that makes each turn's calls, and some model requests, all at once."""
        chance, waves = self._chance, []
        for turn in turns:
            wave = [("call_tool", {"name": name, "arguments": given}) for name, given in turn]
            for _ in range(chance.randint(1, 4)):
                cap = chance.choice([None, 100, 2000, 2000, 8000, 8000, 128_000])
                request = {"api": api, "is_streamed": chance.random() < 0.5, "cap": cap}
                wave.append(("ask_model", request))
            for _, keys in wave:
                keys["hangs_up"] = chance.random() < 0.1
            chance.shuffle(wave)
            waves.append(wave)
        if chance.random() < 0.3:
            leaving = {"seconds": chance.uniform(0, 0.05), "code": chance.choice([0, 1])}
            chance.choice(waves).append(("leave", leaving))
        return {
            "command": sys.executable,
            "args": ["-S", AGENT, json.dumps(waves)],
            "env": {"TEST_HOME": str(self.home.path)},
        }

    def _call(self, job, number):
        """No two calls have the same arguments, so a pair on the bill is one call sent twice."""
        server, faults = self._chance.choice([("shop", STDIO_FAULTS)] * 2 + [("web", HTTP_FAULTS)])
        fault = self._chance.choice(faults) if self._chance.random() < 0.12 else {}
        return f"{server}__{self._chance.choice(list(PRICES))}", {
            "job": job,
            "server": server,
            "n": number,
            **fault,
        }

    def _run_job(self, job):
        self.output += self.home.start(job).communicate(timeout=200)

    def _serve(self):
        def started():
            return sum(
                log.read_bytes().count(b'"event":"run_started"')
                for log in self.home.path.glob("state/audit/*")
            )

        daemon = self.home.serve(f"--max-runs={AT_ONCE}")
        wait_for(lambda: time.sleep(0.2) or started() >= len(self.jobs) // 2, seconds=200)
        daemon.kill()
        self.counts["daemons killed"] += 1
        # A wake-up that finds the store down claims no slot, so it takes a restart to run that one.
        for _ in range(2):
            daemon = self.home.serve(f"--max-runs={AT_ONCE}")
            quiet_since, seen = time.monotonic(), None
            while time.monotonic() - quiet_since < 3:
                time.sleep(0.2)
                if seen != (seen := started()) or any(self._live_pids()):
                    quiet_since = time.monotonic()
            daemon.terminate()
            daemon.wait(100)
        self.output.append((self.home.path / "serve.log").read_text())

    def _live_pids(self):
        """Of this home's runs alone: a marker names the process, and its environment confirms it."""
        for marker in self.home.path.glob("state/live/[!.]*"):
            with suppress(OSError, ValueError):
                pid = json.loads(marker.read_text().partition("\n")[0])["pid"]
                with open(f"/proc/{pid}/environ", "rb") as environment:
                    if f"CRON_RUNNER_HOME={self.home.path}\0".encode() in environment.read():
                        yield pid

    def _harm_runs(self, done):
        chance = random.Random(self._chance.random())
        while not done.wait(chance.expovariate(1)):
            harm = chance.choice(["kill -9", "kill -9", "SIGTERM", "full disks"])
            with suppress(IndexError, OSError, ValueError):
                pid = chance.choice(list(self._live_pids()))
                if harm == "full disks":
                    log = max(self.home.path.glob("state/audit/*"))
                    room = log.stat().st_size + chance.randrange(2000)
                    resource.prlimit(pid, resource.RLIMIT_FSIZE, (room, room))
                else:
                    os.kill(pid, signal.SIGKILL if harm == "kill -9" else signal.SIGTERM)
                self.counts[harm] += 1

    def _harm_store(self, done, longest_lock):
        chance, harm = random.Random(self._chance.random()), StoreHarm(self.home, self._store_url)
        harms = {"deleted": harm.delete, "emptied": harm.empty, "rolled back": harm.restore}
        if self._postgres:
            harms |= {"restarted": self._restart_postgres, "cut off": harm.drop_connections}
        has_backup = False
        while not done.wait(chance.uniform(1, 5)):
            name = chance.choice(["locked", *harms])
            # A harm may find the store broken by the one before.
            with suppress(StoreError, OSError, sqlite3.Error, psycopg.Error):
                if name == "locked":
                    with harm.locked():
                        time.sleep(longest_lock)
                    longest_lock = chance.uniform(0.1, 1.5)
                elif name == "rolled back" and not has_backup:
                    harm.back_up()
                    has_backup = True
                    continue
                else:
                    harms[name]()
                    has_backup &= name != "deleted" or not self._postgres
                self.counts[f"stores {name}"] += 1
            if name == "emptied" and not self._postgres:  # which a live run can turn into damage
                self.output.append(self.home.cli("recover").stderr)

    def _restart_postgres(self):
        self._postgres.stop()
        self._postgres.start()
