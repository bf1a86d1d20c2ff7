"""The vendor over HTTP, with OAuth if asked. A call's `status` argument sets the HTTP status."""

import base64
import json
import ssl
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from __main__ import answer, options, record, write


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    tokens = 0
    session = 1
    forgotten_status = None

    def do_GET(self):
        origin = self.server.origin
        if options.oauth and "oauth-protected-resource" in self.path:
            return self.send(200, {"resource": f"{origin}/mcp", "authorization_servers": [origin]})
        if options.oauth and "oauth-authorization-server" in self.path:
            endpoints = {"token_endpoint": f"{origin}/token", "authorization_endpoint": origin}
            grants = {"grant_types_supported": ["client_credentials"]}
            return self.send(
                200, {"issuer": origin, "response_types_supported": []} | endpoints | grants
            )
        self.send(405)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if not body:  # the client was killed
            return None
        if self.path == "/token":
            return self.issue_token()
        if self.path == "/moved":
            return self.send(307, Location="/mcp")
        if options.refuse:
            return self.send(options.refuse.pop(0))
        request = json.loads(body)
        if self.headers.get("Mcp-Session-Id") not in (None, str(Handler.session)):
            error = {"code": -32000, "message": "Bad Request: No valid session ID provided"}
            return self.send(
                Handler.forgotten_status, {"jsonrpc": "2.0", "id": None, "error": error}
            )
        received = record(request["params"]) if request.get("method") == "tools/call" else None
        status = received and received[1].get("status")
        if status == 401 and options.oauth:
            Handler.tokens += 1  # which revokes the token in use
        if options.oauth and self.headers["Authorization"] != f"Bearer token-{Handler.tokens}":
            return self.send(401, **{"WWW-Authenticate": 'Bearer error="invalid_token"'})
        if status == 429:
            return self.send(429, {"error": "slow down"}, **{"Retry-After": 7})
        if received and received[1].get("then") == "stop_listening":
            self.server.shutdown()
            self.server.socket.close()
            return self.send(200, answer(request, received), Connection="close")
        if received and "forget" in received[1]:
            Handler.session += 1
            Handler.forgotten_status = received[1]["forget"]
            return self.send(200, answer(request, received, lambda _: None))
        if received and received[1].keys() & {"ticks", "new_tools"}:
            return self.stream(request, received)
        if status and int(request["params"].get("requestState", 0)) >= received[1].get("rounds", 0):
            return self.send(status, Location=self.path)
        if received and received[1].get("fault") == "hang_up":
            self.close_connection = True
            return None
        return self.send(200, answer(request, received)) if "id" in request else self.send(202)

    def stream(self, request, received):
        def event(message):
            self.wfile.write(f"data: {json.dumps(message)}\n\n".encode())

        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Connection", "close")
        self.end_headers()
        event(answer(request, received, event))

    def issue_token(self):
        if self.headers["Authorization"] != "Basic " + base64.b64encode(b"me:open-sesame").decode():
            return self.send(401, {"error": "invalid_client"})
        Handler.tokens += 1
        return self.send(200, {"access_token": f"token-{Handler.tokens}", "token_type": "Bearer"})

    def send(self, status, document=None, **headers):
        body = json.dumps(document).encode() if document else b""
        self.send_response(status)
        headers |= {"Content-Type": "application/json"} if body else {}
        headers |= {"Mcp-Session-Id": Handler.session} if options.sessions else {}
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *_):
        if not isinstance(sys.exception(), ConnectionError | ssl.SSLError):
            super().handle_error(*_)


def tls_context():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(options.tls)
    if options.client_ca:
        context.load_verify_locations(options.client_ca)
        context.verify_mode = ssl.CERT_REQUIRED
    return context


def serve_http():
    server = Server(("127.0.0.1", options.port), Handler)
    server.origin = f"{'https' if options.tls else 'http'}://127.0.0.1:{server.server_port}"
    if options.tls:
        server.socket = tls_context().wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    write(f"{server.origin}/mcp")
    sys.stdin.read()
