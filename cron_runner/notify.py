"""Notices through Apprise, and pings. They go out on threads, and never change a run's status."""

import hashlib
import re
import shutil
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from msgspec import Struct

from cron_runner.config.schema.jobs import Job, Notify
from cron_runner.redaction import Secrets
from cron_runner.result import RunResult

if TYPE_CHECKING:
    from cron_runner.log.writer import Log

WAIT_SECONDS = 8
QUIET_SECONDS = 6 * 3600
MAX_ANSWER = 3000

_MAY_REPEAT = ("refused", "failed", "timed_out", "interrupted", "skipped", "slot_missed")
_HELD_BACK = f"\n\nRepeats are held back for {QUIET_SECONDS // 3600} hours, or until a good run."
_PING_SUFFIXES = {"start": "/start", "success": "", "failure": "/fail"}


class _Delivery(Struct):
    channel: str
    log: "Log"
    thread: threading.Thread | None = None
    error: str | None = f"no answer came within {WAIT_SECONDS} s"


class Notifier:
    """Sends a process's notices. Leaving the block waits, briefly, for those still on their way."""

    def __init__(self, folder: Path, shared: Notify | None, secrets: Secrets) -> None:
        """`shared` is config.yaml's `notify`. The folder keeps track of repeats."""
        self._folder = folder
        self._shared = shared
        self._secrets = secrets
        self._deliveries: list[_Delivery] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        deadline = time.monotonic() + WAIT_SECONDS
        for delivery in self._deliveries:
            assert delivery.thread
            delivery.thread.join(max(deadline - time.monotonic(), 0))
            if delivery.error:
                with suppress(Exception):  # the log too may be what is broken
                    delivery.log.warning(
                        "notice_failed", channel=delivery.channel, error=delivery.error
                    )

    def report(self, job: Job, log: "Log", result: RunResult, details: Sequence[str]) -> None:
        """Send the ping and the notice for a run's result."""
        if result.status != "skipped" or any(each.channel == "ping" for each in self._deliveries):
            self.ping(job, log, "success" if result.status in ("ok", "skipped") else "failure")
        notify = job.entry.notify or self._shared
        if result.status == "ok":  # so that the next failure is reported again
            Repeats(self._folder / job.name).forget()
        if notify and result.status in notify.when and not result.is_silent:
            parts = [result.error, "\n".join(details), result.answer[:MAX_ANSWER]]
            self._notify(notify, job, log, result.status, "\n\n".join(filter(None, parts)))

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

        def send() -> str | None:
            import httpx2

            for thread in filter(None, earlier):  # a start must not arrive after its end
                thread.join()
            response = httpx2.get(url, timeout=WAIT_SECONDS / 2.5, follow_redirects=True)
            return None if response.is_success else f"HTTP {response.status_code}"

        self._start(_Delivery("ping", log), send)

    def _notify(self, notify: Notify, job: Job, log: "Log", topic: str, text: str) -> None:
        repeats = Repeats(self._folder / job.name) if topic in _MAY_REPEAT else None
        if repeats and repeats.is_recent(topic, text):
            return
        title = f"cron-runner: {job.name}: {topic.replace('_', ' ')}"
        body = self._secrets.scrub(text) + (_HELD_BACK if repeats else "")

        def send(url: str) -> str | None:
            import apprise

            sender = apprise.Apprise()
            if not sender.add(url):
                return "Apprise does not know this URL's form"
            kind = apprise.NotifyType.SUCCESS if topic == "ok" else apprise.NotifyType.WARNING
            if not sender.notify(body, title, kind, body_format=apprise.NotifyFormat.TEXT):
                return "the service did not take the notice"
            if repeats:
                repeats.note(topic, text)
            return None

        for url in notify.urls:
            self._start(_Delivery(url.partition(":")[0][:20], log), partial(send, url))

    def _start(self, delivery: _Delivery, send: Callable[[], str | None]) -> None:
        def deliver() -> None:
            try:
                delivery.error = send()
            except Exception as error:
                delivery.error = type(error).__name__  # its text may hold the URL

        delivery.thread = threading.Thread(target=deliver, daemon=True)
        delivery.thread.start()
        self._deliveries.append(delivery)


class Repeats:
    """The failures that a job has lately reported. In files, as the store may be what failed."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def is_recent(self, topic: str, text: str) -> bool:
        try:
            sent_at = float(self._stamp(topic, text).read_text())
        except (OSError, ValueError):
            return False
        return abs(time.time() - sent_at) < QUIET_SECONDS

    def note(self, topic: str, text: str) -> None:
        self._folder.mkdir(exist_ok=True)
        self._stamp(topic, text).write_text(str(time.time()))

    def forget(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _stamp(self, topic: str, text: str) -> Path:
        """Return a failure's file. Two are the same if they differ only in numbers and ids."""
        gist = re.sub(r"[\w.:+-]*\d[\w.:+-]*", "", text.partition("\n")[0][:200])
        return self._folder / f"{topic}-{hashlib.sha256(gist.encode()).hexdigest()[:12]}"
