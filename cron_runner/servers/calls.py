"""Sends one call on a session, and says whether it ran, never ran, or may have run."""

from typing import Any

import anyio
from mcp import types
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from cron_runner.config.schema.servers import Server
from cron_runner.network import NO_CONNECTION
from cron_runner.redaction import Secrets
from cron_runner.servers.delivery import Delivery, tracking_delivery
from cron_runner.servers.replies import describe, is_verdict
from cron_runner.servers.session import Session
from cron_runner.spend.calls import Outcome
from cron_runner.tool_result import ToolResult

_PAUSES = (0, 0, 0.1, 0.2, 0.5, 1, 2, 4, 8, 15)
"""Before each request of a call that the server asks to have continued."""


class SessionExpiredError(Exception):
    """The server no longer knows the session, so the call never ran."""


class CallLostError(Exception):
    """No answer came, and the call may have run."""


async def send_call(
    session: Session, server: Server, tool: str, arguments: dict[str, Any], secrets: Secrets
) -> ToolResult:
    """Send a call. A reply that holds only state is no result: the same call goes on from it."""
    state = None
    for pause in _PAUSES:
        if pause:
            await anyio.sleep(pause)
        try:
            reply = await _send(session, server, tool, arguments, state, secrets)
        except SessionExpiredError:
            if state is None:
                raise
            return ToolResult.unknown("its session expired while it was under way")
        if isinstance(reply, ToolResult):
            if state is not None and reply.never_ran:
                return ToolResult.unknown("it began, and could not be continued")
            return reply
        if reply.input_requests or reply.request_state is None:
            return ToolResult.saying("error", "The tool asked a question, and nobody can answer.")
        state = reply.request_state
    return ToolResult.unknown(f"it was still not done after {len(_PAUSES)} requests")


async def _send(
    session: Session,
    server: Server,
    tool: str,
    arguments: dict[str, Any],
    state: str | None,
    secrets: Secrets,
) -> ToolResult | types.InputRequiredResult:
    failure = None
    with session.waiting() as token, tracking_delivery() as delivery:
        try:
            reply = await session.call_tool(tool, arguments, token, state)
        except Exception as error:
            failure = error
        else:
            if isinstance(reply, types.InputRequiredResult):
                return reply
            outcome: Outcome = "error" if reply.is_error else "ok"
            return ToolResult(outcome, reply.content, reply.structured_content)
    # With a reply begun, it is the rest of that reply which could not be fetched.
    is_forgotten = isinstance(failure, SessionNotFoundError) and not delivery.was_accepted
    if is_forgotten or delivery.found_no_session:
        session.retire()
        raise SessionExpiredError
    if failure and server.entry.command and isinstance(failure, ConnectionClosedError):
        with anyio.CancelScope(shield=True):
            await session.note_loss(failure)
        raise CallLostError(describe(failure))
    if failure:
        return _answer_to(failure, delivery, secrets)
    if answer := delivery.answer(secrets):
        return answer
    raise CallLostError(session.failure or f"no answer came within {server.entry.timeout:g} s")


def _answer_to(error: Exception, delivery: Delivery, secrets: Secrets) -> ToolResult:
    if isinstance(error.__cause__, NO_CONNECTION) and not delivery.was_accepted:
        return ToolResult.not_run(describe(error))
    if answer := delivery.answer(secrets):
        return answer
    if is_verdict(error):
        return ToolResult.saying("error", f"The call failed: {error}")
    return ToolResult.unknown(describe(error))
