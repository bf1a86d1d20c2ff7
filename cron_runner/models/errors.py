"""Sorts a provider's errors: those that pass, how long to wait, and what to send differently."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from cron_runner.models.turns import ModelError
from cron_runner.network import retry_after
from cron_runner.redaction import Secrets
from cron_runner.spend.json_values import amount_at, as_json, look_up


def _any_of(*patterns: str) -> str:
    """Join patterns, and leave the compiling to their first use: most runs meet no error."""
    return f"(?is){'|'.join(patterns)}"


_PASSING_STATUSES = (408, 409, 425, 429, 498, 499)
_FINAL_SERVER_STATUSES = (501, 505)
_STATUS_OF_CODE = (  # for an error inside HTTP 200
    (_any_of("rate_limit", "quota", "resource_exhausted"), 429),
    (_any_of("overloaded"), 529),
    (_any_of("authentication", "api_key"), 401),
    (_any_of("billing"), 402),
    (_any_of("permission"), 403),
    (_any_of("not_found"), 404),
    (_any_of("too_large"), 413),
    (_any_of("invalid", "policy", "content_filter", "safety", "context_length"), 400),
)
_OUT_OF_CREDIT = _any_of(
    r"insufficient.?(quota|credit|balance|funds)|credit.balance|out.of.credit|billing.hard",
    r"spend(ing)?.(limit|cap)|exceeded your current quota",
)
_DAILY_QUOTA = _any_of(r'"quotaId": *"\w*PerDay')
_NO_ROUTE = _any_of(r"No endpoints found.*max.price")
_WAIT = _any_of(r'"retryDelay": *"(\d[\d.]{0,20})s', r"(?:retry|try again) in (\d[\d.]{0,20}) ?s")

_N = r"(\d{1,9})\b"
_WINDOW = _any_of(
    rf"maximum (?:context|prompt|model) length (?:is|of) \(?{_N}",  # OpenAI, DeepSeek, vLLM, xAI
    rf"prompt is too long: \d+ tokens > {_N}",  # Anthropic
    rf"exceed context limit: \d+ \+ \d+ > {_N}",
    rf"exceeds the maximum number of tokens allowed \(?{_N}",  # Gemini
    rf"exceeds the available context size \({_N}",  # llama.cpp
    rf'\bn_ctx"?: *{_N}',
    rf"context length (?:of|is) only {_N}",  # LM Studio, vLLM
    rf"too large for model with {_N} maximum context",  # Mistral
    rf"tokens exceed the configured limit of {_N}",  # OpenAI
    rf"exceeds? (?:the )?(?:model's )?context (?:window|length) (?:of |\(){_N}",
)
_TOO_LONG = _any_of(
    r"context_length_exceeded|exceed_context_size|request_too_large",
    r"(prompt|input) (is )?too long|reduce the length of the messages",
    r"exceed(s|ed)? (the |its )?(model's |available |max\w* )*context (window|size|length|limit)",
    r"context (window|size|length) (has been |was )?exceeded|greater than the context length",
    r"input token count.{0,20} exceeds",
)
_INPUT_TOKENS = _any_of(
    rf"{_N} in (?:the messages|your prompt)",
    rf"(?:request has|you passed|prompt contains) {_N} input tokens",
    rf"exceed context limit: {_N} \+",
)
_OUTPUT_TOKENS = _any_of(rf"{_N} in the output", rf"requested {_N} output tokens")
_ALL_TOKENS = _any_of(rf"requested about {_N} tokens")
_CAP = r"max_?(?:completion_|output_?|new_)?tokens"
_MAX_CAP = _any_of(
    rf"supports at most {_N} completion tokens",  # OpenAI
    rf"{_CAP}: \d+ > {_N}",  # Anthropic
    rf"range of {_CAP} (?:is|should be) \[\d+, *{_N}",  # DeepSeek, Alibaba
    rf"{_CAP}.{{0,120}}?(?:less than or equal to|<=|at most|is limited to|model limit of) `?{_N}",
    rf"maximum tokens you requested exceeds the model limit of {_N}",  # Bedrock
)
_CAP_RANGE_END = _any_of(rf"{_CAP}.{{0,120}}?to {_N} \(exclusive\)")  # Gemini
_CAP_OVER_WINDOW = _any_of(rf"{_CAP}=\d+ cannot be greater than max_model_len=(?:\w+=)?{_N}")
_LEAST_USEFUL_CAP = 1024
_REJECTS_HISTORY = _any_of(
    r"signature.{0,40}thinking|thinking.{0,80}(signature|cannot be modified)",
    r"expected .?thinking.? or|must start with a thinking block",
    r"thought.?signature|encrypted.content",
    r"reasoning_content.{0,80}(passed back|missing|unsupported)|missing .?reasoning_content",
    r"without its required .{0,20}item|item with id .{0,100} not found",
    r"tool_use.? ids (were found without|must be unique)|unexpected .?tool_use_id",
    r"must be followed by tool messages|no tool (output|call) found for",
)
_NAMES_STREAM_OPTIONS = _any_of(r"stream_options|include_usage")
_NAMES_STREAMING = _any_of(r"\bstream(ing)?\b")


class StreamingRejected(ModelError):
    """The error names streaming, so the request may pass without it."""


class StreamOptionsRejected(StreamingRejected):
    """The error names `stream_options`."""


def error_in(document: Any) -> Any:
    """Return the error in a reply or an event that came with HTTP 200, if it has one."""
    if not isinstance(document, dict):
        return None
    if error := document.get("error"):
        return error
    if document.get("type") == "error" or document.get("object") == "error":
        return document
    if choices := document.get("choices"):
        return error_in(choices[0]) if isinstance(choices, list) else None
    return error_in(document.get("response"))


def sorted_error(
    status: int, headers: Mapping[str, str], content: bytes, secrets: Secrets
) -> ModelError:
    """Work out what an error means. `headers` have lower-case names."""
    document = as_json(content, is_lenient=True)
    error = error_in(document) or look_up(document, "0.error") or document
    if status < 300:
        status = _status_of(error)
    body = content[:20_000].decode(errors="replace")
    said = error if isinstance(error, str) else look_up(error, "message") or body
    said = f"{said} {look_up(error, 'metadata.raw') or ''}"  # OpenRouter's holds the route's own
    reason = f"HTTP {status}: {' '.join(secrets.scrub(said).split())[:300]}"
    text = f"{said[:5000]}\n{body}"
    wait = _wait(headers, text)
    if status == 429 and re.search(_DAILY_QUOTA, text):
        return ModelError(f"the day's quota is used up ({reason})", is_final=True)
    is_unpaid = status == 402 or (status in (400, 403, 429) and re.search(_OUT_OF_CREDIT, text))
    if is_unpaid and wait is None:
        return ModelError(f"the account is out of credit ({reason})", is_final=True)
    if re.search(_NO_ROUTE, reason):
        reason += "; allow more routes with a higher `price`, or `params.provider.max_price`"
    is_final = status in _FINAL_SERVER_STATUSES or (
        status < 500 and status not in _PASSING_STATUSES
    )
    if is_unpaid:
        is_final = False
    is_final = {"true": False, "false": True}.get(headers.get("x-should-retry", ""), is_final)
    plain = ModelError(reason, is_final=is_final, retry_after=wait or 0)
    plain.is_about_the_request = status in (400, 413, 422)
    if status in (400, 404, 413, 422, 500, 501):
        return _with_remedy(plain, status, text)
    return plain


def _with_remedy(error: ModelError, status: int, text: str) -> ModelError:
    """Add what to change in the request. Such an error is final for the request as it is."""
    final = replace(error, is_final=True)
    if window := _number(_CAP_OVER_WINDOW, text):
        return replace(final, window=window, max_cap=window // 4)
    if window := _number(_WINDOW, text):
        cap = _cap_that_fits(window, text)
        return replace(final, window=window, max_cap=cap, is_too_long=cap is None)
    if cap := _number(_MAX_CAP, text):
        return replace(final, max_cap=cap)
    if end := _number(_CAP_RANGE_END, text):
        return replace(final, max_cap=end - 1)
    if status == 413 or re.search(_TOO_LONG, text):
        return replace(final, is_too_long=True)
    if re.search(_REJECTS_HISTORY, text):
        return replace(final, rejects_history=True)
    if re.search(_NAMES_STREAM_OPTIONS, text):
        return StreamOptionsRejected(**vars(error))
    is_about_streaming = re.search(_NAMES_STREAMING, text) and (status != 500 or "tools" in text)
    return StreamingRejected(**vars(error)) if is_about_streaming else error


def _cap_that_fits(window: int, text: str) -> int | None:
    """Return a lower cap, where the input fits the window and only the cap on top does not."""
    tokens, cap = _number(_INPUT_TOKENS, text), _number(_OUTPUT_TOKENS, text)
    if cap and (total := _number(_ALL_TOKENS, text)):
        tokens = total - cap
    if cap and (not tokens or tokens + cap == window + 1):  # vLLM stops counting there
        return window // 4 if cap > window // 4 else None
    return window - tokens if tokens and window - tokens >= _LEAST_USEFUL_CAP else None


def _status_of(error: Any) -> int:
    code = amount_at(error, "code") or amount_at(error, "status")
    if code and 400 <= code < 600:
        return int(code)
    words = " ".join(str(look_up(error, key)) for key in ("code", "type", "status"))
    return next((status for pattern, status in _STATUS_OF_CODE if re.search(pattern, words)), 500)


def _wait(headers: Mapping[str, str], text: str) -> float | None:
    """Return the seconds that the provider asks us to wait, if it does."""
    if (milliseconds := amount_at(dict(headers), "retry-after-ms")) is not None:
        return float(milliseconds / 1000)
    if (seconds := retry_after(headers)) is not None:
        return seconds
    with suppress(ValueError):
        waits = (float(_given(each.groups())) for each in re.finditer(_WAIT, text))
        return max(waits, default=None)
    return None


def _number(pattern: str, text: str) -> int | None:
    found = re.search(pattern, text)
    return int(_given(found.groups())) if found else None


def _given(groups: Sequence[str | None]) -> str:
    return next(filter(None, groups))
