"""Connects a job's servers side by side, and keeps the list of their tools."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from functools import partial

import anyio

from cron_runner.config.plan import Plan
from cron_runner.gateway.offers import Offer, make_offer
from cron_runner.gateway.tools import Tool
from cron_runner.log.events import LogError
from cron_runner.log.writer import Log
from cron_runner.models.conversation import too_many_tools
from cron_runner.processes.group import StartError
from cron_runner.processes.sandbox import UNAVAILABLE, is_available
from cron_runner.redaction import Secrets
from cron_runner.result import StopRun
from cron_runner.servers.connection import Connection
from cron_runner.servers.launch import Launched
from cron_runner.spend.spelling import suggestion

MAX_INSTRUCTIONS = 8000
"""Characters, for one server. They are paid for in every model request."""


class Servers:
    """The servers that can be used, with their tools, and why each of the others cannot."""

    def __init__(self, plan: Plan, secrets: Secrets) -> None:
        self.connections: dict[str, Connection] = {}
        self.failures: dict[str, str] = {}
        self.instructions: dict[str, str] = {}
        self.tools: list[Tool] = []
        """Is replaced, never changed, and only when the tools differ."""
        self.changed = anyio.Event()
        """Is set, and replaced, along with `tools`."""
        self._plan = plan
        self._secrets = secrets
        self._offers: dict[str, Offer] = {}
        self._log: Log | None = None

    def add(self, name: str, connection: Connection) -> None:
        """Take in a server that has opened, or has failed to."""
        offer = make_offer(self._plan, name, connection.listing, self._secrets)
        if connection.failure or not offer.tools:
            odd = "".join(f"; {tool} is left out: {why}" for tool, why in offer.left_out.items())
            self.failures[name] = connection.failure or f"it offers no tools{odd[:500]}"
            return
        self.connections[name], self._offers[name] = connection, offer
        self.tools = [*self.tools, *offer.tools.values()]
        # Masked before it is cut, or half a secret could get through.
        if text := self._secrets.scrub(connection.instructions).strip():
            is_long = len(text) > MAX_INSTRUCTIONS
            self.instructions[name] = f"{text[:MAX_INSTRUCTIONS]} [cut]" if is_long else text
        connection.on_listing = partial(self._take_in, name)

    def current(self, tool: Tool) -> Tool | None:
        """Return a tool as its server offers it now."""
        return self._offers[tool.rule.server].tools.get(tool.rule.tool)

    def left_out(self) -> Iterator[tuple[str, str, str]]:
        """Yield each tool that cannot be offered, as its server, its name and why."""
        for name, offer in self._offers.items():
            for tool, why in offer.left_out.items():
                yield name, tool, why

    def _take_in(self, name: str, error: str | None) -> None:
        """Offer what a server lists now."""
        old, plan = self._offers[name], self._plan
        new = make_offer(plan, name, self.connections[name].listing, self._secrets, old)
        count = len(self.tools) - len(old.tools) + len(new.tools)
        if plan.model and not plan.agent and (why := too_many_tools(plan.model, count)):
            for tool in new.tools.keys() - old.tools.keys():
                new.leave_out(tool, why)
        self._offers[name] = new
        difference = new.difference_from(old)
        if any(difference.values()):
            self.tools = [tool for each in self._offers.values() for tool in each.tools.values()]
            self.changed.set()
            self.changed = anyio.Event()
        if not self._log:
            return
        with suppress(LogError):  # the next charge meets it too, and calls in flight must finish
            if error:
                self._log.warning("tool_list_failed", server=name, error=error)
            if any(difference.values()):
                self._log.info("tools_changed", server=name, **difference)
            new.log_oddities(self._log, name, old)

    def unmatched_keys(self) -> Iterator[tuple[str, str, str | None]]:
        """Yield each price that names no tool, as its server, its key and the closest tool."""
        for name, connection in self.connections.items():
            for key, nearest in self._plan.terms[name].unmatched(connection.listing.names).items():
                yield name, key, nearest

    def log_warnings(self, log: Log) -> None:
        """Log what is amiss now, and from now on each change of tools."""
        self._log = log
        servers = self._plan.servers
        wants_sandbox = any(each.entry.command and each.entry.sandbox for each in servers.values())
        if wants_sandbox and not is_available():
            log.warning("sandbox_unavailable", message=UNAVAILABLE)
        for name, server in servers.items():
            if server.dropped_prices:
                log.warning("prices_dropped", server=name, tools=server.dropped_prices)
            if server.withheld_variables:
                log.warning("variables_withheld", server=name, variables=server.withheld_variables)
        for name, failure in self.failures.items():
            log.warning("server_skipped", server=name, error=failure)
        for name, offer in self._offers.items():
            offer.log_oddities(log, name, Offer())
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
    servers, opening = Servers(plan, secrets), {}
    async with anyio.create_task_group() as tasks:
        for name, server in plan.servers.items():
            if isinstance(process := launched.get(name), StartError):
                servers.failures[name] = str(process)
            else:
                opening[name] = Connection(server, process, secrets)
                tasks.start_soon(opening[name].hold_open)
        for name, connection in opening.items():
            await connection.settled.wait()
            servers.add(name, connection)
        yield servers
        for connection in opening.values():
            connection.close()
