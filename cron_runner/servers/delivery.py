"""What HTTP says of one tool call: that it never ran, that it failed, or that nobody can tell.

The SDK reports every status in the same words. It sends a request in its caller's context, so the
client's hook can leave the status in a context variable for the caller to find.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

import httpx2
from msgspec import Struct

from cron_runner.redaction import Secrets
from cron_runner.tool_result import ToolResult

_NEVER_RAN = (401, 402, 403, 429)
# A timeout or a dropped client; a job that was taken on; a redirect that follows the work.
_IN_DOUBT = (408, 499, 202, 301, 302, 303)
_MAX_REASON = 500
_TOOL_CALL = re.compile(rb'"method":\s*"tools/call"')
# The words of the SDKs' transports, many of which answer an unknown session with 400.
_NO_SESSION = re.compile("Bad Request: (No valid session ID|Server not initialized)")

_current: ContextVar["Delivery"] = ContextVar("delivery")


class Delivery(Struct):
    status: int | None = None
    summary: str = ""
    body: str = ""
    held_back: str | None = None
    """Why the call has not left, or has not left again after a 401."""
    is_sse: bool = False

    @property
    def found_no_session(self) -> bool:
        """Whether the session is gone, in the cases that the SDK does not report."""
        if self.status == 400:
            return bool(_NO_SESSION.search(self.body))
        return self.is_sse and self.status == 404

    @property
    def was_accepted(self) -> bool:
        return self.status is not None and self.status < 300

    def hold_back(self, why: str) -> None:
        if self.status in (None, 401):
            self.held_back = why

    def let_go(self) -> None:
        """Note that the call leaves now. An earlier 401 says nothing of this attempt."""
        self.held_back = None
        if self.status == 401:
            self.status, self.body = None, ""

    def answer(self, secrets: Secrets) -> ToolResult | None:
        """The call's outcome, if its status settles it."""
        if self.held_back:
            return ToolResult.not_run(self.held_back)
        if self.status is None:
            return None
        # Masked before it is cut, or half a secret could get through.
        reason = " ".join(secrets.scrub(self.body).split())[:_MAX_REASON]
        said = f"{self.summary}. {reason}".strip()
        if self.status in _NEVER_RAN:
            return ToolResult.not_run(said)
        if self.status in _IN_DOUBT or self.status >= 500:
            return ToolResult.unknown(said)
        return None if self.was_accepted else ToolResult.saying("error", f"The call failed: {said}")


@contextmanager
def tracking_delivery() -> Iterator[Delivery]:
    token = _current.set(delivery := Delivery())
    try:
        yield delivery
    finally:
        _current.reset(token)


def current_delivery() -> Delivery:
    return _current.get(Delivery())


async def is_tool_call(request: httpx2.Request) -> bool:
    return bool(_TOOL_CALL.search((await request.aread())[:200]))


async def note_response(response: httpx2.Response, *, expects_body: bool) -> None:
    """Record the response to a call. On the SSE transport a 202 is the usual one."""
    delivery, status = current_delivery(), response.status_code
    delivery.status = 200 if status == 202 and not expects_body else status
    delivery.is_sse = not expects_body
    delivery.summary = f"the server answered HTTP {status} {response.reason_phrase}".strip()
    if wait := response.headers.get("retry-after"):
        when = f"in {wait} s" if wait.isdecimal() else f"after {wait}"
        delivery.summary += f", and may be tried again {when}"
    if response.is_client_error:
        with suppress(httpx2.RequestError):
            delivery.body = (await response.aread()).decode(errors="replace")
