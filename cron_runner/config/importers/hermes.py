"""Translates the keys that Hermes uses for models, providers and approvals into ours."""

from cron_runner.config.parse.nodes import Node
from cron_runner.config.parse.settings import without_foreign_keys
from cron_runner.config.parse.values import COST_KEYS
from cron_runner.config.schema.model import ModelEntry
from cron_runner.config.variables import Variables, names_in

_APIS = {"chat_completions": "chat", "codex_responses": "responses"}
_APIS |= {"anthropic_messages": "messages"}
_MODEL_ALIASES = {"default": "name", "model": "name", "api_mode": "api"}
_MODEL_KEYS = {*ModelEntry.model_fields, *_MODEL_ALIASES, "key_env"}
_PROVIDER_ALIASES = {"api": "base_url", "url": "base_url", "transport": "api_mode"}
_PROVIDER_ALIASES |= {"default_model": "name", "model": "name"}
_PROVIDER_ALIASES |= {key: key for key in ("base_url", "api_key", "key_env", "api_mode")}
_CHECKED_FOR_TYPOS = {*COST_KEYS, "budgets", "price", "params", "max_output_tokens"}
_CHECKED_FOR_TYPOS |= {"provider", "base_url", "api_key"}


def default_model(config: Node) -> Node:
    """Return config.yaml's `model`, without the keys that only Hermes reads."""
    if isinstance(config["model"].value, dict):
        return without_foreign_keys(config["model"], _MODEL_KEYS, _CHECKED_FOR_TYPOS)
    return config["model"]


def model_layer(model: Node, variables: Variables) -> Node:
    """Rewrite a `model` value as a map of the keys that it sets, under our names."""
    if isinstance(model.value, str) and not model.fault:
        return model.with_value({"name": model})
    keys = {
        _MODEL_ALIASES.get(key, key): node
        for key, node in model.entries.items()
        if not node.is_unset or key not in _MODEL_KEYS or key in ModelEntry.never_empty
    }
    if variable := keys.pop("key_env", None):
        keys.setdefault("api_key", variable.with_value(f"${{{variable.value}}}"))
    if "api" in keys and (api := _APIS.get(str(variables.expand(keys["api"]).value).lower())):
        keys["api"] = keys["api"].with_value(api)
    return model.with_value(keys)


def provider_keys(config: Node, variables: Variables, name: str) -> dict[str, Node]:
    """Return the model keys that `providers` or `custom_providers` give a provider, if any."""
    entries = list(config["providers"].entries.items())
    if isinstance(listed := config["custom_providers"].value, list):
        entries += [("", node) for node in listed]
    for label, entry in entries:
        if name in (label.lower(), str(entry["name"].value).lower().replace(" ", "-")):
            known = entry.only(_PROVIDER_ALIASES).entries
            keys = {_PROVIDER_ALIASES[key]: node for key, node in known.items()}
            return model_layer(entry.with_value(keys), variables).entries
    return {}


def key_variables(config: Node, job_model: Node) -> set[str]:
    """Return the variables from which any model or provider takes its key."""
    names = set()
    for section in config["model"], config["providers"], config["custom_providers"], job_model:
        for node in section.walk():
            names |= names_in(node["api_key"]) | {str(node["key_env"].value)}
    return names


def approved_tools(config: Node) -> list[str]:
    """Return the tools in `command_allowlist`, each as SERVER/TOOL."""
    listed = config["command_allowlist"].data()
    entries = map(str, listed) if isinstance(listed, list) else []
    return [entry.removeprefix("mcp:") for entry in entries if entry.startswith("mcp:")]
