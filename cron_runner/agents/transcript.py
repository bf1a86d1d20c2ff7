"""Reads what a stopped run did, to carry it on.

The transcript has the conversation, and the log has the calls. The log is flushed before each call
and the transcript is not, so where they differ the log is right.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from cron_runner.config.errors import ConfigError, Place
from cron_runner.models.conversation import Conversation
from cron_runner.models.turns import Reply, ToolCall, ToolOutput
from cron_runner.redaction import MASK
from cron_runner.spend.calls import FINGERPRINT_LENGTH, Outcome

NAME = "transcript.jsonl"
FORMAT_VERSION = 1

Entry = dict[str, Any]

_NOT_SENT = "The call did not run: the run stopped first."
_NO_ANSWER = "The call may or may not have run: the run stopped first. Do not repeat it."
_LOST = "The call ran in an earlier run, whose result is not on this host."


def read_entries(folder: Path) -> list[Entry]:
    """Read a transcript as far as it is whole. A kill or a power cut can tear or empty it."""
    path = folder / NAME
    entries, history = [], History()
    for line in path.read_bytes().splitlines() if path.exists() else ():
        try:
            entry = msgspec.json.decode(line)
            if entry["v"] > FORMAT_VERSION:
                message = "was written by a newer release; upgrade cron-runner"
                raise ConfigError.at(Place(path), message)
            history.read(entry)
        except (msgspec.DecodeError, ValueError, LookupError, TypeError):
            break
        entries.append(entry)
    return entries


class LoggedCall(Struct, frozen=True):
    """A tool call that, by the log, ran or may have run."""

    name: str
    """SERVER/TOOL."""
    fingerprint: str | None
    """None in the logs of release 0.1."""
    step: str | None
    is_unknown: bool = False


class _Turn(Struct):
    reply: Entry
    results: list[ToolOutput]
    fingerprints: dict[int, str | None] = {}


class History:
    def __init__(
        self,
        entries: Sequence[Entry] = (),
        logged: Sequence[LoggedCall] = (),
        chain: Sequence[str] = (),
        *,
        is_item: bool = False,
    ) -> None:
        self.is_item = is_item
        self.outside_calls: list[Entry] = []
        """Those that an outside agent sent, and that ran or may have."""
        self.chain = chain
        """The ids of the runs so far."""
        self.entries = entries
        self.start: Entry = {}
        """The latest run's job, API and flags."""
        self.system: str | None = None
        """None until a model has been prompted."""
        self._logged = logged
        self._api: str | None = None
        self._signature: str | None = None
        self._is_intact = True
        """False once masking or a request for notes has changed what the model saw."""
        self._history: list[str | _Turn] = []
        self._turns: list[_Turn] = []
        for entry in entries:
            self.read(entry)

    @property
    def has_begun(self) -> bool:
        return bool(self._history or any(self._sent()) or any(call.step for call in self._logged))

    def not_to_repeat(self, *, has_steps: bool) -> set[str]:
        """Return the fingerprints of the calls that may have run, and whose result no agent saw.

        Steps know a lost call by its id, and may list the same call again.
        """
        lost = () if has_steps else self.lost_calls
        return {*self._fingerprints("unknown"), *(call.fingerprint or "" for call in lost)}

    @property
    def lost_calls(self) -> list[LoggedCall]:
        """The calls that the log has, and the transcript does not."""
        written = Counter(self._fingerprints("ok", "unknown"))
        lost = []
        for call in self._logged:
            if call.fingerprint and written[call.fingerprint] > 0:
                written[call.fingerprint] -= 1
            elif call.fingerprint:
                lost.append(call)
        return lost

    @property
    def unidentified(self) -> list[str]:
        """The names of lost calls that have no fingerprint. They are the last that were made."""
        names = [call.name for call in self._logged if not call.fingerprint]
        identified = len(self._logged) - len(names) - len(self.lost_calls)
        return names[max(sum(1 for _ in self._sent()) - identified, 0) :]

    def step_outputs(self, steps: Sequence[ToolCall]) -> dict[str, ToolOutput]:
        """Return, by its id, what is known of each of these steps that ran, or may have."""
        outputs = {result.call_id: result for _, result in self._sent()}
        for call in self._logged:
            if call.step and (call.step not in outputs or outputs[call.step].outcome != "ok"):
                outputs[call.step] = ToolOutput(call.step, "ok", _LOST)
                if call.is_unknown:
                    outputs[call.step] = ToolOutput(call.step, "unknown", _NO_ANSWER)
        unidentified = self.unidentified
        for step in steps:
            if step.id not in outputs and step.name in unidentified:
                unidentified.remove(step.name)
                outputs[step.id] = ToolOutput(step.id, "unknown", _NO_ANSWER)
        return outputs

    @property
    def lost_names(self) -> list[str]:
        return [call.name for call in self.lost_calls]

    def can_replay(self, conversation: Conversation) -> bool:
        """Whether the last conversation can go on in this one, just as its model saw it."""
        is_alike = self._signature in (None, conversation.signature)
        return self._is_intact and is_alike and self._api == conversation.model.api

    def replay(self, conversation: Conversation) -> None:
        for part in self._history:
            if isinstance(part, str):
                conversation.add_prompt(part)
            else:
                conversation.add_reply(Reply(items=part.reply["items"]))
                conversation.add_outputs(part.results)

    def read(self, entry: Entry) -> None:
        match entry["kind"]:
            case "start":
                self.start = entry
            case "prompt":
                if "opens" in entry:
                    self._history, self._signature, self._is_intact = [], entry["opens"], True
                self.system, self._api = entry["system"], self.start.get("api")
                self._history.append(entry["text"])
                self._is_intact &= MASK not in entry["text"] + entry["system"]
            case "call" if entry.get("fingerprint") and entry["outcome"] in ("ok", "unknown"):
                self.outside_calls.append(entry)
            case "closed":
                self._is_intact = False
            case "reply":
                self._is_intact &= MASK.encode() not in msgspec.json.encode(entry["items"])
                unsent = [
                    ToolOutput(each["id"], "not_sent", _NOT_SENT) for each in entry["requests"]
                ]
                self._turns.append(_Turn(entry, unsent))
                self._history += self._turns[-1:] if entry["items"] else []  # steps have none
            case "sent":
                self._set_result(entry["position"], "unknown", _NO_ANSWER)
                self._turns[-1].fingerprints[entry["position"]] = entry["fingerprint"]
            case "result":
                self._set_result(entry["position"], entry["outcome"], entry["text"])

    def _sent(self) -> Iterable[tuple[Entry, ToolOutput]]:
        for turn in self._turns:
            for request, result in zip(turn.reply["requests"], turn.results, strict=True):
                if result.outcome in ("ok", "unknown"):
                    yield request, result

    def _fingerprints(self, *outcomes: str) -> Iterable[str]:
        yield from (
            each["fingerprint"] for each in self.outside_calls if each["outcome"] in outcomes
        )
        for turn in self._turns:
            for position, fingerprint in turn.fingerprints.items():
                if fingerprint and turn.results[position].outcome in outcomes:
                    yield fingerprint[:FINGERPRINT_LENGTH]

    def _set_result(self, position: int, outcome: Outcome, text: str) -> None:
        results = self._turns[-1].results
        results[position] = ToolOutput(results[position].call_id, outcome, text)
