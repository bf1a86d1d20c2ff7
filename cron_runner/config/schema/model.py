"""The model map as users write it."""

import re
from decimal import Decimal
from typing import Annotated, Any, get_args

from pydantic import AfterValidator, Field

from cron_runner.config.parse.settings import Settings
from cron_runner.config.parse.values import (
    Amount,
    JsonMap,
    NoCostKeys,
    Seconds,
    Text,
    Timeout,
    Url,
    parsed,
)
from cron_runner.spend.surcharges import STANDARD_MODES
from cron_runner.spend.usage import ApiName

_MODEL_FIELDS = {"model", "models", "stream"}
_INPUT_FIELDS = {"messages", "input", "tools", "system", "instructions"}
_OUTPUT_FIELDS = {"n", "best_of", "n_predict"}
CAP_FIELDS = {"max_tokens", "max_completion_tokens", "max_output_tokens"}
_RESERVED_FIELDS = _MODEL_FIELDS | _INPUT_FIELDS | _OUTPUT_FIELDS | CAP_FIELDS


def _api(value: Any) -> str:
    name = str(value).lower()
    if name not in get_args(ApiName):
        raise ValueError("write chat, responses or messages")
    return name


def _params(params: dict[str, Any]) -> dict[str, Any]:
    if taken := _RESERVED_FIELDS & params.keys():
        raise ValueError(
            f"`{min(taken)}` would void the bound on a request's cost; remove it "
            "(the cap on output is `max_output_tokens`, beside `params`)"
        )
    return params


def _surcharges(factors: dict[str, dict[str, Decimal]]) -> dict[str, dict[str, Decimal]]:
    if unknown := factors.keys() - STANDARD_MODES.keys():
        raise ValueError(f"`{min(unknown)}` sets no rate; write one of {', '.join(STANDARD_MODES)}")
    return factors


def _factor(factor: Decimal) -> Decimal:
    if not 1 <= factor <= 1000:
        raise ValueError("write a factor from 1 to 1000, such as 1.1 for a tenth more")
    return factor


def _key(text: str) -> str:
    if not re.fullmatch("[!-~]+", text.strip()):
        raise ValueError("write the key alone, with no spaces")
    return text.strip()


Factor = Annotated[Amount, AfterValidator(_factor)]


class TokenPrices(Settings):
    input_per_mtok: Amount
    output_per_mtok: Amount
    cache_read_per_mtok: Amount | None = None
    cache_write_per_mtok: Amount | None = None


class ModelEntry(Settings):
    name: Text = ""
    provider: str = "auto"
    base_url: Url | None = None
    api_key: Annotated[Text, AfterValidator(_key)] | None = None
    api: Annotated[ApiName, parsed(_api, ApiName)] | None = None
    max_output_tokens: Annotated[int, Field(ge=1, le=10**7)] = 32_000
    context_window: Annotated[int, Field(ge=1, le=10**8)] | None = None
    timeout: Timeout = 300
    retry_for: Seconds = 600
    fallback: Any = None
    params: Annotated[JsonMap, AfterValidator(_params), NoCostKeys] = {}
    price: TokenPrices = TokenPrices.model_construct()
    surcharges: Annotated[dict[str, dict[str, Factor]], AfterValidator(_surcharges)] = {}
    spend_limit: Amount = Decimal(5)
