"""Resolves a job's `agent`: the program that does its task in place of the built-in loop."""

from cron_runner.config.parse.nodes import Node
from cron_runner.config.parse.settings import validate
from cron_runner.config.resolve.layers import ServerResolver, check_relative_paths, note_secrets
from cron_runner.config.resolve.model import Model
from cron_runner.config.schema.servers import AgentEntry, Program

_APIS = {"claude": "messages", "codex": "responses"}
_SET_BY_THE_RUN = {"ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_BASE_URL"}
_SET_BY_THE_RUN |= {"CLAUDE_CODE_OAUTH_TOKEN", "CODEX_API_KEY", "OPENAI_API_KEY", "OPENAI_BASE_URL"}


class AgentProgram(Program, frozen=True, kw_only=True):
    entry: AgentEntry
    model_name: str | None = None


def resolve_agent(node: Node, resolver: ServerResolver) -> AgentProgram:
    """Read `claude`, `codex` or a map."""
    if isinstance(node.value, str) and not node.fault:
        if node.value.strip().lower() not in _APIS:
            raise node.error(
                f"{node.value!r:.80} is no agent that we know; write claude or codex, or a map "
                "such as {command: python, args: [agent.py]}"
            )
        node = node.with_value({"kind": node.with_value(node.value.strip())})
    entry = validate(AgentEntry, resolver.variables.expand(node))
    if not entry.command:
        if entry.kind == "command":
            raise node.error("needs a `command`, or `kind: claude` or `kind: codex`; add one")
        entry = entry.model_copy(update={"command": entry.kind})
    note_secrets(entry, resolver.variables.secrets)
    assert resolver.work_dir
    if entry.cwd is None:
        check_relative_paths(entry, resolver.home, resolver.work_dir, node)
    names = resolver.variables.dotenv.keys() - {*resolver.model_keys, *_SET_BY_THE_RUN}
    return AgentProgram(
        name="agent",
        entry=entry,
        home=resolver.home,
        work_dir=resolver.work_dir,
        dotenv_names=names,
    )


def check_agent(
    agent: AgentProgram, node: Node, model: Model | None, resolver: ServerResolver
) -> None:
    """Raise `ConfigError` if the agent could not use the metered model, or could go around it."""
    entry = agent.entry
    keys = {resolver.variables.peek(name) for name in resolver.model_keys}
    remedy = "remove it and give the job a `model`, or set `login: true` to leave tokens unmetered"
    if model:
        _check_api(entry.kind, node, model)
        keys.add(model.api_key)
        remedy = "remove it, as the run gives the agent an address and a token of its own"
    real_keys = [key for key in keys if key and resolver.variables.secrets.scrub(key) != key]
    for name, value in entry.env.items():
        if name in _SET_BY_THE_RUN or any(key in value for key in real_keys):
            raise node["env"][name].error(f"would let the agent go around the limits; {remedy}")
    if any(key in argument for key in real_keys for argument in entry.args):
        raise node["args"].error(f"holds a model's real key; {remedy}")


def _check_api(kind: str, node: Node, model: Model) -> None:
    if (api := _APIS.get(kind, model.api)) != model.api:
        raise node.error(
            f"{kind} speaks the {api} API, and {model.label} is set to {model.api}; "
            f"choose another model or, if its endpoint speaks that too, add `api: {api}` to it"
        )
