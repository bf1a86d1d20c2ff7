"""The delay of the run's endpoints, beside mcp-proxy's and LiteLLM's.

They are other makers' programs, so all of this runs where only loopback can be reached.
"""

import http.client
import json
import os
import statistics
import subprocess
import sys
import time
from contextlib import closing
from itertools import count
from pathlib import Path
from urllib.parse import urlsplit

from tests.benchmarks.runs import under_two_budgets
from tests.rig.home import ROOT, Home, free_port, is_listening, wait_for

ROUNDS, CALLS_A_ROUND = 12, 50
KEY = "sk-made-up"
MODEL = "claude-sonnet-5-5"
_AGENT = 'echo "$CRON_RUNNER_MCP_URL $CRON_RUNNER_TOKEN" >draft; mv draft endpoint; exec sleep 900'
_UPSTREAM = """
import sys
from tests.rig.model import ScriptedModel
model = ScriptedModel(["Done."])
model.keeps_requests = False
print(model.url, flush=True)
sys.stdin.read()
"""


class Client:
    """One kept connection."""

    def __init__(self, url, key=KEY):
        self.path = urlsplit(url).path
        self.connection = http.client.HTTPConnection(urlsplit(url).netloc)
        self.headers = {"Content-Type": "application/json", "Authorization": f"Bearer {key}"}
        self.headers["Accept"] = "application/json, text/event-stream"
        self.ids = count(1)

    def post(self, body):
        self.connection.request("POST", self.path, body, self.headers)
        response = self.connection.getresponse()
        if session := response.getheader("mcp-session-id"):
            self.headers["mcp-session-id"] = session
        return response.read()

    def rpc(self, method, **params):
        number = {} if method.startswith("notifications") else {"id": next(self.ids)}
        return self.post(
            json.dumps({"jsonrpc": "2.0", "method": method, "params": params} | number).encode()
        )


def tool_caller(url, tool, key=KEY):
    client, me = Client(url, key), {"name": "bench", "version": "1"}
    client.rpc("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=me)
    client.rpc("notifications/initialized")

    def call():
        reply = client.rpc("tools/call", name=tool, arguments={"prompt": str(next(client.ids))})
        assert b'"done"' in reply, reply

    return call


def model_caller(url, key=KEY):
    """Sends what Claude Code's first request is like: 50 kB, most of it tools."""
    fields = {f"field_{n}": {"type": "string", "description": "What it is. " * 8} for n in range(6)}
    schema = {"type": "object", "properties": fields}
    tools = [
        {"name": f"tool_{n}", "description": "Does it. " * 130, "input_schema": schema}
        for n in range(20)
    ]
    request = {"model": MODEL, "max_tokens": 128_000, "stream": True, "tools": tools}
    request |= {"system": "Be good. " * 1000, "messages": [{"role": "user", "content": "Go."}]}
    client, body = Client(f"{url}/v1/messages", key), json.dumps(request).encode()

    def call():
        reply = client.post(body)
        assert b"message_stop" in reply, reply

    return call


def medians(**callers):
    """Each caller's median milliseconds, taken in turns after a round to warm up."""
    times = {name: [] for name in callers}
    for number in range(ROUNDS + 1):
        for name, call in callers.items():
            for _ in range(CALLS_A_ROUND):
                started = time.perf_counter()
                call()
                times[name] += [time.perf_counter() - started] if number else []
    return {name: statistics.median(each) * 1000 for name, each in times.items()}


def start_ours(home, upstream):
    under_two_budgets(home, upstream)
    model = {"name": f"anthropic/{MODEL}", "base_url": upstream.url, "api_key": KEY}
    agent = {"command": "sh", "args": ["-c", _AGENT]}
    home.job(mcp_servers=["shop"], agent=agent, model=model | {"spend_limit": 1000})
    runner = home.start("job", stderr=subprocess.DEVNULL)
    wait_for((home.path / "work/job/endpoint").exists)
    return runner, *(home.path / "work/job/endpoint").read_text().split()


def start_peer(home, name, *arguments, **env):
    port, quiet = free_port(), {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    command = ROOT / f".cache/{name}/bin/{name}", "--host", "127.0.0.1", "--port", port
    home.spawn(*command, *arguments, env=home.env | env, **quiet)
    wait_for(lambda: is_listening(port), seconds=120)
    return f"http://127.0.0.1:{port}"


def start_litellm(home, upstream):
    settings = {"model": f"anthropic/{MODEL}", "api_base": upstream.url, "api_key": KEY}
    config = {"model_list": [{"model_name": MODEL, "litellm_params": settings}]}
    path = home.write("litellm.yaml", config | {"general_settings": {"master_key": KEY}})
    offline = {
        f"LITELLM_LOCAL_{part}": "True" for part in ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS")
    }
    return start_peer(home, "litellm", "--config", path, "--telemetry", "False", **offline)


def measure_all(home):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    upstream = home.spawn(sys.executable, "-c", _UPSTREAM, cwd=ROOT, **pipes)
    upstream.url = upstream.stdout.readline().strip()
    runner, mcp_url, token = start_ours(home, upstream)
    proxy = start_peer(home, "mcp-proxy", "--", home.vendor()["command"], *home.vendor()["args"])
    tools = medians(
        ours=tool_caller(mcp_url, "shop__create_image", token),
        peer=tool_caller(f"{proxy}/mcp", "create_image"),
    )
    model = medians(
        direct=model_caller(upstream.url),
        ours=model_caller(mcp_url.removesuffix("/mcp"), token),
        peer=model_caller(start_litellm(home, upstream)),
    )
    each = (ROUNDS + 1) * CALLS_A_ROUND
    assert len(home.bill) == len(home.logged("call_charged")) == 2 * each
    peak = Path(f"/proc/{runner.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
    return {"tools": tools, "model": model, "mib": int(peak) / 1024}


def benchmark(new_home, score):
    inside = f"ip link set lo up && exec {sys.executable} -m {__name__}"
    env = {"PATH": os.environ["PATH"], "HOME": str(new_home().path)}
    printed = subprocess.check_output(["unshare", "-rn", "sh", "-c", inside], env=env, cwd=ROOT)
    tools, model, mib = json.loads(printed).values()
    figures = f"{tools['ours']:.2f} ms, mcp-proxy {tools['peer']:.2f} ms"
    score.note("A paid call through the MCP endpoint", figures, tools["peer"] / tools["ours"], 1)
    ours, peer = (model[name] - model["direct"] for name in ("ours", "peer"))
    figures = f"{ours:.2f} ms added, LiteLLM {peer:.1f} ms"
    score.note("A 50 kB streamed request through the model endpoint", figures, peer / ours, 10)
    score.note("The same run: peak memory", "", mib, at_most=100, unit=" MiB")


if __name__ == "__main__":
    with closing(Home(Path.home() / "home")) as scratch_home:
        print(json.dumps(measure_all(scratch_home)))
