"""The processes of one run. All start here, and none may outlive the run.

A small shell, the guard, reads a pipe from the runner. However the runner ends, `kill -9`
included, the pipe closes, and the guard ends every process group that it was told of. It also finds
the processes that left their group, by a mark that they inherit even with an empty environment: a
random value for the limit on file locks, which Linux shows in /proc and does not enforce.
"""

import os
import resource
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import IO

import anyio

from cron_runner.config.schema.servers import Program
from cron_runner.processes.sandbox import Sandbox, is_available

_GUARD = r"""
trap '' HUP INT TERM
mark=$1 scratch=$2
while read -r line; do groups=$line; done
signal() {
    status=1
    for target in $groups; do kill -s "$1" -- "-$target" && status=0; done
    for file in $(grep -ls "^Max file locks  *$mark " /proc/[0-9]*/limits); do
        file=${file#/proc/}
        kill -s "$1" "${file%/*}" && status=0
    done
    return $status
}
if signal TERM; then
    for pause in 0.02 0.08 0.2 0.3 0.4 0.5 0.5; do sleep $pause; signal 0 || break; done
    for try in 1 2 3 4 5; do signal KILL || break; done
fi
[ -z "$scratch" ] || rm -rf -- "$scratch"
"""
_RLIMIT_LOCKS = 10
_EXIT_WAIT_SECONDS = 0.5
_KILL_WAIT_SECONDS = 3

NETWORK_VARIABLES = (
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"),
    *("http_proxy", "https_proxy", "all_proxy", "no_proxy"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
    "NODE_EXTRA_CA_CERTS",
)
_SAFE_VARIABLES = (
    *("HOME", "LOGNAME", "USER", "PATH", "SHELL", "TERM", "TZ", "TMPDIR", "LANG", "LC_ALL"),
    *NETWORK_VARIABLES,
    "PLAYWRIGHT_BROWSERS_PATH",
    *("XDG_CACHE_HOME", "npm_config_cache", "UV_CACHE_DIR", "UV_TOOL_DIR", "UV_PYTHON_INSTALL_DIR"),
)


class StartError(Exception):
    """A program cannot be started."""


class Process(subprocess.Popen[bytes]):
    on_exit: "Callable[[Process], None] | None" = None
    is_sandboxed = False

    def poll(self) -> int | None:
        code = super().poll()
        if code is not None and (on_exit := self.on_exit):
            self.on_exit = None
            on_exit(self)
        return code


class Processes:
    def __init__(self, run_id: str, sandbox: Sandbox) -> None:
        self._run_id = run_id
        self._sandbox = sandbox
        self._mark = int.from_bytes(os.urandom(7)) + 2**56
        self._children: list[Process] = []

    def start(
        self,
        program: Program,
        arguments: Sequence[str],
        env: Mapping[str, str],
        stdin: IO[bytes] | int = subprocess.PIPE,
    ) -> Process:
        """Start a server or an agent, with `env` over its own. Raises `StartError`."""
        argv, entry = [find_command(program), *arguments], program.entry
        try:
            variables = {**entry.env, **env}
            return self.spawn(argv, program.cwd, variables, sandboxed=entry.sandbox, stdin=stdin)
        except OSError as error:
            raise StartError(f"{error.filename}: {error.strerror}") from None

    async def end(self, process: Process) -> None:
        """End one process and its group now, asking first."""
        for number in signal.SIGTERM, signal.SIGKILL:
            if process.poll() is None:
                os.killpg(process.pid, number)
                with anyio.move_on_after(_KILL_WAIT_SECONDS, shield=True):
                    await exit_of(process)

    def spawn(
        self,
        argv: Sequence[str],
        cwd: Path,
        env: Mapping[str, str],
        *,
        sandboxed: bool,
        stdin: IO[bytes] | int = subprocess.PIPE,
    ) -> Process:
        """Start a process, with `env` and the few variables that hold no secret."""
        sandboxed = sandboxed and is_available()
        inherited = {name: os.environ[name] for name in _SAFE_VARIABLES if name in os.environ}
        if sandboxed:
            inherited |= self._sandbox.cache_variables
            inherited["TMPDIR"] = self._scratch or tempfile.gettempdir()
        start = partial(
            Process,
            argv,
            bufsize=0,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=cwd,
            env={**inherited, **env, "CRON_RUNNER_RUN_ID": self._run_id},
            start_new_session=True,
        )
        self._tell_guard()  # which starts it, before there is anything to guard
        with _marking_children(self._mark):
            child = self._sandbox.start(start) if sandboxed else start()
        child.on_exit, child.is_sandboxed = self._end_group, sandboxed
        self._children.append(child)
        self._tell_guard()
        return child

    def close(self) -> None:
        self._sandbox.close()
        if "_guard" not in vars(self):
            return
        for child in self._children:
            child.on_exit = None  # the guard will end its group, and more gently
            if child.stdin:
                child.stdin.close()
        _reap(self._children, _EXIT_WAIT_SECONDS)
        assert self._guard.stdin
        self._guard.stdin.close()
        _reap([*self._children, self._guard], _KILL_WAIT_SECONDS)

    @cached_property
    def _scratch(self) -> str:
        """A folder for temporary files, if the usual one is closed. The guard removes it."""
        if not is_available() or self._sandbox.can_create(Path(tempfile.gettempdir())):
            return ""
        return tempfile.mkdtemp(prefix="cron-runner-")

    @cached_property
    def _guard(self) -> Process:
        return Process(
            ["/bin/sh", "-c", _GUARD, "cron-runner-guard", str(self._mark), self._scratch],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": f"{os.defpath}:{os.environ.get('PATH', '')}"},
            start_new_session=True,
        )

    def _end_group(self, leader: Process) -> None:
        """Kill the group and have the guard forget it, since its id may be reused."""
        with suppress(OSError):
            os.killpg(leader.pid, signal.SIGKILL)
        self._children.remove(leader)
        self._tell_guard()

    def _tell_guard(self) -> None:
        assert self._guard.stdin
        groups = (b"%d" % child.pid for child in self._children)
        self._guard.stdin.write(b" ".join(groups) + b"\n")


async def exit_of(process: Process) -> int:
    """Wait for a process to exit. Its pipes are no sign: a grandchild may hold them open."""
    pause = 0.002
    while process.poll() is None:
        pause = min(pause * 1.5, 0.1)
        await anyio.sleep(pause)
    return process.returncode


def find_command(program: Program) -> str:
    """Return the path of a program's command. Raises `StartError`."""
    command = program.entry.command or ""
    if "/" in command:
        in_home = program.path(command)
        return str(in_home if in_home.exists() else program.cwd / command)
    path = program.entry.env.get("PATH") or os.environ.get("PATH", os.defpath)
    if found := shutil.which(command, path=os.pathsep.join([path, *own_script_folders()])):
        return os.path.abspath(found)
    remedy = "put its arguments under `args`" if " " in command else "install it, or give its path"
    raise StartError(f"the command '{command}' is not on PATH; {remedy}")


def own_script_folders() -> list[str]:
    return [sysconfig.get_path("scripts"), os.path.dirname(os.path.realpath(sys.argv[0]))]


@contextmanager
def _marking_children(mark: int) -> Iterator[None]:
    try:
        usual = resource.getrlimit(_RLIMIT_LOCKS)
        resource.setrlimit(_RLIMIT_LOCKS, (mark, usual[1]))
    except ValueError:  # no such limit, or a low ceiling on it: the groups must do
        yield
        return
    try:
        yield
    finally:
        resource.setrlimit(_RLIMIT_LOCKS, usual)


def _reap(processes: Sequence[Process], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while [each for each in processes if each.poll() is None] and time.monotonic() < deadline:
        time.sleep(0.001)
