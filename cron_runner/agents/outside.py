"""What the agents that are other programs share: the run's tools, offered over MCP."""

import base64
from typing import Any

import msgspec
from mcp import types

from cron_runner.agents import prompts
from cron_runner.agents.folder import RunFolder
from cron_runner.agents.rendering import render_block
from cron_runner.config.plan import Plan
from cron_runner.endpoints.mcp import McpEndpoint, Message
from cron_runner.gateway.gateway import Gateway
from cron_runner.gateway.tools import Tool, by_alias
from cron_runner.redaction import Secrets
from cron_runner.spend.calls import Call
from cron_runner.tool_result import ToolResult

_AS_SENT: dict[str, Any] = {"mode": "json", "by_alias": True, "exclude_none": True}


def mcp_endpoint(plan: Plan, gateway: Gateway, folder: RunFolder) -> McpEndpoint:
    """Offer each tool as SERVER__TOOL, and keep what it returns in the run's folder."""
    # Given structured content, Claude Code drops the text beside it, and Codex the images too.
    drops_content = bool(plan.agent and plan.agent.entry.kind != "command")

    def record(name: str, arguments: Any, result: ToolResult, sent: Call | None) -> Message:
        paths: dict[str, str] = {}
        parts = [render_block(block, folder.files.save, paths) for block in result.blocks]
        noted = {"name": name, "arguments": arguments, "outcome": result.outcome, "parts": parts}
        if result.structured and not paths:
            noted["structured"] = result.structured
        if sent and not sent.rule.is_harmless:
            noted["fingerprint"] = sent.fingerprint
        folder.note("call", **noted)
        content = [_masked(block.model_dump(**_AS_SENT), folder.secrets) for block in result.blocks]
        for block, part in zip(content[:], parts, strict=False):
            if "data" in block or "blob" in block.get("resource", ()):  # say where it was saved
                content.append({"type": "text", "text": part})
        reply = {"content": content, "isError": result.outcome != "ok"}
        has_files = len(content) > len(parts)
        if result.structured and has_files and drops_content:
            text = msgspec.json.encode(folder.secrets.scrub_json(result.structured)).decode()
            for encoded, path in paths.items():
                text = text.replace(encoded, path)
            content.append({"type": "text", "text": text})
        elif isinstance(result.structured, dict):
            reply["structuredContent"] = folder.secrets.scrub_json(result.structured)
        return reply

    bought = [each for each in folder.history.outside_calls if each["outcome"] == "ok"]

    def recall(name: str, arguments: Any) -> ToolResult | None:
        """Return what an earlier run of the item got for the same call, once for each time."""
        for each in bought:
            if (each["name"], each["arguments"]) == (name, folder.secrets.scrub_json(arguments)):
                bought.remove(each)
                blocks = [types.TextContent(type="text", text=part) for part in each["parts"]]
                return ToolResult("ok", blocks, each.get("structured"))
        return None

    parts = [terms_of(gateway), prompts.REFUSALS, prompts.instructions(gateway)]
    return McpEndpoint(gateway, "\n\n".join(filter(None, parts)), record, recall)


def terms_of(gateway: Gateway) -> str:
    """Describe the prices and the limits, with the tools under the names that they have here."""
    return prompts.terms(_offered(gateway), gateway)


def _offered(gateway: Gateway) -> dict[str, Tool]:
    return by_alias(gateway.tools, for_a_program=True)


def _masked(block: dict[str, Any], secrets: Secrets) -> dict[str, Any]:
    masked: dict[str, Any] = {}
    for key, value in block.items():
        if key == "resource":
            masked[key] = _masked(value, secrets)
        elif key in ("data", "blob"):
            masked[key] = _masked_file(value, secrets)
        else:
            masked[key] = secrets.scrub_json(value)
    return masked


def _masked_file(encoded: str, secrets: Secrets) -> str:
    """Mask a text file. One with no secret stays as it was written, even as a `data:` URL."""
    head, mark, data = encoded.rpartition("base64,")
    try:
        content = base64.b64decode(data + "==")
    except ValueError:
        return secrets.scrub(encoded)
    if (masked := secrets.scrub_file(content)) == content:
        return secrets.scrub(encoded)
    return head + mark + base64.b64encode(masked).decode()
