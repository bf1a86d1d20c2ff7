"""The processes of one run, none of which may outlive it.

A small shell, the guard, reads a pipe from the runner. However the runner ends, `kill -9`
included, the pipe closes, and the guard ends every process group that it was told of. On Linux it
also finds the processes that left their group, by a mark in their environment.
"""

import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

import anyio

from cron_runner.config.servers import Server

_GUARD = r"""
trap '' HUP INT TERM
mark=$1
while read -r line; do groups=$line; done
signal() {
    status=1
    for target in $groups; do kill -s "$1" -- "-$target" && status=0; done
    for file in $(grep -lsxzF "$mark" /proc/[0-9]*/environ); do
        file=${file#/proc/}
        kill -s "$1" "${file%/*}" && status=0
    done
    return $status
}
signal TERM || exit
for pause in 0.02 0.08 0.2 0.3 0.4 0.5 0.5; do sleep $pause; signal 0 || exit; done
signal KILL && signal KILL
"""
_TO_LEAVE_SECONDS = 0.5
_TO_DIE_SECONDS = 3

_SAFE_VARIABLES = (
    *("HOME", "LOGNAME", "USER", "PATH", "SHELL", "TERM", "TZ", "TMPDIR", "LANG", "LC_ALL"),
    *("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"),
    *("XDG_CACHE_HOME", "npm_config_cache", "UV_CACHE_DIR", "UV_TOOL_DIR"),
)


class ServerError(Exception):
    """A server cannot be started or used."""


class Process(subprocess.Popen[bytes]):
    on_exit: "Callable[[Process], None] | None" = None

    def poll(self) -> int | None:
        code = super().poll()
        if code is not None and (on_exit := self.on_exit):
            self.on_exit = None
            on_exit(self)
        return code


Launched = Mapping[str, Process | ServerError]
"""Each stdio server's process, or why it has none."""


class Processes:
    def __init__(self, run_id: str) -> None:
        self._mark = {"CRON_RUNNER_RUN_ID": run_id}
        self._guard: Process | None = None
        self._children: list[Process] = []

    def spawn(
        self,
        argv: Sequence[str],
        cwd: Path,
        env: Mapping[str, str],
        stdin: IO[bytes] | int = subprocess.PIPE,
    ) -> Process:
        self._guard = self._guard or self._start_guard()
        safe = {name: os.environ[name] for name in _SAFE_VARIABLES if name in os.environ}
        child = Process(
            argv,
            bufsize=0,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=cwd,
            env={**safe, **env, **self._mark},
            start_new_session=True,
        )
        child.on_exit = self._end_group
        self._children.append(child)
        self._tell_guard()
        return child

    def launch_all(self, servers: Iterable[Server]) -> Launched:
        return {server.name: self._launch(server) for server in servers if server.entry.command}

    def close(self) -> None:
        if not self._guard:
            return
        for child in self._children:
            child.on_exit = None  # the guard will end its group, and more gently
            if child.stdin:
                child.stdin.close()
        _reap(self._children, _TO_LEAVE_SECONDS)
        assert self._guard.stdin
        self._guard.stdin.close()
        _reap([*self._children, self._guard], _TO_DIE_SECONDS)

    def _launch(self, server: Server) -> Process | ServerError:
        entry, cwd = server.entry, server.path(server.entry.cwd)
        try:
            if server.data_dir:
                folder = cwd if cwd.is_relative_to(server.data_dir) else server.data_dir
                folder.mkdir(parents=True, exist_ok=True)
            return self.spawn([find_command(server), *entry.args], cwd, entry.env)
        except ServerError as error:
            return error
        except OSError as error:
            return ServerError(f"{error.filename}: {error.strerror}")

    def _end_group(self, leader: Process) -> None:
        """Hours from now the group's number could be a stranger's, so the guard must forget it."""
        with suppress(OSError):
            os.killpg(leader.pid, signal.SIGKILL)
        self._tell_guard()

    def _tell_guard(self) -> None:
        assert self._guard and self._guard.stdin
        groups = (b"%d" % child.pid for child in self._children if child.returncode is None)
        self._guard.stdin.write(b" ".join(groups) + b"\n")

    def _start_guard(self) -> Process:
        [(name, value)] = self._mark.items()
        return Process(
            ["/bin/sh", "-c", _GUARD, "cron-runner-guard", f"{name}={value}"],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": f"{os.defpath}:{os.environ.get('PATH', '')}"},
            start_new_session=True,
        )


async def exit_of(process: Process) -> int:
    """A pipe's end is no sign of this: a grandchild may hold the pipe open."""
    pause = 0.002
    while process.poll() is None:
        await anyio.sleep(pause := min(pause * 1.5, 0.1))
    return process.returncode


def find_command(server: Server) -> str:
    command = server.entry.command or ""
    if "/" in command:
        in_cwd = server.path(server.entry.cwd) / command
        return str(server.path(command) if server.path(command).exists() else in_cwd)
    path = server.entry.env.get("PATH") or os.environ.get("PATH", os.defpath)
    if found := shutil.which(command, path=os.pathsep.join([path, *own_script_folders()])):
        return os.path.abspath(found)
    remedy = "put its arguments under `args`" if " " in command else "install it, or give its path"
    raise ServerError(f"the command '{command}' is not on PATH; {remedy}")


def missing_commands(servers: Iterable[Server]) -> Iterator[str]:
    for server in {(each.name, each.entry.command): each for each in servers}.values():
        try:
            if server.entry.command:
                find_command(server)
        except ServerError as error:
            yield f"server '{server.name}': {error}"


def own_script_folders() -> list[str]:
    return [sysconfig.get_path("scripts"), os.path.dirname(os.path.realpath(sys.argv[0]))]


def _reap(processes: Sequence[Process], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while [each for each in processes if each.poll() is None] and time.monotonic() < deadline:
        time.sleep(0.001)
