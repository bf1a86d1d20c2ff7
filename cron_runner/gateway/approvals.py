"""With `--ask`, a person stands where the limit or the lack of trust would refuse a call."""

import anyio

from cron_runner.gateway.meter import Meter
from cron_runner.log.writer import Log
from cron_runner.run.request import Person
from cron_runner.spend.amounts import plain
from cron_runner.spend.calls import Call, Charge, Reason, Refusal


class Approvals:
    def __init__(self, meter: Meter, person: Person | None, log: Log) -> None:
        self._meter = meter
        self._person = person
        self._log = log
        self._trusted: set[tuple[str, str]] = set()
        self._one_at_a_time = anyio.Lock()

    async def admit(self, call: Call) -> Charge | Refusal:
        if not self._person:
            return self._meter.admit(call)
        tool = call.rule.server, call.rule.tool
        async with self._one_at_a_time:
            waived: set[Reason] = {"untrusted"} if tool in self._trusted else set()
            while True:  # twice at most: the spend can grow while a question of trust is open
                verdict = self._meter.admit(call, waived)
                if isinstance(verdict, Charge) or verdict.reason not in (
                    "spend_limit",
                    "untrusted",
                ):
                    return verdict
                answer = await self._person.ask(question(verdict))
                if answer == "no":
                    return verdict
                self._note(verdict, answer)
                waived |= {"untrusted", verdict.reason}
                self._trusted |= {tool} if answer == "run" else set()

    def _note(self, refusal: Refusal, scope: str) -> None:
        self._log.info("call_approved", **refusal.call.names, **refusal.figures, scope=scope)


def question(refusal: Refusal) -> str:
    rule, account = refusal.call.rule, refusal.account
    lines = [f"Allow {rule.tool} on '{rule.server}'?"]
    if refusal.quote and refusal.cost:
        price, working = rule.price, refusal.quote.working
        is_range = price.low != price.high and not working
        amount = f"{plain(price.low)}-" if is_range else "about "
        note = f" ({price.note or working})" if price.note or working else ""
        lines.append(f"Costs {amount}{plain(refusal.cost)} {account.unit}{note}.")
    if account.spent:
        limit = f" (limit {plain(account.limit)})" if account.limit else ""
        used = f"{plain(account.spent)} {account.unit}"
        lines.append(f"This run has used about {used} on '{rule.server}'{limit}.")
    return "\n".join(lines)
