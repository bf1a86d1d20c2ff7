"""The model endpoint: it bounds an agent's request, holds its worst case, and relays the reply."""

from collections.abc import Mapping
from datetime import UTC, datetime
from functools import lru_cache, partial
from typing import Any

import anyio
import msgspec
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import Send

from cron_runner.config.resolve.model import Model
from cron_runner.endpoints.requests import fault_in, fitted, trimmed, wanted_cap
from cron_runner.endpoints.server import error_response, on_disconnect
from cron_runner.gateway.gateway import Gateway
from cron_runner.gateway.model import Hold, Wanted
from cron_runner.models.streams import UsageFilter
from cron_runner.models.turns import ModelError, Outgoing
from cron_runner.redaction import Secrets
from cron_runner.result import StopRun
from cron_runner.spend.calls import Refusal
from cron_runner.spend.input_sizes import InputSizes, most_input_tokens
from cron_runner.spend.json_values import as_json
from cron_runner.spend.model_pricing import Pricing
from cron_runner.spend.tokens import FREE_OF_CHARGE
from cron_runner.spend.usage import ApiName

MAX_WARNINGS = 50

_APIS: dict[str, ApiName] = {
    "/v1/messages": "messages",
    "/v1/responses": "responses",
    "/v1/chat/completions": "chat",
}
# Others could choose the account or the route that is billed.
_SENT_HEADERS = (
    *("anthropic-", "openai-beta", "user-agent", "originator", "session-id", "thread-id"),
    *("x-app", "x-claude-", "x-client-request-id", "x-codex-", "x-openai-"),
)
_RETURNED_HEADERS = (
    *("content-type", "retry-after", "x-should-retry", "request-id", "x-request-id"),
    *("anthropic-ratelimit-", "x-ratelimit-", "x-codex-"),
)


class ModelEndpoint:
    def __init__(
        self, model: Model, gateway: Gateway, secrets: Secrets, max_turns: int | None
    ) -> None:
        self.requests = 0
        self.last_error: str | None = None
        """Why the latest request failed, if it did."""
        self.refusal: Refusal | None = None
        """The latest that a limit or a budget gave."""
        self.out_of_money = anyio.Event()
        self._model = model
        self._gateway = gateway
        self._secrets = secrets
        self._metered = gateway.metered(model)
        self._max_turns = max_turns
        self._pricing_of = lru_cache(model.pricing_of)
        self._sizes = InputSizes()
        self._turns = 0
        self._warned: set[tuple[str, str]] = set()

    async def handle(self, request: Request, body: bytes, send: Send) -> Response | None:
        path = request.scope["path"]
        if (request.method, path) == ("GET", "/v1/models"):
            return JSONResponse({"object": "list", "data": [{"id": self._model.name}]})
        if request.method != "POST" or path not in _APIS:
            message = f"{request.method} {path[:100]} is not offered, as its cost has no bound."
            self._warn("request_rejected", message)
            return error_response(404, "not_found_error", message)
        fields = as_json(body)
        if fault := fault_in(fields):
            return self._reject(fault)
        self.requests += 1
        if self._turns == self._max_turns:
            error = f"the agent had not finished after max_turns ({self._max_turns})"
            self._gateway.stop(StopRun("failed", error, is_the_tasks_fault=True))
        if self._gateway.is_stopped:
            return _stopped()
        self._turns += 1
        try:
            response = await self._meter(_APIS[path], fields, request, send)
        except RecursionError:
            response = self._reject("The body is nested too deeply.")
        if response:  # so the model did not answer
            self._turns -= 1
        return response

    async def _meter(
        self, api: ApiName, fields: dict[str, Any], request: Request, send: Send
    ) -> Response | None:
        model, name = self._model, fields["model"]
        if (name, api) == (model.name, model.api):
            fields |= model.params
        if not (pricing := self._pricing_of(name, api)) and self._metered.is_limited:
            return _refused(self._metered.refuse_unpriced(name, "no price is known for this model"))
        pricing = pricing or Pricing(
            FREE_OF_CHARGE, reports_its_bill=model.pricing.reports_its_bill
        )
        size = len(msgspec.json.encode(fields))  # as it will be sent, with the job's `params`
        tokens, now = most_input_tokens(fields, size), datetime.now(UTC)
        bound = pricing.bound(fields, tokens, now)
        if bound.unknowns and self._metered.is_limited:
            if needed := [each.reason for each in bound.unknowns if not each.is_optional]:
                return _refused(self._metered.refuse_unpriced(name, needed[0]))
            for each in bound.unknowns:
                self._warn("request_trimmed", f"Taken out of a request: {each.reason}.")
            fields = trimmed(fields, [each.path for each in bound.unknowns])
            bound = pricing.bound(fields, tokens, now)
        closer = partial(self._sizes.most_tokens, fields)
        wanted = Wanted(name, pricing, bound, wanted_cap(fields, model), closer)
        hold = await self._hold(wanted, request)
        if isinstance(hold, Response):
            return hold
        try:
            sent = fitted(fields, api, model, hold.cap) | hold.bound.fields(hold.cap)
            body = msgspec.json.encode(sent)
        except Exception:
            self._metered.release(hold)
            raise
        headers = {k: text.strip() for k, text in request.headers.items() if _is_sent(k, text)}
        is_beta = b"beta=true" in request.scope["query_string"]
        hides_usage = sent.get("stream_options") != fields.get("stream_options")
        relay = _Relay(send, model.api_key, self._secrets, hides_usage=hides_usage)
        return await self._relay(hold, Outgoing(api, body, headers, is_beta), relay)

    async def _hold(self, wanted: Wanted, request: Request) -> Hold | Response:
        """Hold a request's worst case, unless the agent leaves while it waits."""
        hold = None
        with anyio.CancelScope() as waiting:
            on_disconnect(request, waiting.cancel)
            try:
                hold = await self._metered.hold(wanted)
            except StopRun as stop:
                self._gateway.stop(stop)
        if isinstance(hold, Refusal):
            self.refusal = self._gateway.refuse(hold)
            self.out_of_money.set()
            return _refused(hold)
        if hold and (self._gateway.is_stopped or waiting.cancel_called):
            self._metered.release(hold)
            return _stopped()
        return hold or _stopped()

    async def _relay(self, hold: Hold, outgoing: Outgoing, relay: "_Relay") -> Response | None:
        try:
            report = await self._metered.relay(hold, outgoing, relay)
        except ModelError as error:
            self.last_error = error.reason
            if not relay.has_started:
                return Response(self._secrets.scrub(error.reason), 502)
            self._turns -= 1
            return None  # a reply that was cut is left unfinished, so that the agent sees it cut
        self.last_error = None
        if report.usage:
            self._sizes.note(outgoing.body, report.usage.input_tokens)
        return None

    def _reject(self, message: str) -> Response:
        self._warn("request_rejected", message)
        return error_response(400, "invalid_request_error", message)

    def _warn(self, event: str, message: str) -> None:
        if (event, message) not in self._warned and len(self._warned) < MAX_WARNINGS:
            self._warned.add((event, message))
            self._gateway.log.warning(event, message=message)


class _Relay:
    """Passes a reply on to the agent as it comes. Once the agent has gone, it drops the rest."""

    def __init__(self, send: Send, key: str | None, secrets: Secrets, *, hides_usage: bool) -> None:
        self.has_started = False
        self._send = send
        self._key = (key or "").encode()
        self._secrets = secrets
        self._rest = b""
        self._filter = UsageFilter() if hides_usage else None

    async def start(self, status: int, headers: Mapping[str, str]) -> None:
        self.has_started = True
        kept = [
            (k.encode(), v.encode()) for k, v in headers.items() if k.startswith(_RETURNED_HEADERS)
        ]
        await self._send({"type": "http.response.start", "status": status, "headers": kept})

    async def write(self, chunk: bytes, *, is_last: bool = False) -> None:
        if self._filter:
            chunk = self._filter.passed(chunk, is_last=is_last)
        if self._key:
            chunk = self._without_key(chunk, is_last=is_last)
        await self._send({"type": "http.response.body", "body": chunk, "more_body": not is_last})

    def _without_key(self, chunk: bytes, *, is_last: bool) -> bytes:
        """Mask an error that quotes the real key. An open line's end waits, as it may be a part."""
        chunk = self._rest + chunk
        if self._key in chunk:
            chunk = self._secrets.scrub_file(chunk)
        end = len(chunk) if is_last else max(chunk.rfind(b"\n") + 1, len(chunk) - len(self._key))
        self._rest = chunk[end:]
        return chunk[:end]


def _is_sent(name: str, value: str) -> bool:
    return name.startswith(_SENT_HEADERS) and value.isascii()


def _stopped() -> Response:
    return error_response(402, "run_stopped", "The run has stopped.")


def _refused(refusal: Refusal) -> Response:
    return error_response(402, refusal.reason, refusal.message)
