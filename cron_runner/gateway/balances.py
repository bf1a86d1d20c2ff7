"""Reads each vendor's balance: before and after the run, and after each unlisted call."""

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from typing import Literal

from cron_runner.gateway.meter import Meter
from cron_runner.log.writer import Log
from cron_runner.servers.connection import Connection
from cron_runner.spend.arguments import prepare
from cron_runner.spend.balances import Balance
from cron_runner.spend.calls import Charge
from cron_runner.spend.schema import ANY
from cron_runner.spend.terms import Rule
from cron_runner.tool_result import Answer

Send = Callable[[Charge, Connection], Awaitable[Answer]]


class Balances:
    def __init__(
        self, connections: Mapping[str, Connection], meter: Meter, log: Log, send: Send
    ) -> None:
        self._connections = {
            name: each for name, each in connections.items() if each.server.entry.balance
        }
        self._meter = meter
        self._log = log
        self._send = send
        self._unlisted_calls: Counter[str] = Counter()

    def guards(self, rule: Rule) -> bool:
        return rule.is_unlisted and rule.server in self._connections

    async def before_run(self) -> None:
        gate = self._meter.gate
        for server in self._connections:
            gate.balances[server] = Balance(self._meter.room(server), gate.ledger[server].spent)
            await self._read(server, "before")

    async def before_unlisted_call(self, server: str) -> None:
        """Try again for a balance that could not be read, or the call would be refused."""
        if not self._meter.gate.balances[server].is_readable:
            await self._read(server, "during")

    async def after_unlisted_call(self, server: str) -> None:
        self._unlisted_calls[server] += 1
        await self._read(server, "during")

    async def after_run(self) -> None:
        for server in self._connections:
            await self._read(server, "after")

    def report(self) -> None:
        """Raise the alerts that the readings call for. This holds for a run that was cut short."""
        gate = self._meter.gate
        for server, balance in gate.balances.items():
            unlisted = self._unlisted_calls[server]
            self._meter.alerts.after_balance(server, balance, gate.ledger[server], unlisted)

    async def _read(self, server: str, when: Literal["before", "during", "after"]) -> None:
        connection, balance = self._connections[server], self._meter.gate.balances[server]
        setting, terms = connection.server.entry.balance, self._meter.gate.terms[server]
        assert setting
        amount = taken = None
        if setting.tool in connection.tools and not connection.failure:
            # The operator named this tool, so it is free and trusted whatever "*" says.
            rule = Rule(server, setting.tool, is_read_only=True)
            arguments = prepare({}, terms.forced.get(setting.tool, {}), ANY)
            charge = self._meter.admit(self._meter.new_call(rule, arguments))
            assert isinstance(charge, Charge)
            answer = await self._send(charge, connection)
            amount = answer.amount_at(setting.field, may_be_negative=True)
        if when == "after" and balance.first is not None and amount is not None:
            taken = balance.first - amount
        balance.note(amount)
        write = self._log.warning if amount is None else self._log.info
        figures = {"balance": amount, "taken": taken, "unit": terms.unit}
        write("balance_read", server=server, tool=setting.tool, when=when, **figures)
