"""The `demo` provider's make-believe model. It asks for four pictures, and never finishes."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

PICTURES = ("dawn", "noon", "dusk", "midnight")
OUTPUT_TOKENS = 1000


@contextmanager
def serving() -> Iterator[str]:
    """Serve the model on loopback for the length of the block, and yield its base URL."""
    with ThreadingTCPServer(("127.0.0.1", 0), _Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}/v1"
        finally:
            server.shutdown()


def reply_to(request: dict[str, Any]) -> dict[str, Any]:
    """Answer a Chat Completions request: first with the pictures, then ever with the bill."""
    turn = sum(message["role"] == "assistant" for message in request["messages"])
    tool, arguments = "create_image", [{"prompt": prompt} for prompt in PICTURES]
    if turn:
        tool, arguments = "get_bill", [{}]
    offered = (each["function"]["name"] for each in request.get("tools", ()))
    name = next((each for each in offered if each.endswith(tool)), tool)
    calls = [
        {
            "id": f"call_{turn}_{number}",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(each)},
        }
        for number, each in enumerate(arguments)
    ]
    message = {"role": "assistant", "content": None, "tool_calls": calls}
    tokens = min(request.get("max_tokens", OUTPUT_TOKENS), OUTPUT_TOKENS)
    return {
        "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}],
        "usage": {"prompt_tokens": len(json.dumps(request)) // 4, "completion_tokens": tokens},
    }


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        try:
            reply = reply_to(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        except (LookupError, TypeError, ValueError):
            return self.send_error(400, "The demo model speaks only Chat Completions")
        body = json.dumps(reply).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        """Stay off stderr, which carries the run's events."""
