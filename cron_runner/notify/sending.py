"""Sends one notice or one ping, in as many parts and tries as it takes."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from cron_runner.notify.outbox import Kept, Notice

RETRY_PAUSES = (0.5, 1.5)
MAX_PARTS = 10
"""Some services bill each message."""
PING_SECONDS = 3

_CUT = "\n[The answer is cut here. `cron-runner show` has all of it.]"
_SMALLEST_PART = 80


class Undelivered(Exception):
    """Its text is safe to log, which a library's own error, with the URL in it, is not."""


class UnknownService(Undelivered):
    """No later try can succeed, until the URL is corrected."""


def send_notice(kept: Kept, url: str, pauses: Sequence[float], on_part: Callable[[], None]) -> None:
    """Send the parts of a notice that have not arrived yet. Raises `Undelivered`."""
    import apprise  # slow to import

    notice, sender = kept.notice, apprise.Apprise()
    if not sender.add(url):
        raise UnknownService("Apprise does not know this URL's form")
    title = f"cron-runner: {notice.job}: {notice.topic.replace('_', ' ')}"
    kind = apprise.NotifyType.SUCCESS if notice.topic == "ok" else apprise.NotifyType.WARNING
    # Some services count the title in, and some count bytes.
    size = max(sender[0].body_maxlen - len(f"{title} (10/10)\r\n".encode()), _SMALLEST_PART)
    parts = parts_of(notice, size)

    def send(number: int) -> None:
        heading = f"{title} ({number + 1}/{len(parts)})" if len(parts) > 1 else title
        if not sender.notify(parts[number], heading, kind, body_format=apprise.NotifyFormat.TEXT):
            raise Undelivered("the service did not take the notice")

    for number in range(notice.parts_sent, len(parts)):
        _with_retries(partial(send, number), pauses)
        kept.note_part_sent()
        on_part()


def send_ping(url: str) -> None:
    """Raises `Undelivered`."""
    import httpx2

    def send() -> None:
        response = httpx2.get(url, timeout=PING_SECONDS, follow_redirects=True)
        if not response.is_success:
            raise Undelivered(f"HTTP {response.status_code}")
        if response.text == "OK (not found)":  # as healthchecks.io answers a wrong id
            raise UnknownService("the service has no such check")

    _with_retries(send, RETRY_PAUSES)


def parts_of(notice: Notice, size: int) -> list[str]:
    """Split a notice into parts of `size` bytes. An answer that needs too many is cut."""
    answer = notice.answer[: MAX_PARTS * size]
    parts = list(_split(f"{answer}\n\n{notice.details}".strip(), size))
    if len(parts) <= MAX_PARTS or not answer:
        return parts
    details = list(_split(f"{_CUT}\n\n{notice.details}".strip(), size))
    return [*parts[: max(MAX_PARTS - len(details), 1)], *details]


def _split(text: str, size: int) -> Iterator[str]:
    """Cut at a line's end, or else between words, where one is in the second half of a part."""
    while text:
        part = text[:size].encode()[:size].decode(errors="ignore")
        if len(part) < len(text):
            ends = (part.rfind(mark, len(part) // 2) + 1 for mark in "\n ")
            part = part[: next(filter(None, ends), len(part))]
        text = text[len(part) :]
        if part.strip():
            yield part


def _with_retries(send: Callable[[], None], pauses: Sequence[float]) -> None:
    for pause in [*pauses, None]:
        try:
            return send()
        except Exception as error:
            if pause is None or isinstance(error, UnknownService):
                raise
            time.sleep(pause)
