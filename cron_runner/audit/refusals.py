"""Refusals in words, one by one and counted by their cause."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from cron_runner.audit.listings import decode, sane, spent_and_limit
from cron_runner.log.reader import Event
from cron_runner.spend.amounts import rounded

_REASONS = {
    "spend_limit": "it would have crossed the run's spend limit",
    "budget": "it would have crossed a budget",
    "untrusted": "the server is untrusted, and the tool was not approved",
    "unpriced": "its price could not be worked out",
    "duplicate": "it repeated an earlier call",
    "balance": "the check of the vendor's balance did not allow it",
}


class Refusal(Struct, frozen=True):
    timestamp: str
    job: str
    run: str
    item: str | None
    server: str | None
    tool: str | None
    why: str
    figures: str
    """A sentence on the price and the limit, where those are the reason."""


def refusals_in(events: Sequence[Event]) -> list[Refusal]:
    return [
        Refusal(
            each.timestamp,
            each.job,
            each.run_id,
            each.item,
            each.server,
            each.tool,
            _why(each),
            _figures(each),
        )
        for each in events
        if each.event == "call_refused"
    ]


def by_cause(refusals: Sequence[Refusal]) -> list[tuple[tuple[str, str | None, str], int]]:
    """Count by job, server and reason, most first."""
    return Counter((each.job, each.server, each.why) for each in refusals).most_common()


def _why(event: Event) -> str:
    if budget := decode(event.budget, str | None):
        return f"it would have crossed the budget of {budget}"
    return _REASONS.get(event.reason, f"of the rule {event.reason!r}")


def _figures(event: Event) -> str:
    if event.reason not in ("spend_limit", "budget"):
        return ""
    spent, limit = spent_and_limit(event)
    cost = f"{rounded(sane(event.cost))} {event.unit}"
    return f"It costs {cost}, and {rounded(spent)} of {rounded(limit)} were spent."
