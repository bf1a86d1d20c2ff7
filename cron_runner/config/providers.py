"""The model providers that are known by name."""

from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlsplit

ApiName = Literal["chat", "responses", "messages"]


@dataclass(frozen=True)
class Provider:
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
    "custom": Provider(""),
}

KEY_VARIABLES = frozenset(name for each in PROVIDERS.values() for name in each.key_variables)


def provider_at(url: str) -> str:
    """The hosted provider that a URL belongs to. Anything on loopback may be a proxy."""
    hosted = (name for name, each in PROVIDERS.items() if each.key_variables and each.owns(url))
    return next(hosted, "custom")
