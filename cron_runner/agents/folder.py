"""A run's own folder: its transcript, its answer, and the files that tools returned."""

import math
from contextlib import suppress
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import asdict

from cron_runner.agents.journal import Journal
from cron_runner.agents.transcript import FORMAT_VERSION, NAME, History
from cron_runner.config.plan import Plan
from cron_runner.config.schema.jobs import Overrides
from cron_runner.config.variables import Variables
from cron_runner.models.turns import Reply, ToolOutput
from cron_runner.redaction import Secrets
from cron_runner.result import StopRun
from cron_runner.spend.calls import Call


class RunFolder:
    def __init__(self, path: Path, secrets: Secrets, history: History, max_saved: int) -> None:
        """The transcript starts as a copy of that of the run that is continued."""
        self.path = path
        self.secrets = secrets
        self.history = history
        self.journal = Journal(path / NAME)
        self._file_numbers = count(1)
        self._max_saved = max_saved
        self._room = math.inf
        self._written = 0
        (path / "files").mkdir(parents=True)
        self._transcript = (path / NAME).open("ab", buffering=0)
        for entry in history.entries:
            self._append(entry)
        self._room = max_saved

    @property
    def file_folders(self) -> list[Path]:
        """This run's, and those of the runs that it continues, whose paths the model still has."""
        return [
            self.path.with_name(name) / "files" for name in (*self.history.chain, self.path.name)
        ]

    @cached_property
    def agent_folder(self) -> Path:
        """Where an agent that is another program keeps its settings, until it ends."""
        (self.path / "agent").mkdir()
        return self.path / "agent"

    def close(self) -> None:
        self._transcript.close()
        with suppress(OSError):  # unless it is empty
            (self.path / "files").rmdir()

    def note_start(self, plan: Plan, overrides: Overrides, variables: Variables) -> None:
        base_url = overrides.base_url and variables.as_references(overrides.base_url)
        self._append(
            {
                "kind": "start",
                "job_path": str(plan.job.path),
                "api": plan.model and plan.model.api,
                "is_outside": bool(plan.agent or plan.job.is_gate),
                "model_flag": overrides.model,
                "base_url_flag": self.secrets.scrub_json(base_url),
            }
        )

    def note(self, kind: str, **fields: Any) -> None:
        self._append({"kind": kind, **self.secrets.scrub_json(fields)})

    def note_reply(self, reply: Reply) -> None:
        requests = [asdict(call) for call in reply.calls]
        self.note("reply", text=reply.text, requests=requests, items=reply.items)

    def note_sent(self, position: int, call: Call) -> None:
        """Note a call before it leaves, so that a continued run knows that it may have run."""
        sent = {"position": position, "call_id": call.id, "fingerprint": call.fingerprint}
        self._append({"kind": "sent", **sent})

    def note_output(self, position: int, output: ToolOutput, **whole: Any) -> ToolOutput:
        """Note a call's result, which is masked already. `whole` says where a cut one is."""
        result = {"position": position, "outcome": output.outcome, "text": output.text}
        self._append({"kind": "result", **result, **whole})
        return output

    def save(self, content: bytes, suffix: str) -> Path:
        self._take_room(len(content))
        while True:
            path = self.path / "files" / f"{next(self._file_numbers):03}{suffix}"
            # Servers can write here, so a name may be taken, even by a link to a protected file.
            with suppress(FileExistsError), path.open("xb") as file:
                file.write(self.secrets.scrub_file(content))
                return path

    def save_answer(self, answer: str) -> Path:
        return self.save_text("answer.txt", f"{answer}\n" if answer else "")

    def save_text(self, name: str, text: str) -> Path:
        path = self.path / name
        path.write_text(self.secrets.scrub(text), encoding="utf-8")
        return path

    def _append(self, entry: dict[str, Any]) -> None:
        line = msgspec.json.encode({"v": FORMAT_VERSION, **entry}) + b"\n"
        self._take_room(len(line))
        if self._transcript.write(line) != len(line):
            raise OSError(f"the disk is full, so {self._transcript.name} cannot be written")
        self.journal.take(entry, self._written)
        self._written += len(line)

    def _take_room(self, size: int) -> None:
        if size > self._room:
            limit = f"{self._max_saved:,} bytes"
            raise StopRun(
                "failed", f"the run has more to save than `max_saved` ({limit}); raise it"
            )
        self._room -= size
