"""The model providers that are known by name."""

from ipaddress import ip_address
from urllib.parse import urlsplit

from msgspec import Struct

from cron_runner.spend.usage import ApiName

_OLLAMA_CLOUD = (":cloud", "-cloud")
_PRIVATE_DOMAINS = (".internal", ".local", ".lan", ".home.arpa", ".svc")


class Provider(Struct, frozen=True):
    base_url: str
    key_variables: tuple[str, ...] = ()
    api: ApiName = "chat"
    price_list_id: str | None = None
    """Its name in genai-prices."""
    is_free: bool = False

    def owns(self, url: str) -> bool:
        return urlsplit(url.lower())[:2] == urlsplit(self.base_url)[:2]


PROVIDERS = {
    "openai": Provider("https://api.openai.com/v1", ("OPENAI_API_KEY",), "responses", "openai"),
    "anthropic": Provider(
        "https://api.anthropic.com/v1", ("ANTHROPIC_API_KEY",), "messages", "anthropic"
    ),
    "openrouter": Provider(
        "https://openrouter.ai/api/v1", ("OPENROUTER_API_KEY",), "chat", "openrouter"
    ),
    "gemini": Provider(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        "chat",
        "google",
    ),
    "deepseek": Provider("https://api.deepseek.com/v1", ("DEEPSEEK_API_KEY",), "chat", "deepseek"),
    "ollama": Provider("http://127.0.0.1:11434/v1", is_free=True),
    "llamacpp": Provider("http://127.0.0.1:8080/v1", is_free=True),
    "demo": Provider("http://127.0.0.1/v1", is_free=True),  # each run serves its own
    "custom": Provider(""),
}

KEY_VARIABLES = frozenset(name for each in PROVIDERS.values() for name in each.key_variables)


def provider_at(url: str) -> str:
    """Return the hosted provider at a URL, or "custom". Anything on loopback may be a proxy."""
    hosted = (name for name, each in PROVIDERS.items() if each.key_variables and each.owns(url))
    return next(hosted, "custom")


def is_asked_to_cache(provider: str, name: str, api: ApiName) -> bool:
    """Whether requests ask for Anthropic's prompt cache. OpenRouter's aliases start with `~`."""
    is_routed = provider == "openrouter" and name.removeprefix("~").startswith("anthropic/")
    return api == "messages" or is_routed


def is_ollama_cloud(name: str, provider: str, host: str) -> bool:
    has_cloud_name = provider in ("ollama", "custom") and name.lower().endswith(_OLLAMA_CLOUD)
    return has_cloud_name or is_under(host, "ollama.com")


def host_of(url: str) -> str:
    return (urlsplit(url).hostname or "").rstrip(".")


def is_under(host: str, domain: str) -> bool:
    return host == domain or host.endswith(f".{domain}")


def is_loopback(host: str) -> bool:
    try:
        address = ip_address(host)
    except ValueError:
        return is_under(host, "localhost")
    return address.is_loopback or address.is_unspecified


def is_private(host: str) -> bool:
    """Whether the host is on this machine or a private network, judged by its name alone."""
    try:
        return not ip_address(host).is_global
    except ValueError:
        return is_loopback(host) or "." not in host or host.endswith(_PRIVATE_DOMAINS)
