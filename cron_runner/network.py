"""What the HTTP clients of servers and of models share."""

import ssl
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cache

import httpx2

from cron_runner.spend.json_values import amount_at

NO_CONNECTION = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)
"""The errors which prove that a request was never sent."""

NEVER_PROXIED = {"all://localhost": None, "all://127.0.0.1": None, "all://[::1]": None}
"""A client's `mounts`. A proxy cannot reach our loopback, and would see the key."""


def retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the seconds that `Retry-After` asks for. It may be a date."""
    if (seconds := amount_at(dict(headers), "retry-after")) is not None:
        return float(seconds)
    with suppress(ValueError, OverflowError):
        moment = parsedate_to_datetime(headers.get("retry-after", ""))
        return max(
            (moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.now(UTC)).total_seconds(), 0
        )
    return None


def causes_of(error: BaseException | None, depth: int = 12) -> Iterator[BaseException]:
    """Yield an error and all that lie behind it. The libraries wrap a socket's several times."""
    if error is None or not depth:
        return
    yield error
    for each in error.exceptions if isinstance(error, BaseExceptionGroup) else ():
        yield from causes_of(each, depth - 1)
    yield from causes_of(error.__cause__ or error.__context__, depth - 1)


def tls_for(url: str, *, verify: bool = True) -> ssl.SSLContext:
    """Make a client's TLS context. Loading the CAs is slow, so plain HTTP gets none."""
    if url.lower().startswith("http:"):
        return _unused_context()
    return httpx2.create_ssl_context(verify=verify)


@cache
def _unused_context() -> ssl.SSLContext:
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
