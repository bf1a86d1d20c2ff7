"""Decides who hears of what. Notices and pings go out on threads."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from msgspec import Struct

from cron_runner.config.schema.jobs import Job, Notify
from cron_runner.notify.outbox import Kept, Notice, Outbox, digest_of
from cron_runner.notify.repeats import QUIET_SECONDS, Repeats
from cron_runner.notify.sending import RETRY_PAUSES, Undelivered, send_notice, send_ping
from cron_runner.redaction import Secrets
from cron_runner.result import RunResult

if TYPE_CHECKING:
    from cron_runner.log.writer import Log

WAIT_SECONDS = 8
"""Since the run's end, or since the last part of a notice arrived."""
MAX_WAIT_SECONDS = 60
MAX_ANSWER = 500_000

_MAY_REPEAT = ("refused", "failed", "timed_out", "interrupted", "skipped", "slot_missed")
_HELD_BACK = f"\n\nRepeats are held back for {QUIET_SECONDS // 3600} hours, or until a good run."
_PING_SUFFIXES = {"start": "/start", "success": "", "failure": "/fail"}


class Report(Struct, frozen=True):
    """A run's end, for its notice."""

    result: RunResult
    details: Sequence[str]
    is_new: bool = False
    """It has finished items, so it repeats no earlier notice."""
    is_urgent: bool = False
    """It is sent whatever `notify.when` says."""


class _Delivery(Struct):
    channel: str
    log: "Log | None"
    thread: threading.Thread | None = None
    error: str | None = f"no answer came within {WAIT_SECONDS} s"


class Notifier:
    """Sends a process's notices. Leaving the block waits, briefly, for those still on their way."""

    def __init__(self, folder: Path, shared: Notify | None, secrets: Secrets) -> None:
        """`shared` is config.yaml's `notify`. The folder has the outbox, and tracks repeats."""
        self._folder = folder
        self._outbox = Outbox(folder)
        self._shared = shared
        self._secrets = secrets
        self._deliveries: list[_Delivery] = []
        self._progressed_at = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._note_progress()
        give_up_at = time.monotonic() + MAX_WAIT_SECONDS
        for delivery in self._deliveries:
            assert delivery.thread
            while delivery.thread.is_alive() and (left := self._patience(give_up_at)) > 0:
                delivery.thread.join(left)
            if delivery.error and delivery.log:
                with suppress(Exception):  # the log too may be what is broken
                    delivery.log.warning(
                        "notice_failed", channel=delivery.channel, error=delivery.error
                    )

    def report(self, job: Job, log: "Log", report: Report) -> None:
        """Send the ping and the notice for a run's result."""
        result = report.result
        if result.status != "skipped" or any(each.channel == "ping" for each in self._deliveries):
            self.ping(job, log, "success" if result.status in ("ok", "skipped") else "failure")
        notify = job.entry.notify or self._shared
        if result.status == "ok":  # so that the next failure is reported again
            Repeats(self._folder / job.name).forget()
        if notify and (report.is_urgent or (result.status in notify.when and not result.is_silent)):
            details = "\n\n".join(filter(None, [result.error, "\n".join(report.details)]))
            may_repeat = not (report.is_new or report.is_urgent)
            self._notify(notify, job, log, result.status, details, result.answer, may_repeat)

    def alert(
        self, job: Job, log: "Log", topic: str, text: str, *, is_shared: bool = False
    ) -> None:
        """Send a warning. One that `is_shared` by all jobs goes to config.yaml's URLs."""
        own, shared = job.entry.notify, self._shared
        if notify := (shared or own) if is_shared else (own or shared):
            self._notify(notify, job, log, topic, text)

    def ping(self, job: Job, log: "Log", moment: Literal["start", "success", "failure"]) -> None:
        if not job.entry.ping_url:
            return
        base, mark, query = job.entry.ping_url.partition("?")
        url = f"{base.rstrip('/')}{_PING_SUFFIXES[moment]}{mark}{query}"
        earlier = [each.thread for each in self._deliveries if each.channel == "ping"]

        def send() -> None:
            for thread in filter(None, earlier):  # a start must not arrive after its end
                thread.join()
            send_ping(url)

        self._start(_Delivery("ping", log), send)

    def send_waiting(self, job: Job) -> None:
        """Try once more each notice that earlier runs kept, as far as this job has its URL."""
        own, shared = (each.urls if each else () for each in (job.entry.notify, self._shared))

        def send() -> None:
            for kept in self._outbox.take_waiting():
                if url := kept.notice.url_among(job.name, own, shared):
                    with suppress(Exception):  # its own run has logged the failure
                        self._deliver(kept, url, pauses=())

        if (own or shared) and self._outbox.paths():
            self._start(_Delivery("outbox", None), send)

    def _notify(
        self,
        notify: Notify,
        job: Job,
        log: "Log",
        topic: str,
        details: str,
        answer: str = "",
        may_repeat: bool = True,
    ) -> None:
        if may_repeat and topic in _MAY_REPEAT:
            repeats = Repeats(self._folder / job.name)
            if repeats.is_recent(topic, details):
                return
            with suppress(OSError):
                repeats.note(topic, details)
            details += _HELD_BACK
        texts = self._secrets.scrub(answer)[:MAX_ANSWER], self._secrets.scrub(details)
        answer, details = (text.encode(errors="replace").decode() for text in texts)
        for position, url in enumerate(notify.urls):
            notice = Notice(job.name, topic, answer, details, digest_of(url), position)
            send = partial(self._deliver, self._outbox.add(notice), url, RETRY_PAUSES)
            self._start(_Delivery(url.partition(":")[0][:20], log), send)

    def _deliver(self, kept: Kept, url: str, pauses: Sequence[float]) -> None:
        is_done = False
        try:
            send_notice(kept, url, pauses, self._note_progress)
            is_done = True
        finally:
            kept.release(is_done=is_done)

    def _patience(self, give_up_at: float) -> float:
        return min(self._progressed_at + WAIT_SECONDS, give_up_at) - time.monotonic()

    def _note_progress(self) -> None:
        self._progressed_at = time.monotonic()

    def _start(self, delivery: _Delivery, send: Callable[[], None]) -> None:
        def deliver() -> None:
            try:
                send()
                delivery.error = None
            except Undelivered as error:
                delivery.error = str(error)
            except Exception as error:
                delivery.error = type(error).__name__  # its text may hold the URL

        delivery.thread = threading.Thread(target=deliver, daemon=True)
        delivery.thread.start()
        self._deliveries.append(delivery)
