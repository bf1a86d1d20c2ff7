"""One run's connection to one server: its current session, and its current tools.

A remote server gets a new session when it needs one. A process that has died is not started again.
"""

from collections.abc import Callable, Mapping
from typing import Any

import anyio
from mcp import types
from mcp.shared.exceptions import SessionNotFoundError
from msgspec.structs import replace

from cron_runner.config.schema.servers import Server
from cron_runner.network import retry_after
from cron_runner.processes.group import Process
from cron_runner.processes.hints import hint_for_call, hint_for_exit
from cron_runner.processes.output import Output
from cron_runner.redaction import Secrets
from cron_runner.servers.calls import CallLostError, SessionExpiredError, send_call
from cron_runner.servers.launch import ServerError
from cron_runner.servers.links import with_links_read
from cron_runner.servers.listing import ListedTool, Listing
from cron_runner.servers.replies import describe
from cron_runner.servers.retries import patience
from cron_runner.servers.session import Session, exit_reason
from cron_runner.tool_result import ToolResult

_MAX_SEARCHED = 10_000
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 5
_AFTER_CALL_SECONDS = 20
"""For reading a result's links, and again for listing the tools: a paid result waits for both."""
_LISTING_TRIES = 3


class Connection:
    def __init__(self, server: Server, process: Process | None, secrets: Secrets) -> None:
        self.server = server
        self.listing = Listing()
        """All that the server lists, before any filter."""
        self.instructions = ""
        self.settled = anyio.Event()
        """Set once the connection is open, or has failed."""
        self.on_listing: Callable[[str | None], None] = lambda error: None
        """Is called when the tools were listed again, or with why they could not be."""
        self._process = process
        self._stderr = Output(process.stderr) if process else None
        self._secrets = secrets
        self._start_failure: str | None = None
        self._session = Session(server, process, secrets, self._note_change)
        self._sessions: set[Session] = set()
        self._renewing = anyio.Lock()
        self._listing_tries = 0
        """Above zero while the list is known to be out of date."""
        self._changed = anyio.Event()
        self._watching = anyio.CancelScope()

    @property
    def tools(self) -> Mapping[str, ListedTool]:
        return self.listing.tools

    @property
    def failure(self) -> str | None:
        """Why the server is known to be dead, with the end of its stderr."""
        if not (self._process and self._stderr):
            return self._start_failure
        reason = self._session.failure or exit_reason(self._process)
        stderr_tail = self._stderr.last_lines(self._secrets) if reason else ""
        if not stderr_tail:
            return reason
        hint = hint_for_exit(self.server, stderr_tail, is_sandboxed=self._process.is_sandboxed)
        return "\n".join(filter(None, [f"{reason}. Its stderr ended:", stderr_tail, hint]))

    async def hold_open(self) -> None:
        """Connect, and follow the server's tool list until `close`."""
        async with anyio.create_task_group() as self._tasks:
            try:
                await self._open()
            except ServerError as error:
                self._start_failure = str(error)
            self.settled.set()
            with self._watching:
                while not self._start_failure:
                    await self._changed.wait()
                    self._changed = anyio.Event()
                    await self.catch_up()
                    await anyio.sleep(1)  # some servers announce a change whenever they are asked
            for session in self._sessions:
                session.close()
                if not session.settled.is_set():
                    self._tasks.cancel_scope.cancel()

    def close(self) -> None:
        self._watching.cancel()

    async def call(self, tool: str, arguments: Mapping[str, Any]) -> ToolResult:
        """Send a call. It goes again only if it met an expired session, and then only once."""
        priced = self.tools.get(tool)
        for _ in range(2):
            if self._session.is_spent and not self._process:
                try:
                    async with self._renewing:
                        await self._reopen()
                except ServerError as error:
                    return ToolResult.not_run(f"no new session could be opened: {error}")
            current = self.tools.get(tool)
            is_alike = current is priced or (current and priced and current.is_priced_like(priced))
            if not is_alike:
                return ToolResult.not_run("the server has changed or withdrawn this tool")
            try:
                result = await send_call(
                    self._session, self.server, tool, dict(arguments), self._secrets
                )
            except SessionExpiredError:
                continue
            except CallLostError as error:
                return ToolResult.unknown(self.failure or str(error))
            return self._with_hint(result) if result.outcome == "error" else result
        return ToolResult.not_run("the server forgot a new session too")

    async def follow_up(self, result: ToolResult) -> ToolResult:
        """Read a result's links, and take in any change of tools that came with it."""
        session = self._session
        if session.has_resources and any(each.type == "resource_link" for each in result.blocks):
            result = await with_links_read(result, session.read_resource, _AFTER_CALL_SECONDS)
        await self.catch_up()
        return result

    async def catch_up(self) -> None:
        """List the tools again, if the server has said that they changed."""
        if not (self._listing_tries or self._renewing.locked()):
            return
        async with self._renewing:
            tries, self._listing_tries = self._listing_tries, 0
            if not tries or self.failure:
                return
            error = None
            try:
                with anyio.fail_after(min(self.server.entry.timeout, _AFTER_CALL_SECONDS)):
                    await self._list_again()
                tries = 0
            except Exception as failure:
                error, tries = describe(failure), tries - 1
            finally:
                if tries:
                    self._listing_tries = max(self._listing_tries, tries)
                    self._changed.set()
            self.on_listing(error)

    async def _list_again(self) -> None:
        try:
            if not self._session.is_spent or self._process:
                self.listing = await self._session.list_tools()
        except SessionNotFoundError:
            self._session.retire()
        await self._reopen()

    async def _reopen(self) -> None:
        if self._session.is_spent and not self._process:
            await self._open()
            self.on_listing(None)

    async def _open(self) -> None:
        """Open a session, trying again for as long as the failure may pass."""
        started, pause = anyio.current_time(), _FIRST_PAUSE
        limit, last_failure = self.server.entry.connect_timeout, None
        while True:
            session = Session(self.server, self._process, self._secrets, self._note_change)
            self._sessions.add(session)
            self._tasks.start_soon(self._hold, session, started + limit)
            await session.settled.wait()
            if self._process or not session.failure:
                self._session = session
            if not session.failure:
                self.listing, self.instructions = session.listing, session.instructions
                return
            seconds = 0 if self._process else patience(session.error, session.refusal)
            asked = session.refusal and retry_after(session.refusal.headers)
            wait = max(pause, asked or 0)
            elapsed = anyio.current_time() - started
            if elapsed + wait >= min(seconds, limit):
                raise ServerError(
                    last_failure if elapsed >= limit and last_failure else session.failure
                )
            await anyio.sleep(wait)
            pause, last_failure = min(pause * 2, _LONGEST_PAUSE), session.failure

    async def _hold(self, session: Session, deadline: float) -> None:
        await session.hold_open(deadline)
        self._sessions.discard(session)

    def _note_change(self) -> None:
        self._listing_tries = _LISTING_TRIES
        self._changed.set()

    def _with_hint(self, failure: ToolResult) -> ToolResult:
        if not self._process:
            return failure
        message = "\n".join(failure.texts)[:_MAX_SEARCHED]
        hint = hint_for_call(self.server, message, is_sandboxed=self._process.is_sandboxed)
        if not hint:
            return failure
        return replace(failure, blocks=[*failure.blocks, types.TextContent(type="text", text=hint)])
