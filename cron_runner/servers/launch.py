"""Starts stdio servers, and says when the sandbox or the working folder is why one failed."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping

from cron_runner.config.servers import Server
from cron_runner.processes import Process, Processes, own_script_folders

_DENIED = re.compile(r"EACCES|PermissionError|(?i:permission denied)|os error 13")
_NOT_FOUND = re.compile(
    r"ENOENT|No such file|No module named|Cannot find module|(?i:not (be )?found|not exist)"
)


class ServerError(Exception):
    """A server cannot be started or used."""


Launched = Mapping[str, Process | ServerError]
"""Each stdio server's process, or why it has none."""


def launch_all(servers: Iterable[Server], processes: Processes) -> Launched:
    return {server.name: _launch(server, processes) for server in servers if server.entry.command}


def find_command(server: Server) -> str:
    command = server.entry.command or ""
    if "/" in command:
        return str(server.path(command) if server.path(command).exists() else server.cwd / command)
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


def sandbox_hint(name: str, complaint: str) -> str | None:
    """The remedy, if what a sandboxed process said sounds like the sandbox's doing."""
    if not _DENIED.search(complaint):
        return None
    return (
        f"The sandbox may be why: '{name}' cannot read the home's keys, jobs or state, nor make "
        "anything new directly in the home or a folder above it. Make the folder that it needs "
        "beforehand, or add the line `sandbox: false` to its entry."
    )


def folder_hint(server: Server, complaint: str) -> str | None:
    """The remedy, if a server that failed may have counted on starting in the home."""
    if server.entry.cwd is not None:
        return None
    for name in server.dotenv_names:
        if name not in server.entry.env and re.search(rf"\b{re.escape(name)}\b", complaint):
            line = f'env: {{{name}: "${{{name}}}"}}'
            return f"A server cannot load .env by itself. Add the line `{line}` to its entry."
    if not _NOT_FOUND.search(complaint):
        return None
    return f"It starts in {server.cwd}. If it needs the home, add the line `cwd: .` to its entry."


def _launch(server: Server, processes: Processes) -> Process | ServerError:
    entry = server.entry
    try:
        argv = [find_command(server), *entry.args]
        return processes.spawn(argv, server.cwd, entry.env, sandboxed=entry.sandbox)
    except ServerError as error:
        return error
    except OSError as error:
        return ServerError(f"{error.filename}: {error.strerror}")
