"""Sums up one run from its events: its calls, its spend and its warnings."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime, timedelta
from decimal import Decimal

from msgspec import Struct

from cron_runner.audit.batch import BatchTotals
from cron_runner.log.events import Fields
from cron_runner.spend.amounts import ZERO, against
from cron_runner.spend.ledger import Account
from cron_runner.spend.totals import Total, in_usd

_MEASURES = ("input_tokens", "cache_read_tokens", "output_tokens", "result_size", "duration_ms")


class Line(Struct):
    """One call on a receipt."""

    server: str
    tool: str
    cost: Decimal
    unit: str
    total: Decimal
    """The run's spend on the server after this call."""
    outcome: str
    """ok, error, unknown or refused. A call with no `call_finished` is unknown."""
    reason: str | None = None
    message: str = ""
    pricing: str | None = None
    is_approved: bool = False
    usd: Decimal | None = None
    """What `cost` is worth, where the rate is known."""
    item: str | None = None
    input_tokens: int | None = None
    cache_read_tokens: int | None = None
    output_tokens: int | None = None
    result_size: int | None = None
    duration_ms: int | None = None

    @property
    def name(self) -> str:
        return f"{self.server}/{self.tool}"

    @property
    def verdict(self) -> str:
        if self.reason:
            return f"{self.outcome}: {self.reason}"
        if self.is_approved:
            return f"{self.outcome}: approved"
        return self.outcome


class Receipt:
    def __init__(self, events: Iterable[Fields] = (), *, is_brief: bool = False) -> None:
        """One that `is_brief` keeps no line for a call that went well, nor any item."""
        self.start: Fields = {}
        self.end: Fields = {}
        self.calls: list[Line] = []
        self.call_count = 0
        self.refused: list[Fields] = []
        self.steps_left: Fields | None = None
        self.batch: BatchTotals | None = None
        self.items: list[Fields] = []
        """Each `item_finished`."""
        self.outputs: list[str] = []
        self.in_flight: dict[str, Line] = {}
        self.ledger: dict[str, Account] = {}
        self.total = Total()
        """Like the ledger, it includes what a continued run has carried."""
        self.unlisted: Counter[tuple[str, str]] = Counter()
        """By server and tool, the calls that had no price and may have cost something."""
        self.warnings: list[Fields] = []
        self._charged: dict[str, Line] = {}
        self._approved: set[str] = set()
        self._last: Fields = {}
        self._is_brief = is_brief
        for event in events:
            self.add(event)

    @property
    def run_id(self) -> str:
        return str(self._last["run_id"])

    @property
    def job(self) -> str:
        return str(self._last["job"])

    @property
    def is_run(self) -> bool:
        """Whether the events are a run's. Commands such as `adjust` log under an id too."""
        return bool(self.start or self.end or self.call_count)

    @property
    def status(self) -> str | None:
        return self.end.get("status")

    @property
    def shown_status(self) -> str:
        """The status, or `unfinished`: the log cannot tell a live run from a killed one."""
        return self.status or "unfinished"

    @property
    def refusals(self) -> list[str]:
        """The message of each refusal."""
        return [each.get("message", "") for each in self.refused]

    @property
    def has_unknown_calls(self) -> bool:
        return bool(self.in_flight) or any(line.outcome == "unknown" for line in self.calls)

    @property
    def is_idle_gate(self) -> bool:
        """Whether a client connected to the gate, and has made no paid call."""
        return self.start.get("trigger") == "gate" and not self.has_paid

    @property
    def has_paid(self) -> bool:
        return any(account.spent for account in self.ledger.values())

    @property
    def limits_passed(self) -> list[str]:
        """The message of each `limit_passed`."""
        return [each["message"] for each in self.warnings if each["event"] == "limit_passed"]

    @property
    def duration_ms(self) -> int:
        if self.end or not self.start:
            return int(self.end.get("duration_ms", 0))
        first, last = (
            datetime.fromisoformat(each["timestamp"]) for each in (self.start, self._last)
        )
        return (last - first) // timedelta(milliseconds=1)

    def summary(self) -> list[str]:
        """Return the lines of a notice: the first refusals, the spend, and the unpriced calls."""
        lines = self.batch.summary(self.job) if self.batch else []
        lines += [*dict.fromkeys(self.refusals)][:5]
        for server, each in self.ledger.items():
            lines.append(f"Spent on {server}: {against(each.spent, each.limit, each.unit)}")
        if self.total.usd or self.total.is_unmetered:
            lines.append(f"Total: {self.total.describe()}")
        for (server, tool), count in self.unlisted.items():
            lines.append(f"Calls to {server}/{tool}, which has no price: {count}")
        return lines

    def add(self, event: Fields) -> None:
        self._last = event
        if self.batch:
            self.batch.add(event)
        match event["event"]:
            case "run_started":
                self.start = event
                self.total.is_unmetered = bool(event.get("unmetered"))
                for server, terms in event["limits"].items():
                    carried = Decimal(event.get("carried", {}).get(server, 0))
                    self.ledger[server] = _account(terms, carried)
                    usd = event.get("carried_usd", {}).get(server)
                    self.total.add(server, carried, terms["unit"], usd)
            case "call_approved":
                self._approved.add(event["call_id"])
            case "call_charged":
                self._charge(event)
            case "call_settled" if line := self._charged.get(event["call_id"]):
                self._settle(line, event)
            case "call_finished" if line := self.in_flight.pop(event["call_id"], None):
                self._end_call(line, event)
            case "call_refused":
                self._add_line(event, "refused")
                self.refused.append(event)
            case "steps_left":
                self.steps_left = event
            case "batch_started":
                self.batch = BatchTotals(event)
            case "item_finished":
                self.items += [] if self._is_brief else [event]
            case "output_written" if not self._is_brief or "item" not in event:
                self.outputs.append(event["path"])
            case "run_finished":
                self._finish(event)
            case _ if event["level"] != "info":
                self.warnings.append(event)

    def _charge(self, event: Fields) -> None:
        self.ledger.setdefault(event["server"], _account(event))
        self._count(event["server"], event)
        line = self._add_line(event, "unknown")
        self.in_flight[event["call_id"]] = self._charged[event["call_id"]] = line
        if event.get("unlisted"):
            self.unlisted[line.server, line.tool] += 1

    def _end_call(self, line: Line, event: Fields) -> None:
        line.outcome = event["outcome"]
        if not self._is_brief:
            for key in _MEASURES:
                setattr(line, key, event.get(key))
            return
        del self._charged[event["call_id"]]
        if line.outcome == "unknown":
            self.calls.append(line)

    def _settle(self, line: Line, event: Fields) -> None:
        self._count(line.server, event)
        line.cost += event["cost"]
        line.total += event["cost"]
        if line.usd is not None:
            line.usd += _usd(event) or ZERO

    def _count(self, server: str, event: Fields) -> None:
        self.ledger[server].spent += event["cost"]
        self.total.add(server, Decimal(event["cost"]), event["unit"], _usd(event))

    def _finish(self, event: Fields) -> None:
        self.end = event
        for server, figures in event["spend"].items():
            self.ledger[server] = _account(figures, Decimal(figures["spent"]))
        self.total = Total(Decimal(event.get("usd", 0)), is_unmetered=self.total.is_unmetered)
        # An event with no `usd` has converted nothing.
        for server in event.get("unconverted", event["spend"]):
            account = self.ledger[server]
            self.total.add(server, account.spent, account.unit)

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
            _usd(event),
            event.get("item"),
        )
        self.call_count += 1
        if outcome == "refused" or not self._is_brief:
            self.calls.append(line)
        return line


def _usd(event: Fields) -> Decimal | None:
    usd = event.get("usd")
    return in_usd(Decimal(event["cost"]), event["unit"], None if usd is None else Decimal(usd))


def _account(figures: Fields, spent: Decimal = ZERO) -> Account:
    limit = figures["spend_limit"]
    return Account(figures["unit"], None if limit is None else Decimal(limit), spent)
