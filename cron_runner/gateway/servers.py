"""Connects a job's servers side by side, and gives each of their tools its rule."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager

import anyio

from cron_runner.config.plan import Plan
from cron_runner.gateway.tools import Tool
from cron_runner.log.writer import Log
from cron_runner.models.conversation import too_many_tools
from cron_runner.processes.group import StartError
from cron_runner.processes.sandbox import UNAVAILABLE, is_available
from cron_runner.redaction import Secrets
from cron_runner.result import StopRun
from cron_runner.servers.connection import Connection
from cron_runner.servers.launch import Launched
from cron_runner.spend.schema import Schema
from cron_runner.spend.spelling import suggestion


class Servers:
    """The servers that can be used, with their tools, and why each of the others cannot."""

    def __init__(self, plan: Plan) -> None:
        self.connections: dict[str, Connection] = {}
        self.failures: dict[str, str] = {}
        self.tools: list[Tool] = []
        self._plan = plan

    def add(self, name: str, connection: Connection, secrets: Secrets) -> None:
        """Take in a server that has opened, or has failed to."""
        if connection.failure or not connection.offered:
            self.failures[name] = connection.failure or "it offers no tools"
            return
        self.connections[name] = connection
        terms = self._plan.terms[name]
        is_limited = bool(terms.limit) or any(each.covers(terms) for each in self._plan.budgets)
        unmatched_keys = terms.unmatched(connection.tools)
        for tool in connection.offered:
            rule = terms.rule(
                tool.name,
                Schema(tool.input_schema),
                read_only=bool(tool.annotations and tool.annotations.read_only_hint),
                is_limited=is_limited,
                unmatched_keys=unmatched_keys,
            )
            masked = secrets.scrub_json([tool.description or "", tool.input_schema])
            self.tools.append(Tool(rule, *masked))

    def unmatched_keys(self) -> Iterator[tuple[str, str, str | None]]:
        """Yield each price that names no tool, as its server, its key and the closest tool."""
        for name, connection in self.connections.items():
            for key, nearest in self._plan.terms[name].unmatched(connection.tools).items():
                yield name, key, nearest

    def log_warnings(self, log: Log) -> None:
        servers = self._plan.servers
        if not is_available() and any(
            s.entry.command and s.entry.sandbox for s in servers.values()
        ):
            log.warning("sandbox_unavailable", message=UNAVAILABLE)
        for name, server in servers.items():
            if server.dropped_prices:
                log.warning("prices_dropped", server=name, tools=server.dropped_prices)
            if server.withheld_variables:
                log.warning("variables_withheld", server=name, variables=server.withheld_variables)
        for name, failure in self.failures.items():
            log.warning("server_skipped", server=name, error=failure)
        for name, key, nearest in self.unmatched_keys():
            log.warning("cost_key_unmatched", server=name, key=key, closest=nearest)

    def require_usable(self) -> None:
        """Raise for what would otherwise show only after money was spent.

        A job needs every server that it names, and one that names none needs at least one.
        """
        plan = self._plan
        reasons = [f"server '{name}' cannot be used: {why}" for name, why in self.failures.items()]
        if plan.names_its_servers and reasons:
            raise StopRun("failed", "\n".join(reasons))
        if not plan.names_its_servers and not self.connections:
            errors = "\n".join([*map(str, plan.skipped.values()), *reasons])
            none = "no server is set up; add one, or write `mcp_servers: []` to run without"
            raise StopRun("failed", errors or none, is_config_error=not reasons)
        if plan.model and not plan.agent and (error := too_many_tools(plan.model, len(self.tools))):
            raise StopRun("failed", error, is_config_error=True)
        names = [tool.name for tool in self.tools]
        for number, step in enumerate(plan.steps):
            if step.tool not in names:
                node = plan.job.node.find(["steps", number, "tool"])
                raise node.error(f"no tool '{step.tool}' is on offer{suggestion(step.tool, names)}")


@asynccontextmanager
async def connect(plan: Plan, launched: Launched, secrets: Secrets) -> AsyncIterator[Servers]:
    """Keep a connection to each of the plan's servers open for the length of the block."""
    servers, opening = Servers(plan), {}
    async with anyio.create_task_group() as tasks:
        for name, server in plan.servers.items():
            if isinstance(process := launched.get(name), StartError):
                servers.failures[name] = str(process)
            else:
                opening[name] = Connection(server, process, secrets)
                tasks.start_soon(opening[name].hold_open)
        for name, connection in opening.items():
            await connection.settled.wait()
            servers.add(name, connection, secrets)
        yield servers
        for connection in opening.values():
            connection.close()
