"""One run, as its events tell it."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from cron_runner.spend.amounts import ZERO
from cron_runner.spend.ledger import Account

Fields = Mapping[str, Any]


@dataclass
class Line:
    server: str
    tool: str
    cost: Decimal
    unit: str
    total: Decimal
    """The run's spend on the server after this call."""
    outcome: str
    """ok, error, unknown or refused. A call with no word of its end is unknown."""
    reason: str | None = None
    message: str = ""
    pricing: str | None = None
    is_approved: bool = False

    @property
    def is_refused(self) -> bool:
        return self.outcome == "refused"

    @property
    def verdict(self) -> str:
        note = self.reason or "approved" * self.is_approved
        return f"{self.outcome}: {note}" if note else self.outcome


class Receipt:
    def __init__(self, events: Iterable[Fields] = ()) -> None:
        self.start: Fields = {}
        self.end: Fields = {}
        self.calls: list[Line] = []
        self.in_flight: dict[str, Line] = {}
        self.ledger: dict[str, Account] = {}
        self.warnings: list[Fields] = []
        self._approved: set[str] = set()
        self._last: Fields = {}
        for event in events:
            with suppress(LookupError, TypeError, AttributeError, ArithmeticError):  # a damaged one
                self.add(event)

    @property
    def run_id(self) -> str:
        return str(self._last["run_id"])

    @property
    def job(self) -> str:
        return str(self._last["job"])

    @property
    def status(self) -> str | None:
        return self.end.get("status")

    @property
    def duration_ms(self) -> int:
        if self.end or not self.start:
            return int(self.end.get("duration_ms", 0))
        first, last = (
            datetime.fromisoformat(each["timestamp"]) for each in (self.start, self._last)
        )
        return (last - first) // timedelta(milliseconds=1)

    def add(self, event: Fields) -> None:
        self._last = event
        match event["event"]:
            case "run_started":
                self.start = event
                for server, terms in event["limits"].items():
                    carried = Decimal(event.get("carried", {}).get(server, 0))
                    self.ledger[server] = _account(terms, carried)
            case "call_approved":
                self._approved.add(event["call_id"])
            case "call_charged":
                account = self.ledger.setdefault(event["server"], _account(event))
                account.spent += event["cost"]
                self.in_flight[event["call_id"]] = self._add_line(event, "unknown")
            case "call_settled" if line := self.in_flight.get(event["call_id"]):
                self.ledger[line.server].spent += event["cost"]
                line.cost += event["cost"]
                line.total += event["cost"]
            case "call_finished" if line := self.in_flight.pop(event["call_id"], None):
                line.outcome = event["outcome"]
            case "call_refused":
                self._add_line(event, "refused")
            case "run_finished":
                self.end = event
                for server, figures in event["spend"].items():
                    self.ledger[server] = _account(figures, Decimal(figures["spent"]))
            case _ if event["level"] != "info":
                self.warnings.append(event)

    def _add_line(self, event: Fields, outcome: str) -> Line:
        account = self.ledger.get(event["server"])
        line = Line(
            event["server"],
            event["tool"],
            Decimal(event["cost"]),
            event["unit"],
            account.spent if account else ZERO,
            outcome,
            event.get("reason"),
            event.get("message", ""),
            event.get("pricing"),
            event["call_id"] in self._approved,
        )
        self.calls.append(line)
        return line


def _account(figures: Fields, spent: Decimal = ZERO) -> Account:
    limit = figures["spend_limit"]
    return Account(figures["unit"], None if limit is None else Decimal(limit), spent)
