"""A small agent that uses both of a run's endpoints, with the standard library alone.

It knows nothing of prices or limits. Copy it to start a script of your own, for a model that
speaks Chat Completions.
"""

import json
import os
import sys
from itertools import count
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

_ids = count(1)


def post(url: str, token: str, body: dict[str, Any]) -> Any:
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    with urlopen(Request(url, json.dumps(body).encode(), headers)) as response:
        return json.load(response)


def ask_gate(method: str, **params: Any) -> Any:
    request = {"jsonrpc": "2.0", "id": next(_ids), "method": method, "params": params}
    reply = post(os.environ["CRON_RUNNER_MCP_URL"], os.environ["CRON_RUNNER_TOKEN"], request)
    return reply.get("result") or {"content": [{"text": reply["error"]["message"]}]}


def ask_model(messages: list[Any], tools: list[Any]) -> Any:
    url = f"{os.environ['OPENAI_BASE_URL']}/chat/completions"
    request = {"model": os.environ["CRON_RUNNER_MODEL"], "messages": messages, "tools": tools}
    return post(url, os.environ["OPENAI_API_KEY"], request)["choices"][0]["message"]


def as_function(tool: dict[str, Any]) -> dict[str, Any]:
    function = {"name": tool["name"], "description": tool.get("description", "")}
    return {"type": "function", "function": function | {"parameters": tool["inputSchema"]}}


def call_tool(call: dict[str, Any]) -> dict[str, Any]:
    name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"] or "{}")
    result = ask_gate("tools/call", name=name, arguments=arguments)
    text = "\n".join(block["text"] for block in result["content"] if "text" in block)
    return {"role": "tool", "tool_call_id": call["id"], "content": text}


def main() -> None:
    tools = [as_function(tool) for tool in ask_gate("tools/list")["tools"]]
    messages = [{"role": "user", "content": sys.stdin.read()}]
    while True:
        try:
            reply = ask_model(messages, tools)
        except HTTPError as error:
            print(f"I had to stop: my request to the model got HTTP {error.code}.")
            sys.exit(1)
        if not reply.get("tool_calls"):
            print(reply["content"])
            return
        messages += [reply, *map(call_tool, reply["tool_calls"])]


if __name__ == "__main__":
    main()
