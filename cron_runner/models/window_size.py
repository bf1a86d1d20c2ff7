"""Finds a model's window: from the job, from a local server itself, or from the price list."""

from contextlib import suppress
from typing import Any

import anyio
import httpx2

from cron_runner.config.resolve.model import Model
from cron_runner.config.resolve.model_prices import listed_window
from cron_runner.config.resolve.providers import host_of, is_ollama_cloud, is_private
from cron_runner.models.turns import bearer
from cron_runner.spend.json_values import as_json, look_up

OLLAMA_WINDOW = 4096
"""What Ollama gives a model on most machines. Past it, it drops messages with no error."""
_PATIENCE_SECONDS = 2
_WINDOW_FIELDS = ("meta.n_ctx", "max_model_len", "context_length")


async def find_window(model: Model, client: httpx2.AsyncClient, *, is_loaded: bool) -> int | None:
    """Return the window in tokens, if it is known. `is_loaded` says that the model has replied."""
    if model.entry.context_window or model.provider == "demo":
        return model.entry.context_window
    if model.is_ollama:
        return await _ask_ollama(model, client, is_loaded)
    if model.provider == "llamacpp":
        return await _ask_server(model, client, is_loaded) or listed_window(model.pricing)
    if (listed := listed_window(model.pricing)) or not is_private(host_of(model.base_url)):
        return listed
    return await _ask_server(model, client, is_loaded)


async def _ask_ollama(model: Model, client: httpx2.AsyncClient, is_loaded: bool) -> int | None:
    if is_ollama_cloud(model.name, "ollama", host_of(model.base_url)):
        return listed_window(model.pricing)  # its cloud gives a model all of its window
    running = await _get(model, client, f"{_root(model)}/api/ps")
    names = model.name.lower(), f"{model.name.lower()}:latest"
    for entry in _entries(running, "models"):
        if str(look_up(entry, "name")).lower() in names and (window := _window_in(entry)):
            return window
    return OLLAMA_WINDOW if is_loaded else None


async def _ask_server(model: Model, client: httpx2.AsyncClient, is_loaded: bool) -> int | None:
    entries = _entries(await _get(model, client, model.url_of("models")), "data")
    named = [each for each in entries if look_up(each, "id") == model.name]
    # llama.cpp serves its one model under any name.
    candidates = entries if len(entries) == 1 else named
    if candidates and (window := _window_in(candidates[0])):
        return window
    owners = [look_up(each, "owned_by") for each in entries]
    if "library" in owners:  # as Ollama lists its models
        return await _ask_ollama(model, client, is_loaded)
    if model.provider == "llamacpp" or "llamacpp" in owners:
        properties = await _get(model, client, f"{_root(model)}/props")
        return _size(look_up(properties, "default_generation_settings.n_ctx"))
    return None


async def _get(model: Model, client: httpx2.AsyncClient, url: str) -> Any:
    with anyio.move_on_after(_PATIENCE_SECONDS), suppress(httpx2.HTTPError, httpx2.InvalidURL):
        response = await client.get(url, headers=bearer(model.api_key))
        return as_json(response.content) if response.is_success else None
    return None


def _root(model: Model) -> str:
    return model.base_url.partition("?")[0].rstrip("/").removesuffix("/v1")


def _entries(document: Any, key: str) -> list[Any]:
    entries = look_up(document, key)
    return entries if isinstance(entries, list) else []


def _window_in(entry: Any) -> int | None:
    return next(filter(None, (_size(look_up(entry, path)) for path in _WINDOW_FIELDS)), None)


def _size(value: Any) -> int | None:
    return value if type(value) is int and value > 0 else None
