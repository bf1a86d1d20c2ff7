import json
import random
from collections import Counter
from datetime import UTC, datetime
from urllib.parse import urlsplit

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot
from msgspec.structs import asdict

from cron_runner.config.resolve.price_list import listed_tariff
from cron_runner.spend.tokens import Usage

CUSTOM = "model: {name: m, base_url: 'http://127.0.0.1:9/v1', api_key: key-for-m-1, spend_limit: 2, price: {input_per_mtok: 1, output_per_mtok: 2}}"


@pytest.fixture(autouse=True)
def _keys(clean_environment):
    for name in "OPENAI", "ANTHROPIC", "OPENROUTER", "GEMINI", "DEEPSEEK":
        clean_environment.setenv(f"{name}_API_KEY", name)


@pytest.mark.parametrize(
    ("written", "name", "api", "key"),
    [
        ("openai/gpt-5", "gpt-5", "responses", "OPENAI"),
        (
            "anthropic/claude-haiku-4-5-20251001",
            "claude-haiku-4-5-20251001",
            "messages",
            "ANTHROPIC",
        ),
        ("openrouter/openai/gpt-5", "openai/gpt-5", "chat", "OPENROUTER"),
        ("gemini/gemini-2.5-pro", "gemini-2.5-pro", "chat", "GEMINI"),
        ("DeepSeek/deepseek-chat", "deepseek-chat", "chat", "DEEPSEEK"),
        ("ollama/qwen3:14b", "qwen3:14b", "chat", None),
        (
            "{default: openai/gpt-5, provider: auto, base_url: 'https://openrouter.ai/api/v1'}",
            "openai/gpt-5",
            "chat",
            "OPENROUTER",
        ),
        (
            "{name: gpt-5, provider: openai, base_url: 'http://127.0.0.1:9', api_mode: chat_completions}",
            "gpt-5",
            "chat",
            None,
        ),
        ("{name: gpt-5, base_url: 'http://127.0.0.1:9'}", "gpt-5", "chat", None),
    ],
)
def test_a_providers_key_goes_only_to_its_own_url(plan, written, name, api, key):
    loaded = plan(f"prompt: Go.\nmodel: {written}")
    assert (loaded.problems, loaded.model.name, loaded.model.api, loaded.model.api_key) == (
        [],
        name,
        api,
        key,
    )


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("gpt-5", "write PROVIDER/MODEL"),
        ("{provider: openai-codex}", "names no provider that can be used"),
        ("anthropic/claude-sonnet-4-5-ultra", "price: {input_per_mtok"),
        ("{name: mine, base_url: 'http://127.0.0.1:9'}", "no price is known for 'mine'"),
        ("{name: ollama/m, params: {n: 2}}", "`n` would void"),
        ("{name: ollama/m, params: {max_tokens: 99999}}", "`max_tokens` would void"),
        ("{name: ollama/m, price: {input_per_mtok: 1}}", "needs `output_per_mtok`"),
        ("{name: ollama/m, spend_limit: }", "is empty"),
    ],
)
def test_a_model_that_cannot_be_bounded_is_an_error(faults, written, said):
    assert said in faults(f"prompt: Go.\nmodel: {written}")


def test_an_unpriced_model_runs_only_with_no_limit_over_it(faults):
    job = "prompt: Go.\nmodel: {name: mine, base_url: 'http://127.0.0.1:9', spend_limit: 0}"
    assert not faults(job)
    assert "no price is known" in faults(job, "budgets: [{limit: 5, per: day}]")


OWN_PRICE = "price: {input_per_mtok: 1, output_per_mtok: 2}"


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("ollama/glm-4.6:cloud", "in Ollama's cloud"),
        ("ollama/gpt-oss:120b-cloud", "in Ollama's cloud"),
        ("{name: ollama/gemma4, base_url: 'https://ollama.com/v1'}", "in Ollama's cloud"),
        ("{name: gpt-5, base_url: 'https://llm.example.com'}", "input_per_mtok: 1.25"),
        ("{name: gpt-5, base_url: 'http://10.0.0.5/v1'}", "at 10.0.0.5, which need not"),
        ("{name: gpt-5, provider: openai, base_url: 'https://eu.api.openai.com/v1'}", "need not"),
        ("{name: gpt-5, base_url: 'https://api.openai.com.example.com/v1'}", "need not"),
        ("{name: gpt-5, base_url: 'https://mine.openai.azure.com/openai/v1'}", "need not"),
        ("{name: gemini-2.5-pro, base_url: 'https://us-east5-aiplatform.googleapis.com'}", "need"),
        ("{name: openai/gpt-5, params: {service_tier: ultrafast}}", "{ultrafast: 2}}`"),
        (f"{{name: anthropic/new, params: {{speed: fast}}, {OWN_PRICE}}}", "`speed: fast`"),
        (f"{{name: openrouter/openai/gpt-5:online, {OWN_PRICE}}}", "own tools"),
        (f"{{name: grok-9, base_url: 'https://api.x.ai/v1', {OWN_PRICE}}}", "`context_window`"),
        ("openai/gpt-5-search-api", "own tools"),
        ("{name: openrouter/openai/gpt-5, params: {plugins: [{id: web}]}}", "own tools"),
        ("{name: openai/gpt-5, params: {web_search_options: {}}}", "own tools"),
        ("{name: openai/gpt-5, params: {previous_response_id: r}}", "stored"),
        ("{name: openai/gpt-5, params: {prediction: {content: x}}}", "beyond the cap"),
        ("{name: openai/gpt-5, params: {modalities: [text, audio]}}", "other than those for text"),
        ("{name: anthropic/claude-opus-5, params: {fallbacks: default}}", "another model"),
    ],
)
def test_a_cost_that_is_not_known_is_an_error_only_under_a_limit(faults, written, said):
    job = f"prompt: Go.\nmodel: {written}"
    assert said in faults(job)
    assert not faults(job, "model: {spend_limit: 0}")
    assert said in faults(job, "model: {spend_limit: 0}\nbudgets: [{limit: 5, per: day}]")


@pytest.mark.parametrize(
    "written",
    [
        "{name: claude-sonnet-4-5, base_url: 'http://localhost:9'}",
        "{name: claude-sonnet-4-5, base_url: 'http://[::1]:9'}",
        "{name: claude-sonnet-4-5, provider: anthropic, base_url: 'http://litellm:4000'}",
        "{name: gpt-5, provider: openai, base_url: 'http://10.0.0.5/v1'}",
        "{name: anthropic/claude-sonnet-4-5, base_url: 'http://127.0.0.1:9'}",
        "{name: grok-4.7, base_url: 'https://api.x.ai/v1'}",
        "{name: openai/gpt-oss-120b, base_url: 'https://api.groq.com/openai/v1'}",
        "{name: ollama/qwen3, base_url: 'https://gpu.example.com/v1', params: {speed: fast}}",
        "{name: openrouter/openai/gpt-5, params: {plugins: [{id: response-healing}]}}",
        "{name: openai/gpt-5, params: {service_tier: flex, modalities: [text]}}",
    ],
)
def test_a_host_whose_price_is_known_needs_none_written(faults, written):
    assert not faults(f"prompt: Go.\nmodel: {written}")


@pytest.mark.parametrize(
    ("written", "said"),
    [("{speed: {fast: 0.1}}", "a factor from 1"), ("{sped: {fast: 2}}", "`sped` sets no rate")],
)
def test_a_slip_in_surcharges_is_an_error(faults, written, said):
    assert said in faults(f"prompt: Go.\nmodel: {{name: openai/gpt-5, surcharges: {written}}}")


def test_another_model_inherits_the_limit_and_nothing_else(plan):
    same = plan("prompt: Go.\nmodel: {max_output_tokens: 2000}", CUSTOM).model
    assert (same.api_key, same.max_output_tokens) == ("key-for-m-1", 2000)
    for other in (
        plan("prompt: Go.\nmodel: ollama/x", CUSTOM).model,
        plan("prompt: Go.", CUSTOM, model="ollama/x").model,
    ):
        assert (other.terms.limit, other.api_key, other.is_free, "11434" in other.base_url) == (
            2,
            None,
            True,
            True,
        )
    assert plan("prompt: Go.", CUSTOM, base_url="http://127.0.0.1:8").model.api_key is None


HOSTED = {
    "OPENAI": "https://api.openai.com",
    "ANTHROPIC": "https://api.anthropic.com",
    "OPENROUTER": "https://openrouter.ai",
}
ORIGINS = [
    *HOSTED.values(),
    "http://api.openai.com",
    "https://api.openai.com.example.com",
    "https://api.openai.com@example.com",
    "https://lab.example.com",
    "https://lab.example.com:8443",
    "http://127.0.0.1:9",
]
NAMES = ["m", "lab/m", "openai/m", "anthropic/m", "openrouter/openai/m", "ollama/m", "${MODEL}"]
PROVIDER_NAMES = ["auto", "custom", "openai", "anthropic", "openrouter", "lab", "custom:Lab", "gpu"]


def any_url(chance):
    return chance.choice(ORIGINS) + chance.choice(["", "/v1", "/v2?a=b"])


def any_key(chance, name):
    return chance.choice([{"api_key": name}, {"key_env": name}])


def any_model(chance, key):
    choices = [
        {chance.choice(["name", "default"]): chance.choice(NAMES)},
        {"provider": chance.choice(PROVIDER_NAMES)},
        {"base_url": any_url(chance)},
        any_key(chance, key),
    ]
    return {
        name: value for each in choices if chance.random() < 0.5 for name, value in each.items()
    }


def origin(url):
    return "://".join(urlsplit(url)[:2])


def test_however_the_layers_combine_a_key_reaches_only_the_origin_it_was_given_for(
    plan, clean_environment
):
    """A layer's key is for the address that the model has before any later layer is added."""
    for name in "CONFIG", "JOB", "LAB", "GPU":
        clean_environment.setenv(name, name)
    clean_environment.setenv("MODEL", "anthropic/m")

    def resolve(config, written, **flags):
        job = {"prompt": "Go."} | ({"model": written} if written else {})
        return plan(json.dumps(job), json.dumps(config), **flags).model

    def address(config, model):
        """None where the layers so far name no address, so that the key is for any that follows."""
        found = resolve(config, model) or resolve(config, model | {"name": "m"})
        return found and found.base_url

    chance, sent = random.Random(0), Counter()
    for _ in range(600):
        lab, gpu, job = any_url(chance), any_url(chance), any_model(chance, "JOB")
        config = {
            "model": any_model(chance, "CONFIG") | {"spend_limit": 0},
            "providers": {"lab": {"api": lab, "default_model": "m", **any_key(chance, "LAB")}},
            "custom_providers": [{"name": "GPU", "base_url": gpu, **any_key(chance, "GPU")}],
        }
        flags = {"model": chance.choice(NAMES), "base_url": any_url(chance)}
        flags = {name: value for name, value in flags.items() if chance.random() < 0.3}
        model = resolve(config, job, **flags)
        if not model or not model.api_key:
            continue
        given_for = (HOSTED | {"LAB": lab, "GPU": gpu}).get(model.api_key)
        given_for = given_for or address(config, job if model.api_key == "JOB" else {})
        if given_for:
            assert origin(model.base_url) == origin(given_for), (config, job, flags)
            sent[model.api_key] += 1
    assert sent.keys() == {*HOSTED, "CONFIG", "JOB", "LAB", "GPU"}


def test_a_typo_under_the_shared_model_matters_only_to_jobs_with_a_model(faults, plan):
    config = "model: {name: ollama/m, spend_limt: 1}\nmcp_servers: {s: {command: s}}"
    assert "did you mean `spend_limit`" in faults("prompt: Go.", config)
    assert "did you mean `spend_limit`" in faults("prompt: Go.\nmodel: ollama/other", config)
    assert not faults("prompt: Go.\nsteps: [{tool: s/t}]", config)


@pytest.mark.parametrize("provider", ["openai", "anthropic", "google", "deepseek", "openrouter"])
def test_our_rates_give_the_price_lists_own_cost_and_a_hold_covers_it(provider):
    models = get_snapshot().find_provider(None, provider, None).models
    tariffs = [tariff for each in models if (tariff := listed_tariff(each.id, provider))]
    assert len(tariffs) > len(models) / 2
    now = datetime.now(UTC)
    for tariff in tariffs:
        for usage in Usage(1000, 70, 300, 200, 50), Usage(900_000, 70, 1000):
            rates, prices = tariff.rates(usage.input_tokens, now, {}), tariff.model.get_prices(now)
            assert (
                rates.cost(usage)
                == prices.calc_price(genai_prices.Usage(**asdict(usage)))["total_price"]
            )
            assert rates.worst_case(usage.input_tokens, usage.output_tokens) >= rates.cost(usage)
