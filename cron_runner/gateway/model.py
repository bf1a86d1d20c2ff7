"""A model behind the meter: each request holds its worst case, and settles at its true cost."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from typing import Any

import anyio
from msgspec import Struct
from msgspec.structs import asdict, replace

from cron_runner.config.resolve.model import Model
from cron_runner.gateway.meter import Meter
from cron_runner.models.client import ModelClient
from cron_runner.models.turns import ModelError, Outgoing, Reply, Sink
from cron_runner.result import StopRun
from cron_runner.spend.amounts import ZERO
from cron_runner.spend.calls import Charge, Refusal
from cron_runner.spend.model_pricing import Bound, Pricing
from cron_runner.spend.prices import Price
from cron_runner.spend.terms import MODEL, Rule
from cron_runner.spend.usage import Report

USEFUL_CAP = 8192
"""With less than this left beside other runs' holds, a request waits for them."""


class Wanted(Struct, frozen=True):
    """A request that is yet to be held."""

    model: str
    pricing: Pricing
    bound: Bound
    cap: int
    closer_input_bound: Callable[[], int | None] = lambda: None
    """Asked only if `bound` does not fit."""
    keep: Decimal = ZERO
    """USD that the hold must leave, for a later request."""


class Hold(Struct, frozen=True):
    """The charge for a request's worst case, which holds if it is sent with this cap."""

    charge: Charge
    pricing: Pricing
    bound: Bound
    cap: int
    refusal: Refusal | None
    """What the wanted cap met, if this one is lower. It is not logged."""


class MeteredModel:
    def __init__(self, model: Model, meter: Meter, client: ModelClient) -> None:
        self._meter = meter
        self._account = meter.gate.ledger[MODEL]
        self._terms = meter.gate.terms[MODEL]
        self._patience = model.timeout
        self._client = client
        self.is_limited = bool(self._account.limit or meter.budgets_over(MODEL))

    async def context_window(self) -> int | None:
        return await self._client.context_window()

    def room(self) -> Decimal | None:
        """The USD that the limit and the budgets leave. None for no bound."""
        return self._meter.room(MODEL)

    async def hold(self, wanted: Wanted) -> Hold | Refusal:
        """Charge a request's worst case, with its cap on output lowered to what is left.

        A request that only other holds keep out waits for them. A refusal is not logged yet.
        """
        await anyio.lowlevel.checkpoint_if_cancelled()
        bound, cap, refusal = wanted.bound, wanted.cap, None
        give_up_at = anyio.current_time() + self._patience
        while True:
            price = Price(high=bound.worst_case(cap), reported_final=True)
            call = self._meter.new_call(Rule(MODEL, wanted.model, price), {})
            verdict = self._meter.try_charge(call, keep=wanted.keep)
            if isinstance(verdict, Charge):
                return Hold(verdict, wanted.pricing, bound, cap, refusal)
            tokens = wanted.closer_input_bound()
            left = (verdict.budget or self._account).left or ZERO
            smaller = bound.cap_within(left - wanted.keep, cap)
            is_cramped = smaller == cap or smaller < min(wanted.cap, USEFUL_CAP)
            can_wait = is_cramped and anyio.current_time() < give_up_at
            if tokens is not None and tokens < bound.input_tokens:
                bound = replace(bound, input_tokens=tokens)
            elif await self._meter.wait_for_holds(verdict, of_other_runs=can_wait):
                cap, refusal = wanted.cap, None
            elif smaller < cap:
                cap, refusal = smaller, verdict
            else:
                kept = "The rest was kept for the answer." if verdict.cost <= left else ""
                return replace(verdict, note=f"{bound.note} {kept}".strip())

    def refuse_unpriced(self, model: str, why: str) -> Refusal:
        """Log the refusal of a request whose cost has no bound."""
        call = self._meter.new_call(Rule(MODEL, model), {})
        account = replace(self._account)
        return self._meter.refuse(Refusal(call, "unpriced", why, self._terms, account))

    def release(self, hold: Hold) -> None:
        """Give a hold back, with its request unsent."""
        self._meter.cancel(hold.charge)

    async def send(self, hold: Hold, body: bytes) -> Reply:
        """Send a request once, and settle its hold. Raises `ModelError`."""
        async with self._sending(hold) as settle:
            reply = await self._client.post(body)
            settle(reply.report)
        return reply

    async def relay(self, hold: Hold, request: Outgoing, sink: Sink) -> Report:
        """Do the same for another program, passing the reply on to it."""
        async with self._sending(hold) as settle:
            report = await self._client.relay(request, sink)
            settle(report)
        return report

    @asynccontextmanager
    async def _sending(self, hold: Hold) -> AsyncIterator[Callable[[Report], None]]:
        """Yield the function that settles the hold. A request that may be billed keeps it."""
        async with self._meter.sending(hold.charge) as finish:
            try:
                yield partial(self._settle, hold, finish)
            except ModelError as error:
                finish["error"] = error.reason
                if not error.may_be_billed:
                    finish["outcome"] = "error"
                    self._book(hold, ZERO)
                raise

    def _settle(self, hold: Hold, finish: dict[str, Any], report: Report) -> None:
        finish |= {"outcome": "ok", **(asdict(report.usage) if report.usage else {})}
        bill = hold.pricing.bill(hold.bound, hold.cap, report, datetime.now(UTC))
        if bill.modes:
            finish["modes"] = list(bill.modes)
        if report.usage or bill.cost != hold.charge.cost:
            self._book(hold, bill.cost)
        if bill.error:
            raise StopRun("failed", bill.error)

    def _book(self, hold: Hold, cost: Decimal) -> None:
        if cost or hold.charge.cost:
            self._meter.settle(hold.charge, cost)
