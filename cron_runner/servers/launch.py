"""Finds the commands of stdio servers, and starts them."""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping

from cron_runner.config.schema.servers import Server
from cron_runner.processes.group import Process, Processes, own_script_folders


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


def _launch(server: Server, processes: Processes) -> Process | ServerError:
    entry = server.entry
    try:
        argv = [find_command(server), *entry.args]
        return processes.spawn(argv, server.cwd, entry.env, sandboxed=entry.sandbox)
    except ServerError as error:
        return error
    except OSError as error:
        return ServerError(f"{error.filename}: {error.strerror}")
