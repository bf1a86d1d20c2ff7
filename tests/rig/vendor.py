"""A paid MCP server that keeps its own bill, on stdio or HTTP. Standard library only.

Each tools/call that it receives is appended to BILL before anything else happens, so the file is
a record of what was really sent. A call's `fault` argument makes it misbehave.
"""

import argparse
import base64
import json
import os
import signal
import sys
import threading
import time

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("bill")
parser.add_argument("--tools", type=json.loads, help="the tool list, in place of the usual one")
parser.add_argument("--extra-tools", type=int, default=0)
parser.add_argument("--page-size", type=int, default=10_000)
parser.add_argument("--start-delay", type=float, default=0)
parser.add_argument("--stubborn", action="store_true", help="ignore EOF and SIGTERM")
parser.add_argument("--children", action="store_true", help="start two, one in its own session")
parser.add_argument("--exit-on-probe", action="store_true")
parser.add_argument("--http", action="store_true", help="print a URL; serve until stdin closes")
parser.add_argument("--oauth", action="store_true")
parser.add_argument("--port", type=int, default=0)
parser.add_argument("--sessions", action="store_true")
parser.add_argument("--stateless", action="store_true", help="speak only the 2026 protocol")
parser.add_argument("--instructions")
parser.add_argument("--empty-cursor", choices=["goes-on", "ends"], help="after the first page")
parser.add_argument("--refuse", type=json.loads, default=[], help="the first requests' statuses")
parser.add_argument("--tls", help="a file with the certificate and key, to serve HTTPS")
parser.add_argument("--client-ca", help="require a client certificate from this authority")
options = parser.parse_args()


def tool(name, read_only=False, **properties):
    schema = {"type": "object", "properties": {k: {"type": v} for k, v in properties.items()}}
    hints = {"annotations": {"readOnlyHint": True}} if read_only else {}
    return {"name": name, "description": f"The vendor's {name}.", "inputSchema": schema, **hints}


USUAL = [
    tool("create_image", prompt="string"),
    tool("animate", prompt="string"),
    tool("crawl", url="string", limit="integer"),
    tool("search", read_only=True, query="string", depth="string"),
    tool("get_status", read_only=True),
    tool("check_balance", read_only=True),
]
TOOLS = USUAL if options.tools is None else options.tools
TOOLS = [tool(each) if isinstance(each, str) else each for each in TOOLS]
TOOLS += [tool(f"extra_{number}", text="string") for number in range(options.extra_tools)]
bill = os.open(options.bill, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
writing = threading.Lock()
balance, balance_delay = 1000, 0


def text(words, **more):
    return {"content": [{"type": "text", "text": words}], **more}


def record(params):
    entry = {"tool": params["name"], "arguments": params.get("arguments") or {}}
    entry |= {"run_id": os.environ.get("CRON_RUNNER_RUN_ID"), "pid": os.getpid(), "at": time.time()}
    if "requestState" not in params:  # which goes on with a call that is on the bill
        os.write(bill, (json.dumps(entry) + "\n").encode())
    return entry["tool"], entry["arguments"]


def run_shell(script):
    import subprocess  # slow to import, and the benchmarks start many servers

    shell = subprocess.run(
        script, shell=True, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    if shell.returncode:
        return text(shell.stderr, isError=True)
    return text(shell.stdout or "done")


def announce(arguments, params, notify):
    """Send the notifications that a call asks for."""
    for number in range(arguments.get("ticks", 0)):
        time.sleep(0.1)
        note = {"progressToken": params["_meta"]["progressToken"], "progress": number}
        notify({"jsonrpc": "2.0", "method": "notifications/progress", "params": note})
    if "new_tools" in arguments:
        TOOLS[:] = [tool(e) if isinstance(e, str) else e for e in arguments["new_tools"]]
        notify({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"})


def read_resource(uri):
    """Serve `shop://text/SIZE`, `shop://image/SIZE` and `shop://never`."""
    kind, _, size = uri.removeprefix("shop://").partition("/")
    if kind == "never":
        time.sleep(600)
    if kind == "text":
        return {"result": {"contents": [{"uri": uri, "text": "r" * int(size)}]}}
    if kind == "image":
        blob = base64.b64encode(b"p" * int(size)).decode()
        return {"result": {"contents": [{"uri": uri, "blob": blob}]}}
    return {"error": {"code": -32002, "message": "Resource not found"}}


def list_tools(cursor):
    start = int(cursor or 0)
    if cursor == "" and options.empty_cursor == "goes-on":
        start = options.page_size
    end = start + options.page_size
    more = {"nextCursor": str(end)} if end < len(TOOLS) else {}
    if start == 0 and options.empty_cursor:
        more = {"nextCursor": ""}
    return {"tools": TOOLS[start:end], **more}


def call(name, arguments):
    global balance, balance_delay
    time.sleep(arguments.get("seconds", 0))
    while "wait_for" in arguments and not os.path.exists(arguments["wait_for"]):
        time.sleep(0.01)
    balance -= arguments.get("true_cost", 0)
    balance_delay = arguments.get("balance_delay", balance_delay)
    match arguments.get("fault"):
        case "die":
            os._exit(1)
        case "error":
            return text("out of stock", isError=True)
        case "flood":
            for _ in range(2000):
                write("not JSON " * 100)
                print("noise " * 100, file=sys.stderr)
        case "leak":
            print(f"using the key {os.environ['VENDOR_KEY']}", file=sys.stderr, flush=True)
            return text(f"bad key {os.environ['VENDOR_KEY']}", isError=True)
    if "image_bytes" in arguments:
        data = base64.b64encode(b"\x89PNG" + b"x" * arguments["image_bytes"]).decode()
        image = {"type": "image", "data": data, "mimeType": "image/png"}
        return {"content": [image], "structuredContent": {"id": 7, "png": data}}
    if "shell" in arguments:
        return run_shell(arguments["shell"])
    if name == "check_balance":
        time.sleep(balance_delay)
        return text(json.dumps({"balance": balance}))
    if arguments.get("show_environment"):
        return text(json.dumps({"env": dict(os.environ), "cwd": os.getcwd()}))
    return arguments.get("result") or text("x" * arguments.get("size", 0) or "done")


def answer(request, received=None, notify=None):
    reply = reply_to(request, received, notify)
    if options.stateless and "result" in reply:
        usual = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
        reply["result"] = usual | reply["result"]
    return reply


def reply_to(request, received, notify):
    params, reply = request.get("params") or {}, {"jsonrpc": "2.0", "id": request["id"]}
    hello = {"capabilities": {"tools": {}, "resources": {}}}
    hello |= {"instructions": options.instructions} if options.instructions else {}
    match request["method"]:
        case "initialize" if not options.stateless:
            hello |= {"protocolVersion": "2025-06-18"}
            return reply | {"result": hello | {"serverInfo": {"name": "vendor", "version": "1"}}}
        case "server/discover" if options.stateless:
            return reply | {"result": hello | {"supportedVersions": ["2026-07-28"]}}
        case "tools/list":
            return reply | {"result": list_tools(params.get("cursor"))}
        case "resources/read":
            return reply | read_resource(params["uri"])
        case "tools/call" if int(params.get("requestState", 0)) < received[1].get("rounds", 0):
            state = str(int(params.get("requestState", 0)) + 1)
            return reply | {"result": {"resultType": "input_required", "requestState": state}}
        case "tools/call" if "error_code" in received[1]:
            return reply | {"error": {"code": received[1]["error_code"], "message": "It failed."}}
        case "tools/call":
            announce(received[1], params, notify)
            return reply | {"result": call(*received)}
        case "ping":
            return reply | {"result": {}}
        case "server/discover" if options.exit_on_probe:
            os._exit(1)
    return reply | {"error": {"code": -32601, "message": "Method not found"}}


def write(line):
    with writing:
        sys.stdout.write(line + "\n")
        sys.stdout.flush()


def serve_stdio():
    def reply(request, received):
        write(json.dumps(answer(request, received, lambda note: write(json.dumps(note)))))

    for line in sys.stdin:
        request = json.loads(line)
        if "id" not in request or "method" not in request:
            continue
        received = record(request["params"]) if request["method"] == "tools/call" else None
        if received and received[1].get("fault") == "deaf":
            reply(request, received)
            time.sleep(600)
        elif received and "seconds" in received[1]:
            threading.Thread(target=reply, args=(request, received), daemon=True).start()
        else:
            reply(request, received)


if options.stubborn:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
for own_session in (False, True) if options.children else ():
    os.posix_spawnp("sleep", ["sleep", "600"], os.environ, setsid=own_session)
time.sleep(options.start_delay)
if options.http:
    from vendor_http import serve_http  # slow to import, and the benchmarks start many servers

    serve_http()
else:
    serve_stdio()
    time.sleep(600 if options.stubborn else 0)
