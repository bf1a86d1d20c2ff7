"""Reads a stopped run's transcript, to carry its conversation on."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from cron_runner.config.problems import ConfigError, Place
from cron_runner.models.turns import Reply, Result

if TYPE_CHECKING:
    from cron_runner.models.conversation import Conversation

NAME = "transcript.jsonl"
FORMAT_VERSION = 1

Entry = dict[str, Any]

_NOT_SENT = "The call did not run: the run stopped first."
_NO_ANSWER = "The call may or may not have run: the run stopped first. Do not repeat it."


def read_entries(folder: Path) -> list[Entry]:
    path = folder / NAME
    if not path.exists():
        message = "is missing, so the run cannot be continued: it expired, or is on another host"
        raise ConfigError.at(Place(path), message)
    entries = []
    for line in path.read_bytes().splitlines():
        with suppress(msgspec.DecodeError):  # a kill can tear the last line
            entries.append(msgspec.json.decode(line))
    if any(entry["v"] != FORMAT_VERSION for entry in entries):
        raise ConfigError.at(Place(path), "was written by a newer release; upgrade cron-runner")
    return entries


@dataclass
class _Turn:
    reply: Entry
    results: list[Result]
    fingerprints: dict[int, str | None] = field(default_factory=dict)


class Past:
    def __init__(self, entries: Sequence[Entry]) -> None:
        self.start: Entry = {}
        """The latest run's job, API and flags."""
        self.system: str | None = None
        """None until a model has been prompted."""
        self._history: list[str | _Turn] = []
        self._turns: list[_Turn] = []
        for entry in entries:
            self._read(entry)

    @property
    def has_begun(self) -> bool:
        return bool(self._history or self._turns)

    @property
    def unknown(self) -> set[str]:
        """The fingerprints of the paid calls whose outcome nobody knows."""
        return {
            fingerprint
            for turn in self._turns
            for position, fingerprint in turn.fingerprints.items()
            if fingerprint and turn.results[position].outcome == "unknown"
        }

    @property
    def sent(self) -> dict[str, str]:
        """The requests that ran or may have run, by id, each in words."""
        return {
            result.request_id: f"{request['name']} {request['arguments']}: {result.text}"
            for turn in self._turns
            for request, result in zip(turn.reply["requests"], turn.results, strict=True)
            if result.outcome in ("ok", "unknown")
        }

    def replay(self, conversation: "Conversation") -> None:
        for part in self._history:
            if isinstance(part, str):
                conversation.add_prompt(part)
            else:
                conversation.add_reply(Reply(items=part.reply["items"]))
                conversation.add_results(part.results)

    def _read(self, entry: Entry) -> None:
        match entry["kind"]:
            case "start":
                self.start = entry
            case "prompt":
                self.system = entry["system"]
                self._history.append(entry["text"])
            case "reply":
                unsent = [Result(each["id"], "not_sent", _NOT_SENT) for each in entry["requests"]]
                self._turns.append(_Turn(entry, unsent))
                self._history += self._turns[-1:] if entry["items"] else []  # steps have none
            case "sent":
                self._turns[-1].fingerprints[entry["position"]] = entry["fingerprint"]
                self._set_result(entry["position"], "unknown", _NO_ANSWER)
            case "result":
                self._set_result(entry["position"], entry["outcome"], entry["text"])

    def _set_result(self, position: int, outcome: Any, text: str) -> None:
        results = self._turns[-1].results
        results[position] = Result(results[position].request_id, outcome, text)
