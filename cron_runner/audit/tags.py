"""Looks up each run's tags, which only its `run_started` carries."""

from collections.abc import Sequence

from cron_runner.audit.listings import decode
from cron_runner.log.reader import Event

Values = tuple[str, ...]


class RunTags:
    """Holds the values of the named tags for each run, at one shared tuple a run."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self.seen: set[str] = set()
        """The names of all tags in the logs."""
        self._none: Values = ("",) * len(names)
        self._by_run: dict[str, Values] = {}
        self._shared: dict[Values, Values] = {}
        self._awaited: set[str] = set()

    @property
    def lacks_starts(self) -> bool:
        """Whether `label` was asked about a run whose start has not been read."""
        return bool(self._awaited)

    def learn(self, events: Sequence[Event]) -> None:
        for event in events:
            if event.event == "run_started":
                tags = decode(event.tags, dict[str, str]) or {}
                self.seen.update(tags)
                values = tuple(tags.get(name, "") for name in self.names)
                self._by_run[event.run_id] = self._shared.setdefault(values, values)
                self._awaited.discard(event.run_id)

    def label(self, event: Event) -> Values | str:
        """Return the values for an event's run, or the run's id while its start is unread."""
        if event.is_adjustment:
            return self._none
        if values := self._by_run.get(event.run_id):
            return values
        self._awaited.add(event.run_id)
        return event.run_id

    def values(self, label: Values | str) -> Values:
        """Return the values that a label stands for, as far as they are known by now."""
        return self._by_run.get(label, self._none) if isinstance(label, str) else label
