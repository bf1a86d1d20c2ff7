"""A model behind the gate: each request holds its worst case, and settles at its true cost."""

import random
from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import Decimal

import anyio

from cron_runner.config.resolve.model import Model
from cron_runner.gateway.meter import Meter
from cron_runner.models.client import Endpoint, ModelError
from cron_runner.models.conversation import Conversation
from cron_runner.models.turns import Reply, Result
from cron_runner.result import Stop
from cron_runner.spend.amounts import ZERO
from cron_runner.spend.calls import Charge
from cron_runner.spend.model_pricing import Bound
from cron_runner.spend.prices import Price
from cron_runner.spend.terms import MODEL, Rule

BACKOFF_SECONDS = 0.5, 2, 6
LONGEST_WAIT_SECONDS = 60


class MeteredModel:
    def __init__(
        self, model: Model, conversation: Conversation, endpoint: Endpoint, meter: Meter
    ) -> None:
        self._model = model
        self._conversation = conversation
        self._endpoint = endpoint
        self._meter = meter

    async def respond(self, results: Sequence[Result]) -> Reply:
        self._conversation.add_results(results)
        for tries, pause in enumerate([*BACKOFF_SECONDS, None], start=1):
            try:
                return await self._request()
            except ModelError as error:
                if error.is_final or pause is None:
                    attempts = f" {tries} times" if tries > 1 else ""
                    raise Stop("failed", f"the model failed{attempts}: {error.reason}") from None
                wait = max(pause * random.uniform(0.75, 1), error.retry_after)
            await anyio.sleep(min(wait, LONGEST_WAIT_SECONDS))
        raise AssertionError("the last try returns or raises")

    async def _request(self) -> Reply:
        await anyio.lowlevel.checkpoint_if_cancelled()
        bound, body = self._bound()
        hold, cap = self._hold(bound)
        if cap != self._model.max_output_tokens or bound.fields(cap):
            body = self._conversation.body(cap, bound.fields(cap))
        async with self._meter.sending(hold) as finish:
            try:
                reply = await self._endpoint.post(body)
            except ModelError as error:
                finish["error"] = error.reason
                if not error.may_be_billed:
                    finish["outcome"] = "error"
                    self._settle(hold, ZERO)
                raise
            finish |= {"outcome": "ok", **(vars(reply.usage) if reply.usage else {})}
            bill = self._model.pricing.bill(bound, cap, reply.report, datetime.now(UTC))
            if bill.modes:
                finish["modes"] = list(bill.modes)
            if reply.usage or bill.cost != hold.cost:
                self._settle(hold, bill.cost)
        if bill.error:
            raise Stop("failed", bill.error)
        self._conversation.add_reply(reply, len(body))
        return reply

    def _bound(self) -> tuple[Bound, bytes]:
        model = self._model
        body = self._conversation.body(model.max_output_tokens)
        tokens = self._conversation.most_input_tokens(len(body))
        # Our own history and tools are plain text and functions, so only these can add a cost.
        request = {"model": model.name, **model.params}
        return model.pricing.bound(request, tokens, datetime.now(UTC)), body

    def _hold(self, bound: Bound) -> tuple[Charge, int]:
        cap = bound.cap_within(self._meter.gate.ledger[MODEL].left, self._model.max_output_tokens)
        while True:  # the cap falls each time, to what another budget has left
            price = Price(high=bound.worst_case(cap), reported_final=True)
            rule = Rule(MODEL, self._model.name, price)
            verdict = self._meter.admit(self._meter.new_call(rule, {}))
            if isinstance(verdict, Charge):
                return verdict, cap
            smaller = bound.cap_within(verdict.budget.left, cap) if verdict.budget else cap
            if smaller == cap:
                self._meter.refuse(verdict)
                raise Stop("refused", f"{verdict.message} {bound.note}".rstrip())
            cap = smaller

    def _settle(self, hold: Charge, cost: Decimal) -> None:
        if cost or hold.cost:
            self._meter.settle(hold, cost)
