"""The guest's first process: it reports on the last cut, then runs the next slot.

It judges nothing. The bill and the reports leave by serial ports, which a cut cannot take back.
"""

import fcntl
import json
import os
import signal
import socket
import struct
import subprocess
import sys
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from tests.power import jobs
from tests.rig.model import ScriptedModel

SIOCSIFFLAGS = 0x8914
IFF_UP = 1
ENVIRONMENT = {
    "PATH": "/usr/bin:/bin",
    "HOME": "/tmp",
    "LANG": "C.UTF-8",
    "PYTHONPATH": f"{jobs.PAYLOAD}/site",
    "CRON_RUNNER_HOME": jobs.HOME,
}


class BillingModel(ScriptedModel):
    def bill(self, body, usd):
        send(jobs.BILL_PORT, {"tool": body["model"], "usd": float(usd)})


def send(port, document):
    with open(port, "w") as line:
        print(json.dumps(document), file=line)


def command(program, *arguments):
    script = f"{jobs.PAYLOAD}/site/bin/{program}"
    done = subprocess.run(
        [sys.executable, script, *arguments], env=ENVIRONMENT, capture_output=True, text=True
    )
    return {"code": done.returncode, "stdout": done.stdout, "stderr": done.stderr[-2000:]}


def set_clock(moment):
    time.clock_settime(time.CLOCK_REALTIME, moment.timestamp())


def raise_loopback():
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def write_settings(model_url):
    for name, content in jobs.settings(model_url).items():
        path = Path(jobs.HOME, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(content))
    os.sync()


def charges_since(moment):
    """The tool of each `call_charged`, read without the code under test."""
    tools = []
    for line in Path(jobs.HOME, f"state/audit/{moment:%F}.jsonl").read_bytes().splitlines():
        with suppress(ValueError):  # a cut may tear a line
            event = json.loads(line)
            if event["event"] == "call_charged" and event["timestamp"] >= f"{moment:%FT%T}":
                tools.append(event["tool"])
    return tools


def report_on(slot):
    """The totals are read first, as the cut left them. Then the slot is woken again."""
    on_time = jobs.start_of(slot) + timedelta(minutes=1)
    set_clock(on_time)
    report = {"charges": []}
    with suppress(FileNotFoundError):
        report["charges"] = charges_since(jobs.start_of(slot))
    report["audit"] = command("cron-runner", "audit", "--by", "server", "--json")
    report["budgets"] = command("cron-runner", "budgets", "--json")
    set_clock(on_time)  # a late wake-up might skip the slot even if its claim was lost
    report["wake"] = command("run-job", jobs.job_of(slot), "--scheduled")
    send(jobs.REPORT_PORT, report)


def main(slot):
    raise_loopback()
    model = BillingModel([*jobs.TURNS, "Done."])
    write_settings(model.url)
    if slot:
        report_on(slot - 1)
    set_clock(jobs.start_of(slot))
    send(jobs.BILL_PORT, {"slot": slot})
    send(jobs.REPORT_PORT, {"run": command("run-job", jobs.job_of(slot), "--scheduled")})
    signal.pause()  # the kernel panics if its first process ends


if __name__ == "__main__":
    main(int(sys.argv[1]))
