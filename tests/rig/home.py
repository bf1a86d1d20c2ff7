"""A home on disk, driven through the installed commands."""

import json
import os
import socket
import subprocess
import sys
import sysconfig
import time
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
VENDOR = str(Path(__file__).with_name("vendor.py"))
SDK_VENDOR = str(Path(__file__).with_name("sdk_vendor.py"))
SCRIPTS = Path(sysconfig.get_path("scripts"))
PRICES = {"create_image": 20, "animate": [5, 30]}
IMAGE = ("create_image", {"prompt": "a fox"})


def steps(*calls, server="shop"):
    return [{"tool": f"{server}/{tool}", "arguments": arguments} for tool, arguments in calls]


def image(**arguments):
    return "create_image", arguments


def parse(text):
    lines = (line for line in text.splitlines() if line.startswith("{"))
    return [json.loads(line, parse_float=Decimal) for line in lines]


def named(events, name, **fields):
    return [each for each in events if each["event"] == name and fields.items() <= each.items()]


def wait_for(condition, seconds=40):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


def longer_timeouts():
    """Timeouts to try in turn, where one must outlast a start that a busy machine makes slow."""
    yield from (2, 8, 32)
    raise AssertionError("no timeout was long enough")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def processes_marked(text):
    """The live processes that have `text` in their environment."""
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if text.encode() in path.read_bytes():
                found.append(int(path.parent.name))
    return found


@dataclass
class Outcome:
    code: int
    stdout: str
    stderr: str

    @property
    def events(self):
        return parse(self.stderr)

    @property
    def end(self):
        return named(self.events, "run_finished")[-1]

    @property
    def json(self):
        return json.loads(self.stdout, parse_float=Decimal)

    def named(self, name, **fields):
        return named(self.events, name, **fields)


class Home:
    def __init__(self, path):
        self.path = path
        self.bill_path = path / "bill.jsonl"
        inherited = {key: os.environ[key] for key in ("PATH", "HOME", "LANG") if key in os.environ}
        self.env = inherited | {"CRON_RUNNER_HOME": str(path), "TZ": "UTC"}
        self.user = {}
        """The options for `Popen` that choose who runs the commands."""
        self._started = []
        self._release_path = path.with_name(f"{path.name}-release")
        (path / "jobs").mkdir(parents=True)
        self.bill_path.touch()  # a sandboxed server cannot make a file directly in the home

    def close(self):
        for process in self._started:
            process.kill()
            process.wait()

    def vendor(self, *flags, **keys):
        arguments = ["-S", VENDOR, str(self.bill_path), *flags]
        connection = {
            "command": sys.executable,
            "args": arguments,
            "env": {"TEST_HOME": str(self.path)},
        }
        return connection | {"tool_costs": PRICES, "spend_limit": 100} | keys

    def sdk_vendor(self, **keys):
        connection = {"command": sys.executable, "args": [SDK_VENDOR, str(self.bill_path), "stdio"]}
        return connection | {"tool_costs": {"create_image": 20}, "spend_limit": 100} | keys

    def http_vendor(self, *flags, **keys):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = self.spawn(
            sys.executable, "-S", VENDOR, self.bill_path, "--http", *flags, **pipes
        )
        url = process.stdout.readline().strip()
        return {"url": url, "tool_costs": PRICES, "spend_limit": 100} | keys

    def held_call(self, **arguments):
        """A call that the server answers only after `release`."""
        return image(wait_for=str(self._release_path), **arguments)

    def release(self):
        self._release_path.touch()

    def write(self, name, content):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        is_text = isinstance(content, str)
        dump = json.dumps if name.endswith(".json") else yaml.safe_dump
        draft = path.with_name(".draft")
        draft.write_text(
            content if is_text else dump(json.loads(json.dumps(content)), sort_keys=False)
        )
        return draft.rename(path)

    def config(self, **keys):
        return self.write("config.yaml", keys)

    def job(self, name="job", *, shop=None, **keys):
        """Its one server is `shop`, unless `mcp_servers` is given."""
        defaults = {"mcp_servers": {"shop": shop or self.vendor()}}
        defaults |= {} if "steps" in keys else {"prompt": "Do the work."}
        return self.write(f"jobs/{name}.yaml", defaults | keys)

    def hand_over(self, user):
        """Give the home, and all that is beside it, to the user that these `Popen` options name."""
        for path in [self.path.parent, *self.path.parent.rglob("*")]:
            os.lchown(path, user["user"], user["group"])

    def spawn(self, *command, **options):
        defaults = {"env": self.env, "cwd": self.path, "text": True, "stdin": subprocess.DEVNULL}
        defaults |= self.user
        self._started.append(subprocess.Popen(list(map(str, command)), **defaults | options))
        return self._started[-1]

    def start(self, *arguments, program="run-job", **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return self.spawn(SCRIPTS / program, *arguments, **pipes | options)

    def finish(self, process, input=None, seconds=90):
        stdout, stderr = process.communicate(input, timeout=seconds)
        assert "Traceback" not in (stderr or "") and "a bug in cron-runner" not in (stderr or ""), (
            stderr
        )
        return Outcome(process.returncode, stdout, stderr)

    def run(self, *arguments):
        return self.finish(self.start(*(arguments or ["job"])))

    def cli(self, *arguments, input=None):
        process = self.start(*arguments, program="cron-runner", stdin=subprocess.PIPE)
        return self.finish(process, input)

    def serve(self, *arguments):
        with (self.path / "serve.log").open("a") as log:
            return self.start("serve", *arguments, program="cron-runner", stdout=log, stderr=log)

    @property
    def bill(self):
        """What the servers really received."""
        return parse(self.bill_path.read_text()) if self.bill_path.exists() else []

    @property
    def events(self):
        logs = sorted(self.path.glob("state/audit/*.jsonl"))
        lines = (line for log in logs for line in log.read_text().splitlines(keepends=True))
        return parse("".join(line for line in lines if line.endswith("}\n")))

    def logged(self, name, **fields):
        return named(self.events, name, **fields)

    def folder(self, outcome):
        return self.path / "state/runs" / outcome.end["run_id"]

    def leftovers(self):
        return processes_marked(f"TEST_HOME={self.path}\0")
