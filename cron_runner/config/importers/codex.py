"""Translates a server's entry in Codex's config.toml into our keys."""

from cron_runner.config.parse.nodes import Node
from cron_runner.config.parse.values import in_seconds

_RENAMED = {"startup_timeout_sec": "connect_timeout", "tool_timeout_sec": "timeout"}


def server_keys(node: Node) -> Node:
    keys = {_RENAMED.get(key, key): value for key, value in node.entries.items()}
    if node.sets("startup_timeout_ms"):
        keys.setdefault("connect_timeout", in_seconds(node["startup_timeout_ms"]))
    if node.sets("env_vars"):
        names = [each["name"] if each.sets("name") else each for each in node["env_vars"].items]
        passed = {str(name.value): _if_set(name) for name in names}
        keys["env"] = node["env"].with_value(passed | node["env"].entries)
    if headers := _headers(node):
        keys["headers"] = node["http_headers"].with_value(node["headers"].entries | headers)
    if node.sets("scopes"):
        keys["oauth"] = node["oauth"].with_value(node["oauth"].entries | {"scopes": node["scopes"]})
    for key in "experimental_environment", "environment_id":
        if node[key].value not in (None, "local"):
            raise node[key].error("servers start only on this host; remove the key")
    return node.with_value(keys)


def _headers(node: Node) -> dict[str, Node]:
    headers = dict(node["http_headers"].entries)
    headers |= {name: _if_set(each) for name, each in node["env_http_headers"].entries.items()}
    for key, form in ("bearer_token", "Bearer {}"), ("bearer_token_env_var", "Bearer ${{{}}}"):
        if node.sets(key):
            headers["Authorization"] = node[key].with_value(form.format(node[key].value))
    return headers


def _if_set(variable: Node) -> Node:
    """Refer to a variable that Codex can do without."""
    return variable.with_value(f"${{{variable.value}:-}}")
