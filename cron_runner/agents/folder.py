"""The folder of one conversation, a run's or an item's: its transcript and its answer."""

from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import asdict

from cron_runner.agents.files import RunFiles
from cron_runner.agents.journal import Journal
from cron_runner.agents.transcript import FORMAT_VERSION, NAME, Entry, History
from cron_runner.config.plan import Plan
from cron_runner.config.schema.jobs import Overrides
from cron_runner.config.variables import Variables
from cron_runner.models.turns import Reply, ToolOutput
from cron_runner.spend.calls import Call


class RunFolder:
    def __init__(self, path: Path, files: RunFiles, history: History) -> None:
        """The transcript starts as a copy of the one that is carried on."""
        self.path = path
        self.answer_path = path / "answer.txt"
        self.files = files
        self.secrets = files.secrets
        self.history = history
        self.journal = Journal(path / NAME)
        self._start: Entry = {}
        self._written = 0
        self._transcript = (path / NAME).open("ab", buffering=0)
        for entry in history.entries:
            self._append(entry, is_a_copy=True)
        self.journal.mark_earlier()

    @property
    def file_folders(self) -> list[Path]:
        """This run's, and those of the runs that it continues, whose paths the model still has."""
        return [
            self.path.with_name(name) / "files" for name in (*self.history.chain, self.path.name)
        ]

    def for_item(self, path: Path, history: History) -> "RunFolder":
        """Open the folder of an item's conversation. Its files are the run's."""
        path.mkdir(parents=True)
        folder = RunFolder(path, self.files, history)
        folder._append(self._start)
        return folder

    def close(self) -> None:
        self._transcript.close()

    def note_start(self, plan: Plan, overrides: Overrides, variables: Variables) -> None:
        base_url = overrides.base_url and variables.as_references(overrides.base_url)
        self._start = {
            "kind": "start",
            "job_path": str(plan.job.path),
            "api": plan.model and plan.model.api,
            "is_outside": bool(plan.agent or plan.job.is_gate),
            "model_flag": overrides.model,
            "base_url_flag": self.secrets.scrub_json(base_url),
        }
        inputs = {name: self.secrets.scrub(text) for name, text in overrides.inputs.items()}
        self._append(self._start | ({"inputs": inputs} if inputs else {}))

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

    def save_answer(self, answer: str) -> Path:
        return self.save_text("answer.txt", f"{answer}\n" if answer else "")

    def add_to_answer(self, text: str) -> None:
        """Add an item's answer to the batch's, at once, so that a kill loses none."""
        content = text.encode(errors="replace")
        self.files.take_room(len(content))
        with self.answer_path.open("ab") as file:
            file.write(content)

    def save_text(self, name: str, text: str) -> Path:
        path = self.path / name
        path.write_text(self.secrets.scrub(text), encoding="utf-8")
        return path

    def _append(self, entry: Entry, *, is_a_copy: bool = False) -> None:
        line = msgspec.json.encode({"v": FORMAT_VERSION, **entry}) + b"\n"
        if not is_a_copy:
            self.files.take_room(len(line))
        if self._transcript.write(line) != len(line):
            raise OSError(f"the disk is full, so {self._transcript.name} cannot be written")
        self.journal.take(entry, self._written)
        self._written += len(line)
