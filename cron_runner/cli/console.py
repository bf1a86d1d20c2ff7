"""A run on a terminal: each call as it ends, live bars against the limits, and a receipt."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import IO, cast

import anyio
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from cron_runner.audit.receipt import Receipt
from cron_runner.cli import receipts
from cron_runner.cli.output import STYLES
from cron_runner.cli.streams import stderr
from cron_runner.log.events import Fields
from cron_runner.redaction import printable
from cron_runner.spend.calls import ANSWER_SECONDS, Approval

_ANSWERS: dict[str, Approval] = {"o": "once", "once": "once", "y": "once", "yes": "once"}
_ANSWERS |= {"r": "run", "run": "run", "for this run": "run"}


class Progress:
    """A listener that shows a run's events as they happen."""

    def __init__(self) -> None:
        self.receipt = Receipt(is_brief=True)
        self._console = Console(file=cast(IO[str], stderr), soft_wrap=True)
        self._spinner = Spinner("dots")
        self._in_flight = ""
        self._live = Live(console=self._console, transient=True, refresh_per_second=8)

    def show_reply(self, activity: str, characters: int) -> None:
        """Show beside the spinner how far the model's reply has come."""
        amount = f", {characters:,} characters" if characters else ""
        self._spinner.update(text=Text(f"{self._in_flight}: {activity}{amount}"))

    def pause(self) -> None:
        self._live.stop()

    def print_receipt(self, folder: Path, home: Path) -> None:
        receipt = self.receipt
        lines = receipts.spend_lines(receipt) + receipts.total_lines(receipt)
        # These were shown as they came, but the answer may have pushed them off the screen.
        warnings = [each for each in receipt.warnings if each["event"] in receipts.SPEND_WARNINGS]
        lines += map(receipts.warning_line, warnings)
        shown = [call.message for call in receipt.calls] + [each["message"] for each in warnings]
        if (error := receipt.end["error"]) and error not in shown:
            lines += error.splitlines()
        lines += [f"Output: {receipts.short_path(Path(path))}" for path in receipt.outputs]
        if receipt.call_count:
            lines.append(f"Files: {receipts.short_path(folder)}")
        if command := receipts.continue_command(receipt, home):
            lines.append(f"To go on: {command}")
        self._print(f"\n{receipts.headline(receipt)}", f"bold {STYLES[receipt.end['status']]}")
        for line in lines:
            self._print(f"  {line}")

    def __call__(self, event: Fields, line: bytes) -> None:
        kind = event["event"]
        if kind == "run_started":
            self.receipt = Receipt(is_brief=True)
        elif event["run_id"] != self.receipt.start.get("run_id"):  # a killed run, being finished
            message = event.get("error") or event.get("message")
            return self._print(f"{event['job']}, run {event['run_id']}: {message}", "yellow")
        receipt, warnings = self.receipt, len(self.receipt.warnings)
        call = receipt.in_flight.get(event.get("call_id", ""))
        receipt.add(event)
        if kind in ("call_finished", "call_refused"):
            call = call or receipt.calls[-1]
            if call.outcome != "ok" or not receipt.batch:  # which has a line for each item
                self._print(receipts.call_line(call), "" if call.outcome == "ok" else "yellow")
        elif kind == "item_finished":
            self._print(receipts.item_line(event), "" if event["state"] == "done" else "yellow")
        for warning in receipt.warnings[warnings:]:
            self._print(receipts.warning_line(warning), "yellow")
        if receipt.status:
            self.pause()
        elif self._console.is_terminal:
            self._live.update(self._bars())
            self._live.start()

    def _bars(self) -> RenderableType:
        calls = [line.name for line in self.receipt.in_flight.values()]
        more = f" and {len(calls) - 1} more" if len(calls) > 1 else ""
        self._in_flight = printable(calls[0] + more if calls else "working")
        self._spinner.update(text=Text(self._in_flight))
        lines = receipts.spend_lines(self.receipt)
        if self.receipt.batch:
            lines.insert(0, receipts.items_bar(self.receipt.batch))
        return Group(self._spinner, *(Text(printable(line)) for line in lines))

    def _print(self, text: str, style: str = "") -> None:
        self._console.print(Text(printable(text), style))


class TerminalApprover:
    def __init__(self, progress: Progress | None) -> None:
        self._progress = progress

    async def ask(self, question: str) -> Approval:
        if self._progress:
            self._progress.pause()
        prompt = f"\n{printable(question)}\n[o]nce, for this [r]un, or [N]o? "
        with suppress(OSError), anyio.move_on_after(ANSWER_SECONDS):
            os.write(sys.stdin.fileno(), prompt.encode())  # to the terminal, wherever stderr goes
            await anyio.wait_readable(sys.stdin.fileno())
            typed = os.read(sys.stdin.fileno(), 1024).decode(errors="replace")
            return _ANSWERS.get(typed.strip().lower(), "no")
        return "no"
