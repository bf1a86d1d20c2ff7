"""What providers' errors mean."""

import json
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from cron_runner.models.errors import sorted_error
from cron_runner.redaction import Secrets

QUOTA = "You exceeded your current quota, please check your plan and billing details."
WINDOW = "This model's maximum context length is 8192 tokens. However, "
RETRY_INFO = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "11s"}


def error_of(status, error, headers=None):
    error = {"message": error} if isinstance(error, str) else error
    body = [{"error": error}] if "details" in error else {"error": error}
    return sorted_error(status, headers or {}, json.dumps(body).encode(), Secrets())


@pytest.mark.parametrize(
    ("status", "error", "headers", "wait"),
    [
        (503, "Busy", {}, 0),
        (529, "Overloaded", {"retry-after": "7"}, 7),
        (429, "Slow down", {"retry-after": "7", "retry-after-ms": "6500"}, 6.5),
        (429, "Slow down", {"retry-after": "soon"}, 0),
        (429, "Slow down", {"retry-after": "Sun, 06 Nov 1994 08:49:37 GMT"}, 0),
        (429, {"message": QUOTA, "details": [RETRY_INFO]}, {}, 11),
        (429, "Reduce the length of the messages, or try again in 1.5s.", {}, 1.5),
        (402, "Insufficient credits for requests in flight", {"retry-after": "3"}, 3),
        (400, "Odd", {"x-should-retry": "true"}, 0),
        (200, {"type": "overloaded_error"}, {}, 0),
        (200, {"code": "server_error"}, {}, 0),
        (200, {"code": 502}, {}, 0),
        (500, "Odd", {"x-should-retry": "false"}, None),
        (401, "Bad key", {}, None),
        (402, "Insufficient credits", {}, None),
        (429, QUOTA, {}, None),
        (429, {"details": [{"quotaId": "GenerateRequestsPerDayPerProject"}, RETRY_INFO]}, {}, None),
        (200, {"code": "cyber_policy"}, {}, None),
        (200, {"code": "invalid_prompt"}, {}, None),
        (200, {"code": "insufficient_quota"}, {}, None),
    ],
)
def test_an_error_passes_after_a_wait_or_is_final(status, error, headers, wait):
    found = error_of(status, error, headers)
    assert (None if found.is_final else found.retry_after) == wait
    assert not (found.is_too_long or found.max_cap or found.rejects_history)


def test_a_wait_may_be_a_date():
    moment = format_datetime(datetime.now(UTC) + timedelta(hours=1), usegmt=True)
    assert 3000 < error_of(503, "Busy", {"retry-after": moment}).retry_after <= 3600


@pytest.mark.parametrize(
    ("status", "error", "window"),
    [
        (400, WINDOW + "your messages resulted in 9000 tokens.", 8192),
        (
            400,
            WINDOW + "you requested 9100 tokens (8100 in the messages, 1000 in the completion)",
            8192,
        ),
        (
            400,
            WINDOW + "you requested about 9900 tokens (9000 of text input, 900 in the output)",
            8192,
        ),
        (400, WINDOW + "your request has 9000 input tokens.", 8192),
        (200, {"code": "context_length_exceeded", "message": "Adjust your input."}, None),
        (400, "prompt is too long: 210000 tokens > 200000 maximum", 200_000),
        (400, "The input token count (9) exceeds the maximum number of tokens allowed (8).", 8),
        (400, {"message": "the request exceeds the available context size", "n_ctx": 8192}, 8192),
        (500, "Context size has been exceeded.", None),
        (400, "However, the model is loaded with context length of only 4096 tokens", 4096),
        (400, {"message": "Provider error", "metadata": {"raw": "prompt is too long"}}, None),
        (413, "Too large", None),
    ],
)
def test_a_request_that_is_too_long_is_known_with_its_window(status, error, window):
    found = error_of(status, error)
    assert (found.is_too_long, found.window, found.max_cap) == (True, window, None)


@pytest.mark.parametrize(
    ("message", "cap"),
    [
        (
            "max_tokens is too large: 32000. This model supports at most 4096 completion tokens",
            4096,
        ),
        ("max_tokens: 32000 > 8192, which is the maximum allowed number of output tokens", 8192),
        ("Invalid max_tokens value, the valid range of max_tokens is [1, 8192]", 8192),
        ("`max_tokens` must be less than or equal to `8192`, less than the context_window", 8192),
        ("maxOutputTokens is 32000 but the range is from 1 (inclusive) to 8193 (exclusive)", 8192),
        (
            WINDOW + "you requested 32192 tokens (192 in the messages, 32000 in the completion)",
            8000,
        ),
        (
            WINDOW + "you requested about 32192 tokens (192 of text input, 32000 in the output)",
            8000,
        ),
        (WINDOW + "you requested 8000 output tokens and your prompt contains at least 193", 2048),
        ("max_tokens=32000 cannot be greater than max_model_len=max_total_tokens=8192", 2048),
        ("input length and `max_tokens` exceed context limit: 190000 + 32000 > 200000", 10_000),
    ],
)
def test_a_cap_that_is_too_high_is_known_with_one_that_fits(message, cap):
    found = error_of(400, message)
    assert (found.is_too_long, found.max_cap) == (False, cap)


@pytest.mark.parametrize(
    "message",
    [
        "messages.1.content.0: Invalid `signature` in `thinking` block",
        "`thinking` blocks in the latest assistant message cannot be modified",
        "Function call is missing a thought_signature in functionCall parts.",
        "The encrypted content for item rs_1 could not be verified.",
        "The `reasoning_content` in the thinking mode must be passed back to the API.",
        "Item 'rs_1' of type 'reasoning' was provided without its required following item.",
    ],
)
def test_a_rejected_history_is_known(message):
    assert error_of(400, message).rejects_history
