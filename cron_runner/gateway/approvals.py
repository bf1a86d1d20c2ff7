"""With `--ask`, a person may approve a call that the limit or a lack of trust would refuse."""

from typing import Literal, Protocol

from cron_runner.spend.amounts import plain
from cron_runner.spend.calls import Refusal

Approval = Literal["once", "run", "no"]


class Approver(Protocol):
    async def ask(self, question: str) -> Approval: ...


def question(refusal: Refusal) -> str:
    """Write the question that asks for a refused call to be allowed."""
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
