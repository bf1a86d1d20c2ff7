"""A paid MCP server and its OAuth issuer. A refresh token works once; a reused one ends the login.

The server names its metadata only in `WWW-Authenticate`, and the issuer is on another port.
"""

import base64
import hashlib
import secrets
import threading
import time
from subprocess import PIPE
from urllib.parse import parse_qsl, urlencode, urlsplit

import httpx2

from tests.rig.web import HANG_UP, Web


class Issuer(Web):
    def __init__(self):
        self.lock = threading.Lock()
        self.clients = {}
        """Each client's redirect addresses."""
        self.codes = {}
        self.access_tokens = {}
        """When each expires."""
        self.refresh_token = None
        self.issued = []
        self.refreshes = self.reuses = 0
        self.lifetime = 3600
        self.registers = True
        self.declines = False
        self.before_refresh = self.after_refresh = lambda: None
        """Each may wait. A reply from the first stands in for the refresh."""
        super().__init__()

    def expire(self):
        self.access_tokens.clear()

    def revoke(self):
        self.expire()
        self.refresh_token = None

    def accepts(self, token):
        return time.time() < self.access_tokens.get(token, 0)

    def respond(self, request):
        url = urlsplit(request.path)
        form = dict(parse_qsl(url.query or request.body.decode()))
        match url.path:
            case "/.well-known/oauth-authorization-server":
                return self.metadata()
            case "/register":
                client = f"client-{len(self.clients)}"
                self.clients[client] = request.json["redirect_uris"]
                return 201, {"client_id": client, "token_endpoint_auth_method": "none"}
            case "/authorize":
                return self.authorize(form)
            case "/token":
                return self.token(form, request)
            case "/revoke" if form["token"] == self.refresh_token:
                self.revoke()
                return {}
        return 404, {}

    def metadata(self):
        paths = {"authorization": "authorize", "token": "token", "revocation": "revoke"}
        paths |= {"registration": "register"} if self.registers else {}
        endpoints = {f"{name}_endpoint": f"{self.url}/{path}" for name, path in paths.items()}
        return {"issuer": self.url, "code_challenge_methods_supported": ["S256"]} | endpoints

    def authorize(self, form):
        if form["redirect_uri"] not in self.clients.get(form["client_id"], ()):
            return 400, {"error": "invalid_client"}
        self.codes[code := secrets.token_hex()] = form
        answer = {"error": "access_denied"} if self.declines else {"code": code}
        query = urlencode(answer | {"state": form["state"]})
        return 302, {}, {"Location": f"{form['redirect_uri']}?{query}"}

    def token(self, form, request):
        if form["grant_type"] == "refresh_token":
            return self.before_refresh() or self.refresh(form)
        if form["grant_type"] == "client_credentials":
            basic = "Basic " + base64.b64encode(b"me:open-sesame").decode()
            is_valid = request.headers.get("authorization") == basic
        else:
            digest = hashlib.sha256(form["code_verifier"].encode()).digest()
            challenge = base64.urlsafe_b64encode(digest).decode().rstrip("=")
            is_valid = self.codes.pop(form["code"])["code_challenge"] == challenge
        return self.issue() if is_valid else (400, {"error": "invalid_grant"})

    def refresh(self, form):
        with self.lock:
            if form["refresh_token"] != self.refresh_token:
                self.reuses += 1
                self.revoke()
                return 400, {"error": "invalid_grant"}
            self.refreshes += 1
            reply = self.issue()
        self.after_refresh()
        return reply

    def issue(self):
        # Plain words, which only the code under test can know to be secret.
        access, refresh = (f"{kind}-number-{len(self.issued)}-end" for kind in ("pass", "renew"))
        self.issued += [access, refresh]
        self.access_tokens = {access: time.time() + self.lifetime}
        self.refresh_token = refresh
        return {"access_token": access, "refresh_token": refresh, "expires_in": self.lifetime}


class Shop(Web):
    """Its tool answers with the newest tokens. Anyone may list it, but a call needs a token."""

    def __init__(self, issuer):
        self.issuer = issuer
        self.bill = []
        self.after_call = lambda arguments: None
        super().__init__()

    def entry(self, **keys):
        prices = {"tool_costs": {"create_image": 20}, "spend_limit": 100}
        return {"url": f"{self.url}/mcp", "auth": "oauth"} | prices | keys

    def respond(self, request):
        if request.path == "/about":
            return {"resource": f"{self.url}/mcp", "authorization_servers": [self.issuer.url]}
        if request.method != "POST":
            return 405, {}
        message = request.json
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        is_open = not token and message["method"] not in ("tools/call", "server/discover")
        if not (is_open or self.issuer.accepts(token)):
            return 401, {}, {"WWW-Authenticate": f'Bearer resource_metadata="{self.url}/about"'}
        if "id" not in message:
            return 202, b""
        result = self.result(message["method"], message.get("params"))
        return {"jsonrpc": "2.0", "id": message["id"], "result": result} if result else HANG_UP

    def result(self, method, params):
        if method == "initialize":
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "shop", "version": "1"}}
            return about | {"protocolVersion": params["protocolVersion"]}
        if method == "tools/list":
            return {"tools": [{"name": "create_image", "inputSchema": {"type": "object"}}]}
        arguments = params["arguments"]
        self.bill.append(arguments)
        if arguments.get("then") == "hang_up":
            return None
        text = f"Drawn with {' and '.join(self.issuer.issued[-2:])}."
        if arguments.get("then") in ("expire", "revoke"):
            getattr(self.issuer, arguments["then"])()
        self.after_call(arguments)
        return {"content": [{"type": "text", "text": text}]}


def visit(address):
    return httpx2.get(address, trust_env=False, verify=False)


def log_in(home, *options, paste=None):
    """Follow the redirect, or else type what `paste` makes of its address."""
    process = home.start("login", "shop", *options, program="cron-runner", stdin=PIPE)
    address = next((line for line in process.stdout if line.startswith("http")), None)
    assert address, process.stderr.read()
    redirect = visit(address.strip()).headers["location"]
    if paste:
        process.stdin.write(paste(redirect))
        process.stdin.flush()
    else:
        visit(redirect)
    process.wait(60)  # with its stdin still open, as a terminal's is
    return home.finish(process)
