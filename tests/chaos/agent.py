"""A command agent for the soak. Standard library only.

Its argument is a list of waves, whose actions all start at once: a tool call, a model request, or
leaving with the others in flight. It saves its environment, which must hold no real key.
"""

import json
import os
import sys
import threading
import time
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from itertools import count
from urllib.parse import urlsplit

PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}
ENDPOINT = urlsplit(os.environ["CRON_RUNNER_MCP_URL"])
HEADERS = {
    "Authorization": f"Bearer {os.environ['CRON_RUNNER_TOKEN']}",
    "Accept": "application/json, text/event-stream",
    "Content-Type": "application/json",
}
ids = count(1)


def post(path, body, hangs_up):
    with suppress(OSError, HTTPException), closing(HTTPConnection(ENDPOINT.netloc)) as connection:
        connection.request("POST", path, json.dumps(body), HEADERS)
        if hangs_up:
            time.sleep(0.02)
        else:
            with open("replies", "ab") as replies:
                replies.write(connection.getresponse().read())


def call_tool(name, arguments, hangs_up):
    params = {"name": name, "arguments": arguments}
    request = {"jsonrpc": "2.0", "id": next(ids), "method": "tools/call", "params": params}
    post(ENDPOINT.path, request, hangs_up)


def ask_model(api, is_streamed, cap, hangs_up):
    history = "input" if api == "responses" else "messages"
    request = {"model": os.environ["CRON_RUNNER_MODEL"], "stream": is_streamed}
    request[history] = [{"role": "user", "content": "Go on."}]
    if cap:
        request["max_output_tokens" if api == "responses" else "max_tokens"] = cap
    post(PATHS[api], request, hangs_up)


def leave(seconds, code):
    time.sleep(seconds)
    open("left-early", "w").close()
    os._exit(code)


with open("environment", "w") as file:
    json.dump(dict(os.environ), file)
for wave in json.loads(sys.argv[1]):
    threads = [threading.Thread(target=globals()[name], kwargs=keys) for name, keys in wave]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
print("Done.")
