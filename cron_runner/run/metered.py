"""A model behind the gate: each request holds its worst case, and settles at its true cost."""

import random
from collections.abc import Sequence
from decimal import Decimal

import anyio

from cron_runner.config.model import Model
from cron_runner.ending import Stop
from cron_runner.gateway.meter import Meter
from cron_runner.models.conversation import Conversation
from cron_runner.models.endpoint import Endpoint, ModelError
from cron_runner.models.turns import Reply, Result
from cron_runner.spend.amounts import ZERO
from cron_runner.spend.calls import Charge
from cron_runner.spend.prices import Price
from cron_runner.spend.terms import MODEL, Rule
from cron_runner.spend.tokens import FREE_OF_CHARGE

BACKOFF_SECONDS = 0.5, 2, 6
LONGEST_WAIT_SECONDS = 60


class MeteredModel:
    def __init__(
        self, model: Model, conversation: Conversation, endpoint: Endpoint, meter: Meter
    ) -> None:
        self._model = model
        self._tariff = model.tariff or FREE_OF_CHARGE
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
        hold, body = self._hold()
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
            self._settle(hold, self._true_cost(reply))
        self._conversation.add_reply(reply, len(body))
        return reply

    def _hold(self) -> tuple[Charge, bytes]:
        wanted = self._model.max_output_tokens
        body = self._conversation.body(wanted)
        tokens = self._conversation.most_input_tokens(len(body))
        rates = self._tariff.rates(tokens)
        cap = rates.cap_within(self._meter.gate.ledger[MODEL].left, tokens, wanted)
        while True:  # the cap falls each time, to what another budget has left
            price = Price(high=rates.worst_case(tokens, cap), reported_final=True)
            rule = Rule(MODEL, self._model.name, price)
            verdict = self._meter.admit(self._meter.new_call(rule, {}))
            if isinstance(verdict, Charge):
                return verdict, body if cap == wanted else self._conversation.body(cap)
            smaller = rates.cap_within(verdict.budget.left, tokens, cap) if verdict.budget else cap
            if smaller == cap:
                self._meter.refuse(verdict)
                raise Stop("refused", verdict.message)
            cap = smaller

    def _true_cost(self, reply: Reply) -> Decimal | None:
        if reply.billed_usd is not None and self._model.provider == "openrouter":
            return reply.billed_usd
        return (
            self._tariff.rates(reply.usage.input_tokens).cost(reply.usage) if reply.usage else None
        )

    def _settle(self, hold: Charge, cost: Decimal | None) -> None:
        """With no word of the cost, the hold stands."""
        if cost is not None and (cost or hold.cost):
            self._meter.settle(hold, cost)
