"""Reads each vendor's balance: before and after the run, and after each unlisted call."""

from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Literal

from cron_runner.gateway.meter import Meter
from cron_runner.log.writer import Log
from cron_runner.result import StopRun
from cron_runner.servers.connection import Connection
from cron_runner.spend.arguments import prepare
from cron_runner.spend.calls import Charge
from cron_runner.spend.ledger import Balance
from cron_runner.spend.schema import ANY
from cron_runner.spend.terms import Rule
from cron_runner.tool_result import ToolResult

Send = Callable[[Charge], Awaitable[ToolResult]]


class Balances:
    def __init__(
        self, connections: Mapping[str, Connection], meter: Meter, log: Log, send: Send
    ) -> None:
        self._connections = {
            name: each for name, each in connections.items() if each.server.entry.balance
        }
        self._meter = meter
        self._gate = meter.gate
        self._log = log
        self._send = send
        self._unlisted_calls: Counter[str] = Counter()

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        """Read the balances around the block, and then raise the alerts that they call for."""
        balances, ledger = self._gate.balances, self._gate.ledger
        for server in self._connections:
            balances[server] = Balance(self._meter.room(server), ledger[server].spent)
            await self._read(server, "before")
        try:
            yield
            await self._read_after_run()
        except StopRun:
            await self._read_after_run()
            raise
        finally:
            for server, balance in balances.items():
                unlisted = self._unlisted_calls[server]
                self._meter.alerts.after_balance(server, balance, ledger[server], unlisted)

    def guards(self, rule: Rule) -> bool:
        """Whether only the balance can tell what this tool costs."""
        return rule.is_unlisted and rule.server in self._connections

    async def before_call(self, rule: Rule) -> None:
        """Try again for a balance that could not be read, or the call would be refused."""
        if self.guards(rule) and not self._gate.balances[rule.server].is_readable:
            await self._read(rule.server, "during")

    async def after_call(self, rule: Rule) -> None:
        if self.guards(rule):
            self._unlisted_calls[rule.server] += 1
            await self._read(rule.server, "during")

    async def _read_after_run(self) -> None:
        for server in self._connections:
            await self._read(server, "after")

    async def _read(self, server: str, when: Literal["before", "during", "after"]) -> None:
        connection, balance = self._connections[server], self._gate.balances[server]
        setting, terms = connection.server.entry.balance, self._gate.terms[server]
        assert setting
        amount = taken = None
        if setting.tool in connection.tools and not connection.failure:
            # The operator named this tool, so it is free and trusted whatever "*" says.
            rule = Rule(server, setting.tool, is_read_only=True)
            arguments = prepare({}, terms.forced.get(setting.tool, {}), ANY)
            charge = self._meter.try_charge(self._meter.new_call(rule, arguments))
            assert isinstance(charge, Charge)
            amount = (await self._send(charge)).amount_at(setting.field, may_be_negative=True)
        if when == "after" and balance.first is not None and amount is not None:
            taken = balance.first - amount
        balance.note(amount)
        write = self._log.warning if amount is None else self._log.info
        figures = {"balance": amount, "taken": taken, "unit": terms.unit}
        write("balance_read", server=server, tool=setting.tool, when=when, **figures)
