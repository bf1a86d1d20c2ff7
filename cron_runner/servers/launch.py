"""Starts stdio servers, before anything connects to them."""

from collections.abc import Iterable, Iterator, Mapping

from cron_runner.config.schema.servers import Program, Server
from cron_runner.processes.group import Process, Processes, StartError, find_command


class ServerError(Exception):
    """A server cannot be used."""


Launched = Mapping[str, Process | StartError]
"""Each stdio server's process, or why it has none."""


def launch_all(servers: Iterable[Server], processes: Processes) -> Launched:
    return {server.name: _launch(server, processes) for server in servers if server.entry.command}


def missing_commands(programs: Iterable[Program]) -> Iterator[str]:
    """Yield a warning for each command that cannot be found."""
    for program in {(each.name, each.entry.command): each for each in programs}.values():
        try:
            find_command(program)
        except StartError as error:
            owner = f"server '{program.name}'" if isinstance(program, Server) else "agent"
            yield f"{owner}: {error}"


def _launch(server: Server, processes: Processes) -> Process | StartError:
    try:
        return processes.start(server, server.entry.args, {})
    except StartError as error:
        return error
