"""One HTTP request to a model, and what its failure means for the bill. It never retries."""

import re
from typing import Any

import anyio
import httpx2

from cron_runner.config.resolve.model import Model
from cron_runner.models.conversation import APIS
from cron_runner.models.turns import ModelError, Reply
from cron_runner.network import NO_CONNECTION, tls_for
from cron_runner.redaction import Secrets
from cron_runner.spend.arguments import as_json
from cron_runner.spend.prices import amount_at, look_up

MAX_REPLY_BYTES = 32 * 2**20

_OUT_OF_CREDIT = re.compile(
    r"insufficient.?(quota|credit|balance|funds)|credit.balance|out.of.credit|billing.hard"
    r"|spend(ing)?.(limit|cap)|(exceeded your current quota)(?!.*retry in)",
    re.IGNORECASE | re.DOTALL,
)
_NO_ROUTE = re.compile(r"No endpoints found.*max.price", re.IGNORECASE)


class ModelClient:
    def __init__(self, model: Model, secrets: Secrets) -> None:
        self._model = model
        self._api = APIS[model.api]
        self._secrets = secrets
        self._url = httpx2.URL(self._api.url(model))
        self._client = httpx2.AsyncClient(
            headers={"Content-Type": "application/json", **self._api.headers(model.api_key)},
            timeout=httpx2.Timeout(None, connect=min(model.timeout / 2, 15)),
            verify=tls_for(str(self._url)),
        )

    async def aclose(self) -> None:
        await self._client.aclose()

    async def post(self, body: bytes) -> Reply:
        try:
            with anyio.fail_after(self._model.timeout):
                response, content = await self._exchange(body)
        except NO_CONNECTION as error:
            raise ModelError(f"{self._url.host} cannot be reached: {error!r}") from None
        except TimeoutError:
            reason = f"no reply came within {self._model.timeout:g} s"
            raise ModelError(reason, may_be_billed=True) from None
        except httpx2.HTTPError as error:
            raise ModelError(f"the reply was lost: {error!r}", may_be_billed=True) from None
        document = as_json(content)
        if not response.is_success or look_up(document, "error"):
            raise self._error(response, content, document)
        try:
            return self._api.reply(document)
        except (LookupError, TypeError, AttributeError):
            reason = (
                f"the reply is not one of the {self._model.api} API; check `base_url` and `api`"
            )
            raise ModelError(reason, may_be_billed=True) from None

    async def _exchange(self, body: bytes) -> tuple[httpx2.Response, bytearray]:
        content = bytearray()
        async with self._client.stream("POST", self._url, content=body) as response:
            async for chunk in response.aiter_bytes():
                content += chunk
                if len(content) > MAX_REPLY_BYTES:
                    reason = f"the reply is over {MAX_REPLY_BYTES // 2**20} MiB"
                    raise ModelError(reason, may_be_billed=True, is_final=True)
        return response, content

    def _error(self, response: httpx2.Response, content: bytearray, document: Any) -> ModelError:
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
