"""A scripted model that can drive the real agents, and that keeps its own bill.

A script is a list of turns, the last of which repeats. A turn is the final text, or a list of
(tool, arguments) calls. A tool is found by the end of its name, wherever the agent offers it.
"""

import itertools
import json
import re
import threading
from decimal import Decimal

from tests.rig.model import PRICE
from tests.rig.streams import events_of
from tests.rig.web import Web

SUBTASK = "Do the subtask."
_SHELLS = {"Bash": "command", "exec_command": "cmd", "shell": "command"}
_SCHEMAS = {"input_schema", "parameters", "format"}


def shell(command):
    return "shell", command


class Upstream(Web):
    def __init__(self, script, output_tokens=50, subagents=()):
        """A reply uses `output_tokens`, or all of a lower cap. Subagents have their own script."""
        super().__init__()
        self.script = script
        self.subagents = subagents
        self.output_tokens = output_tokens
        self.billed = Decimal(0)
        self._billing = threading.Lock()
        self._serial = itertools.count()

    @property
    def requests(self):
        return [each.json for each in self.received]

    @property
    def heard(self):
        """All the text that it was sent."""
        return b"".join(each.body for each in self.received).decode()

    def respond(self, request):
        body = request.json
        api = request.path.partition("?")[0].rpartition("/")[2]
        cap = body.get("max_tokens") or body.get("max_output_tokens") or self.output_tokens
        if body.get("thinking", {}).get("budget_tokens", 0) >= cap:
            return 400, {"error": {"message": "max_tokens must be over the thinking budget"}}
        used = len(request.body) // 4, min(cap, self.output_tokens)
        cost = used[0] * PRICE["input_per_mtok"] + used[1] * PRICE["output_per_mtok"]
        with self._billing:
            self.billed += Decimal(cost).scaleb(-6)
        reply = {"messages": _message, "responses": _response}[api](self._turn(body), *used)
        reply |= {"id": f"reply_{next(self._serial)}", "model": body["model"]}
        return events_of(api, reply, body) if body.get("stream") else reply

    def _turn(self, body):
        history = body.get("messages") or body["input"]
        script = self.subagents if SUBTASK in json.dumps(history[0]) else self.script
        number = len(set(re.findall(r"call_turn(\d+)_", json.dumps(history))))
        turn = script[min(number, len(script) - 1)]
        if isinstance(turn, str):
            return turn
        tools = _offered(body)
        return [(f"call_turn{number}_{next(self._serial)}", *_call(tools, *each)) for each in turn]


def _offered(node, namespace=None):
    """Each tool's namespace by its name, with those in the history. A provider's go by type."""
    found = {}
    if isinstance(node, list):
        for item in node:
            found |= _offered(item, namespace)
    elif isinstance(node, dict):
        if node.keys() & _SCHEMAS:
            found[node.get("name") or node.get("type", "")] = namespace
        inner = node["name"] if node.get("type") == "namespace" else namespace
        found |= _offered([node.get("tools"), node.get("input")], inner)
    return found


def _call(tools, tool, arguments):
    """Return the namespace, name and arguments by which this agent reaches the tool."""
    if tool == "shell":
        tool = next((name for name in _SHELLS if name in tools), "exec_command")
        arguments = {_SHELLS[tool]: arguments}
    if name := next((name for name in tools if name.endswith(tool)), None):
        return tools[name], name, arguments
    if "exec" in tools:  # Codex's code mode, in which tools are called from JavaScript
        name = f"ALL_TOOLS.find(each => each.name.endsWith({json.dumps(tool)})).name"
        return tools["exec"], "exec", f"text(await tools[{name}]({json.dumps(arguments)}))"
    if "tool_search" in tools:
        return None, "tool_search", {"query": tool}
    return None, tool, arguments


def _message(turn, tokens_in, tokens_out):
    if isinstance(turn, str):
        content, reason = [{"type": "text", "text": turn}], "end_turn"
    else:
        reason = "tool_use"
        content = [
            {"type": "tool_use", "id": id, "name": name, "input": arguments}
            for id, _, name, arguments in turn
        ]
    usage = {"input_tokens": tokens_in, "output_tokens": tokens_out}
    head = {"type": "message", "role": "assistant"}
    return head | {"content": content, "stop_reason": reason, "usage": usage}


def _response(turn, tokens_in, tokens_out):
    if isinstance(turn, str):
        content = [{"type": "output_text", "text": turn, "annotations": []}]
        output = [{"type": "message", "id": "msg_1", "role": "assistant", "content": content}]
    else:
        output = [_item(*call) for call in turn]
    usage = {"input_tokens": tokens_in, "output_tokens": tokens_out}
    usage["total_tokens"] = tokens_in + tokens_out
    output = [item | {"status": "completed"} for item in output]
    head = {"object": "response", "created_at": 0, "status": "completed"}
    return head | {"output": output, "usage": usage}


def _item(id, namespace, name, arguments):
    if name == "tool_search":  # a turn that the script does not count
        item = {"type": "tool_search_call", "execution": "client", "arguments": arguments}
        return item | {"call_id": id.replace("turn", "search")}
    if isinstance(arguments, str):
        item = {"type": "custom_tool_call", "input": arguments}
    else:
        item = {"type": "function_call", "arguments": json.dumps(arguments)}
    return item | {"call_id": id, "name": name} | ({"namespace": namespace} if namespace else {})
