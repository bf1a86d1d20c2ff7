"""Sums up a batch from its events, in memory that does not grow with its items."""

from collections import Counter

from cron_runner.log.events import Fields

MAX_NAMED = 10


class BatchTotals:
    def __init__(self, started: Fields) -> None:
        self.total: int = started["items"]
        self.due: int = started["due"]
        self.is_once: bool = started["once"]
        self.states: Counter[str] = Counter()
        """How this run's items have ended."""
        self.current: Fields | None = None
        """The `item_started` of the item that has not ended yet."""
        self.needs_attention = False
        """Whether an item was set aside, or has a paid call of unknown outcome."""
        self._done_before: int = started["done"]
        self._troubles: list[str] = []
        self._unnamed = 0

    def add(self, event: Fields) -> None:
        match event["event"]:
            case "item_started":
                self.current = event
            case "item_finished":
                self.current = None
                self.states[event["state"]] += 1
                if event["state"] in ("failed", "set_aside"):
                    words = "Set aside" if event["state"] == "set_aside" else "Failed"
                    why = (event["error"] or event["status"]).partition("\n")[0][:200]
                    self._note(f"{words}: {event['item']}: {why}")
                    self.needs_attention |= event["state"] == "set_aside"
            case "call_unknown":
                self._note(event["message"])
                self.needs_attention = True

    def headline(self) -> str:
        done, failed = self.states["done"], self.states["failed"]
        earlier_aside = self.total - self._done_before - self.due
        counts = {
            "done before": self._done_before,
            "failed": failed,
            "set aside": earlier_aside + self.states["set_aside"],
            "waiting": self.due - done - failed - self.states["set_aside"],
        }
        rest = "".join(f", {count:,} {words}" for words, count in counts.items() if count)
        return f"Items: {done:,} done{rest}, of {self.total:,}"

    def summary(self, job: str) -> list[str]:
        lines = [self.headline(), *self._troubles]
        if self._unnamed:
            lines.append(f"And {self._unnamed:,} more")
        if self._troubles:
            lines.append(f"Each item: cron-runner items {job}")
        return lines

    def _note(self, line: str) -> None:
        if len(self._troubles) < MAX_NAMED:
            self._troubles.append(line)
        else:
            self._unnamed += 1
