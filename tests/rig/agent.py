"""Lets a test play a job's agent: a shell script hands over its environment, and waits."""

import http.client
import json
import os
import threading
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass
from urllib.parse import urlsplit

from tests.rig.home import wait_for

PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}

_SCRIPT = """
cat > prompt; mkfifo words; env -0 > draft; mv draft environment
echo "$OPENING"; read code answer < words; echo "$answer"; exit $code
"""


def shell(script, **keys):
    return {"command": "sh", "args": ["-c", script], **keys}


def request_for(api, text="Hello.", **fields):
    history = {"input" if api == "responses" else "messages": [{"role": "user", "content": text}]}
    return {"model": "scripted", **history, **fields}


def tool_call(tool, arguments, id=1, **params):
    params |= {"name": f"shop__{tool}", "arguments": arguments}
    return {"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}


def in_background(function, *arguments, **options):
    future = Future()

    def work():
        try:
            future.set_result(function(*arguments, **options))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future


@dataclass
class Reply:
    status: int
    headers: dict
    body: bytes

    @property
    def events(self):
        lines = self.body.splitlines()
        return [json.loads(line[5:]) for line in lines if line.startswith(b"data: {")]

    @property
    def json(self):
        """The document, or a stream's last event."""
        return self.events[-1] if self.events else json.loads(self.body)


class PlayedAgent:
    """Writes a job, starts it, and waits for its agent."""

    def __init__(self, home, name="job", opening="", **keys):
        env = {"TEST_HOME": str(home.path), "OPENING": opening}
        home.job(name, agent=shell(_SCRIPT, env=env), **keys)
        self.home, self.folder = home, home.path / "work" / name
        self.process = home.start(name)
        # Read from the start, or a long log would fill the pipe.
        self._outcome = in_background(home.finish, self.process)
        written = self.folder / "environment"
        wait_for(lambda: written.exists() or self._outcome.done())
        assert written.exists(), self.outcome().stderr
        self.env = dict(each.split("=", 1) for each in written.read_text().split("\0") if each)
        self.token = self.env["CRON_RUNNER_TOKEN"]
        self.port = urlsplit(self.env["CRON_RUNNER_MCP_URL"]).port

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)

    def begin(self, path, body, headers=(), method="POST"):
        """Send a request, and return its connection."""
        usual = {"authorization": f"Bearer {self.token}", "accept": "application/json"}
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        connection = self.connect()
        connection.request(method, path, content, usual | dict(headers))
        return connection

    def send(self, *request, **options):
        return reply_on(self.begin(*request, **options))

    def ask(self, api="chat", text="Hello.", **fields):
        return self.send(PATHS[api], request_for(api, text, **fields))

    def call(self, tool, arguments):
        return self.send("/mcp", tool_call(tool, arguments)).json["result"]

    def catch_up(self):
        """Return once the runner has taken in all that was sent before."""
        for _ in range(2):
            assert self.send("/mcp", {"id": 0, "method": "ping"}).status == 200

    def exit(self, code=0, answer="Done."):
        pipe = os.open(self.folder / "words", os.O_WRONLY)
        os.write(pipe, f"{code} {answer}\n".encode())
        os.close(pipe)

    def outcome(self):
        return self._outcome.result()

    def leave(self, code=0, answer="Done."):
        self.exit(code, answer)
        return self.outcome()


def reply_on(connection):
    with closing(connection):
        response = connection.getresponse()
        headers = {name.lower(): value for name, value in response.getheaders()}
        return Reply(response.status, headers, response.read())
