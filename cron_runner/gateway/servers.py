"""Connects a job's servers side by side, and says which of them can be used."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

import anyio

from cron_runner.config.resolve.catalog import Selection
from cron_runner.redaction import Secrets
from cron_runner.result import Stop
from cron_runner.servers.connection import Connection
from cron_runner.servers.launch import Launched, ServerError


@dataclass(frozen=True)
class Roster:
    selection: Selection
    connections: dict[str, Connection]
    failures: dict[str, str]

    def require_enough(self) -> None:
        """A job needs every server that it names, and one that names none needs at least one."""
        reasons = [f"server '{name}' cannot be used: {why}" for name, why in self.failures.items()]
        if self.selection.is_named and reasons:
            raise Stop("failed", "\n".join(reasons))
        if not self.selection.is_named and not self.connections:
            faults = [str(error) for error in self.selection.skipped.values()]
            none = "no server is set up; add one, or write `mcp_servers: []` to run without"
            raise Stop("failed", "\n".join(faults + reasons) or none, is_config_fault=not reasons)


@asynccontextmanager
async def connected(
    selection: Selection, launched: Launched, secrets: Secrets
) -> AsyncIterator[Roster]:
    opened: dict[str, Connection] = {}
    failures: dict[str, str] = {}
    async with anyio.create_task_group() as tasks:
        for name, server in selection.servers.items():
            if isinstance(process := launched.get(name), ServerError):
                failures[name] = str(process)
            else:
                opened[name] = Connection(server, process, secrets)
                tasks.start_soon(opened[name].hold_open)
        for name, connection in opened.items():
            await connection.settled.wait()
            if connection.failure or not connection.offered:
                failures[name] = connection.failure or "it offers no tools"
        usable = {name: each for name, each in opened.items() if name not in failures}
        yield Roster(selection, usable, failures)
        for connection in opened.values():
            connection.close()
