"""A model behind the meter: each request holds its worst case, and settles at its true cost."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from decimal import Decimal

import anyio

from cron_runner.config.resolve.model import Model
from cron_runner.gateway.meter import Meter
from cron_runner.models.client import ModelClient
from cron_runner.models.turns import ModelError, Reply
from cron_runner.redaction import Secrets
from cron_runner.result import StopRun
from cron_runner.spend.amounts import ZERO
from cron_runner.spend.calls import Charge, Refusal
from cron_runner.spend.model_pricing import Bound
from cron_runner.spend.prices import Price
from cron_runner.spend.terms import MODEL, Rule


@dataclass(frozen=True)
class Hold:
    """The charge for a request's worst case, which is true of any request with this cap."""

    charge: Charge
    bound: Bound
    cap: int


class MeteredModel:
    def __init__(self, model: Model, meter: Meter, secrets: Secrets) -> None:
        self._model = model
        self._meter = meter
        self._account = meter.gate.ledger[MODEL]
        self._client = ModelClient(model, secrets)

    async def aclose(self) -> None:
        await self._client.aclose()

    async def hold(self, bound: Bound, wanted_cap: int) -> Hold | Refusal:
        """Charge a request's worst case, with its cap on output lowered to what is left.

        A request that does not fit beside the run's other holds waits for them first.
        """
        await anyio.lowlevel.checkpoint_if_cancelled()
        cap = wanted_cap
        while True:
            price = Price(high=bound.worst_case(cap), reported_final=True)
            call = self._meter.new_call(Rule(MODEL, self._model.name, price), {})
            verdict = self._meter.try_charge(call)
            if isinstance(verdict, Charge):
                return Hold(verdict, bound, cap)
            if self._meter.held:
                await self._meter.wait_for_a_hold()
                continue
            smaller = bound.cap_within((verdict.budget or self._account).left, cap)
            if smaller == cap:
                return self._meter.refuse(replace(verdict, note=bound.note))
            cap = smaller

    async def send(self, hold: Hold, body: bytes) -> Reply:
        """Send a request once, and settle its hold. Raises `ModelError`."""
        async with self._meter.sending(hold.charge) as finish:
            try:
                reply = await self._client.post(body)
            except ModelError as error:
                finish["error"] = error.reason
                if not error.may_be_billed:
                    finish["outcome"] = "error"
                    self._settle(hold, ZERO)
                raise
            finish |= {"outcome": "ok", **(vars(reply.usage) if reply.usage else {})}
            bill = self._model.pricing.bill(hold.bound, hold.cap, reply.report, datetime.now(UTC))
            if bill.modes:
                finish["modes"] = list(bill.modes)
            if reply.usage or bill.cost != hold.charge.cost:
                self._settle(hold, bill.cost)
        if bill.error:
            raise StopRun("failed", bill.error)
        return reply

    def _settle(self, hold: Hold, cost: Decimal) -> None:
        if cost or hold.charge.cost:
            self._meter.settle(hold.charge, cost)
