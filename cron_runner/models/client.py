"""One HTTP request to a model, and what its failure means for the bill.

It asks again only where a server turns down streaming, which costs nothing.
"""

import json
import ssl
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2

from cron_runner.config.resolve.model import Model
from cron_runner.models.conversation import APIS
from cron_runner.models.errors import (
    StreamingRejected,
    StreamOptionsRejected,
    error_in,
    sorted_error,
)
from cron_runner.models.reader import ReplyReader
from cron_runner.models.streams import Lines, event_in, require_small
from cron_runner.models.turns import ModelError, OnProgress, Outgoing, Reply, Sink
from cron_runner.models.window_size import find_window
from cron_runner.network import NEVER_PROXIED, NO_CONNECTION, causes_of, tls_for
from cron_runner.redaction import Secrets
from cron_runner.spend.json_values import as_json, look_up
from cron_runner.spend.usage import ApiName, Report, StreamedReport, read_report

# The ends of a request's body, for each way to ask.
_STREAM_WITH_USAGE = b',"stream":true,"stream_options":{"include_usage":true}}'
_STREAM = b',"stream":true}'
_PLAIN = b"}"
_HEADERS = {"content-type": "application/json", "user-agent": "cron-runner"}
_CLOSE_SECONDS = 0.5
"""How long a finished stream may take to close, so that its connection can be used again."""


class ModelClient:
    def __init__(
        self, model: Model, secrets: Secrets, on_progress: OnProgress | None = None
    ) -> None:
        self._model = model
        self._secrets = secrets
        self._on_progress = on_progress
        needs_options = model.api == "chat" and "stream_options" not in model.params
        self._ending = _STREAM_WITH_USAGE if needs_options else _STREAM
        self._has_replied = False
        self._has_streamed_well = False
        self._urls = {name: httpx2.URL(api.url(model)) for name, api in APIS.items()}
        self._client = httpx2.AsyncClient(
            timeout=httpx2.Timeout(model.timeout, connect=min(model.timeout / 2, 15), pool=None),
            limits=httpx2.Limits(max_connections=None),
            verify=tls_for(model.base_url),
            mounts=NEVER_PROXIED,
        )

    async def aclose(self) -> None:
        await self._client.aclose()

    async def context_window(self) -> int | None:
        """Return the model's window in tokens, as far as it is known."""
        return await find_window(self._model, self._client, is_loaded=self._has_replied)

    async def post(self, body: bytes) -> Reply:
        """Send a request of our own, as a stream if the server allows it, and read its reply."""
        ending = self._ending
        while True:
            try:
                return await self._post(body[:-1] + self._ending)
            except StreamingRejected as error:
                if error.may_be_billed or self._has_streamed_well or self._ending == _PLAIN:
                    self._ending = ending  # streaming was not the cause
                    raise
                has_options = self._ending == _STREAM_WITH_USAGE
                is_for_options = has_options and isinstance(error, StreamOptionsRejected)
                self._ending = _STREAM if is_for_options else _PLAIN

    async def relay(self, request: Outgoing, sink: Sink) -> Report:
        """Send another program's request, and pass the reply on. Return what it says it cost."""
        async with self._exchange(request) as response:
            if response.is_success and "event-stream" in response.headers.get("content-type", ""):
                return await _relay_stream(request.api, response, sink)
            content = await _read(response)
        await sink.start(response.status_code, response.headers)
        # An error may quote the real key. Any other reply must stay as it is, to be sent back.
        has_key = self._model.api_key and self._model.api_key.encode() in content
        is_masked = has_key or not response.is_success
        await sink.write(self._secrets.scrub_file(content) if is_masked else content, is_last=True)
        document = as_json(content, is_lenient=True)
        if not response.is_success or look_up(document, "error"):
            raise self._error(response, content, document)
        return read_report(request.api, document)

    async def _post(self, body: bytes) -> Reply:
        api = self._model.api
        reader = ReplyReader(api)
        try:
            async with self._exchange(Outgoing(api, body)) as response:
                if not response.is_success:
                    raise self._error(response, await _read(response))
                await self._feed(reader, response)
            reply = APIS[api].reply(self._document(reader, response))
        except (LookupError, TypeError, AttributeError, ValueError, RecursionError):
            reason = f"the reply is not one of the {api} API; check `base_url` and `api`"
            raise ModelError(reason, may_be_billed=True) from None
        self._has_replied = True
        if reader.is_stream and (reply.usage or self._model.is_free):
            self._has_streamed_well = True
        elif reader.is_stream:  # with no usage, each request would cost its whole hold
            self._give_up_streaming()
        return reply

    async def _feed(self, reader: ReplyReader, response: httpx2.Response) -> None:
        chunks, turn = response.aiter_bytes(), reader.assembly
        try:
            async for chunk in chunks:
                reader.feed(chunk)
                if reader.has_ended:
                    break
                if self._on_progress and turn.is_thinking:
                    self._on_progress("thinking", turn.thought)
                elif self._on_progress and turn.written:
                    self._on_progress("writing", turn.written)
        except httpx2.HTTPError:
            if not turn.is_whole:
                raise
            return
        reader.feed(b"", is_last=True)
        with anyio.move_on_after(_CLOSE_SECONDS), suppress(httpx2.HTTPError):
            async for _ in chunks:
                pass

    def _document(self, reader: ReplyReader, response: httpx2.Response) -> Any:
        if reader.failure:
            error = self._error(response, json.dumps(reader.failure).encode(), reader.failure)
            error.may_be_billed |= reader.assembly.has_begun
            raise error
        if reader.has_ended and not reader.assembly.is_whole:  # it may never give a finish reason
            self._give_up_streaming()
        document = reader.document()
        if not reader.is_stream and error_in(document):
            raise self._error(response, bytes(reader.content), document)
        return document

    def _give_up_streaming(self) -> None:
        """Ask for plain replies from now on, unless this server has shown that it can stream."""
        if not self._has_streamed_well:
            self._ending = _PLAIN

    @asynccontextmanager
    async def _exchange(self, request: Outgoing) -> AsyncIterator[httpx2.Response]:
        url = self._urls[request.api]
        if request.is_beta:
            url = url.copy_add_param("beta", "true")
        headers = {**_HEADERS, **APIS[request.api].headers(self._model.api_key), **request.headers}
        try:
            # Built here, as the client would merge in cookies and defaults that no API needs.
            sent = httpx2.Request("POST", url, headers=headers, content=request.body)
            async with aclosing(await self._client.send(sent, stream=True)) as response:
                yield response
        except NO_CONNECTION as error:
            if any(isinstance(each, ssl.SSLCertVerificationError) for each in causes_of(error)):
                reason = f"the certificate of {url.host} is not trusted: {error}"
                raise ModelError(reason, is_final=True) from None
            raise ModelError(f"{url.host} cannot be reached: {error!r}") from None
        except httpx2.TimeoutException:
            reason = f"the model was silent for {self._model.timeout:g} s"
            raise ModelError(reason, may_be_billed=True) from None
        except httpx2.HTTPError as error:
            raise ModelError(f"the reply was lost: {error!r}", may_be_billed=True) from None

    def _error(self, response: httpx2.Response, content: bytes, document: Any = None) -> ModelError:
        error = sorted_error(response.status_code, response.headers, content, self._secrets)
        has_usage = look_up(document, "usage") or look_up(document, "response.usage")
        error.may_be_billed = response.is_success and bool(has_usage)
        return error


async def _read(response: httpx2.Response) -> bytes:
    content = bytearray()
    async for chunk in response.aiter_bytes():
        content += chunk
        require_small(content)
    return bytes(content)


async def _relay_stream(api: ApiName, response: httpx2.Response, sink: Sink) -> Report:
    lines, gathered = Lines(), StreamedReport(api)
    await sink.start(response.status_code, response.headers)
    async for chunk in response.aiter_bytes():
        await sink.write(chunk)
        for event in filter(None, map(event_in, lines.feed(chunk))):
            gathered.add(event)
    await sink.write(b"", is_last=True)
    for event in filter(None, map(event_in, lines.feed(b"", is_last=True))):
        gathered.add(event)
    return gathered.report()
