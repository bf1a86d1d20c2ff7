"""One HTTP request to a model, and what its failure means for the bill. It never retries."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import httpx2

from cron_runner.config.resolve.model import Model
from cron_runner.models.conversation import APIS
from cron_runner.models.streams import Lines, event_in, require_small
from cron_runner.models.turns import ModelError, Outgoing, Reply, Sink
from cron_runner.network import NEVER_PROXIED, NO_CONNECTION, tls_for
from cron_runner.redaction import Secrets
from cron_runner.spend.arguments import as_json
from cron_runner.spend.prices import amount_at, look_up
from cron_runner.spend.usage import ApiName, Report, StreamedReport, read_report

_OUT_OF_CREDIT = re.compile(
    r"insufficient.?(quota|credit|balance|funds)|credit.balance|out.of.credit|billing.hard"
    r"|spend(ing)?.(limit|cap)|(exceeded your current quota)(?!.*retry in)",
    re.IGNORECASE | re.DOTALL,
)
_NO_ROUTE = re.compile(r"No endpoints found.*max.price", re.IGNORECASE)


class ModelClient:
    def __init__(self, model: Model, secrets: Secrets) -> None:
        self._model = model
        self._secrets = secrets
        self._urls = {name: httpx2.URL(api.url(model)) for name, api in APIS.items()}
        self._client = httpx2.AsyncClient(
            headers={"Content-Type": "application/json"},
            timeout=httpx2.Timeout(model.timeout, connect=min(model.timeout / 2, 15), pool=None),
            limits=httpx2.Limits(max_connections=None),
            verify=tls_for(model.base_url),
            mounts=NEVER_PROXIED,
        )

    async def aclose(self) -> None:
        await self._client.aclose()

    async def context_window(self) -> int | None:
        """Return the model's window in tokens, as far as it is known."""
        return self._model.entry.context_window

    async def post(self, body: bytes) -> Reply:
        """Send a request of our own, and read its reply."""
        api = self._model.api
        async with self._exchange(Outgoing(api, body)) as response:
            document = self._document(response, await _read(response))
        try:
            return APIS[api].reply(document)
        except (LookupError, TypeError, AttributeError):
            reason = f"the reply is not one of the {api} API; check `base_url` and `api`"
            raise ModelError(reason, may_be_billed=True) from None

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
        return read_report(request.api, self._document(response, content))

    @asynccontextmanager
    async def _exchange(self, request: Outgoing) -> AsyncIterator[httpx2.Response]:
        url = self._urls[request.api]
        if request.is_beta:
            url = url.copy_add_param("beta", "true")
        headers = APIS[request.api].headers(self._model.api_key) | dict(request.headers)
        try:
            async with self._client.stream(
                "POST", url, content=request.body, headers=headers
            ) as response:
                yield response
        except NO_CONNECTION as error:
            raise ModelError(f"{url.host} cannot be reached: {error!r}") from None
        except httpx2.TimeoutException:
            reason = f"no reply came within {self._model.timeout:g} s"
            raise ModelError(reason, may_be_billed=True) from None
        except httpx2.HTTPError as error:
            raise ModelError(f"the reply was lost: {error!r}", may_be_billed=True) from None

    def _document(self, response: httpx2.Response, content: bytes) -> Any:
        document = as_json(content)
        if not response.is_success or look_up(document, "error"):
            raise self._error(response, content, document)
        return document

    def _error(self, response: httpx2.Response, content: bytes, document: Any) -> ModelError:
        status = response.status_code
        if response.is_success:  # OpenRouter puts errors inside HTTP 200
            status = int(amount_at(document, "error.code") or 500)
        text = content.decode(errors="replace")
        said = look_up(document, "error.message") or look_up(document, "0.error.message") or text
        reason = f"HTTP {status}: {' '.join(self._secrets.scrub(str(said)).split())[:300]}"
        if status == 402 or (status in (400, 403, 429) and _OUT_OF_CREDIT.search(text[:5000])):
            return ModelError(f"the account is out of credit ({reason})", is_final=True)
        if _NO_ROUTE.search(reason):
            reason += "; allow more routes with a higher `price`, or `params.provider.max_price`"
        return ModelError(
            reason,
            may_be_billed=response.is_success and bool(look_up(document, "usage")),
            is_final=status < 500 and status not in (408, 409, 429),
            retry_after=float(amount_at(response.headers, "retry-after") or 0),
        )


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
