"""Reads each vendor's balance before and after the run, to set beside what was charged."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from decimal import Decimal

from cron_runner.run.context import Run
from cron_runner.run.door import Door
from cron_runner.run.ending import Stop
from cron_runner.servers.connection import Connection
from cron_runner.spend.calls import Charge
from cron_runner.spend.gate import Gate
from cron_runner.spend.terms import Rule


@asynccontextmanager
async def watching_balances(
    run: Run, gate: Gate, door: Door, connections: Mapping[str, Connection]
) -> AsyncIterator[None]:
    before: dict[str, Decimal | None] = {}

    async def read(name: str, connection: Connection) -> None:
        if not (balance := connection.server.entry.balance):
            return
        amount = None
        if balance.tool in connection.tools and not connection.failure:
            # The operator named this tool, so it is free and trusted whatever "*" says.
            arguments = run.plan.terms[name].forced.get(balance.tool, {})
            charge = gate.admit(run.books.new_call(Rule(name, balance.tool), arguments))
            assert isinstance(charge, Charge)
            answer = await door.send(charge, connection)
            amount = answer.amount_at(balance.field)
        earlier = before.get(name)
        write = run.record.log.warning if amount is None else run.record.log.info
        write(
            "balance_read",
            server=name,
            tool=balance.tool,
            when="after" if name in before else "before",
            balance=amount,
            taken=None if earlier is None or amount is None else earlier - amount,
            unit=run.plan.terms[name].unit,
        )
        before[name] = amount

    async def read_all() -> None:
        for name, connection in connections.items():
            await read(name, connection)

    await read_all()
    try:
        yield
    except Stop:
        await read_all()
        raise
    await read_all()
