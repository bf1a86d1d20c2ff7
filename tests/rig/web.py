"""An HTTP server on loopback, in a thread, that records what it is sent."""

import json
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HANG = "accept the request and never answer"
HANG_UP = "close the connection with no answer"


@dataclass
class Received:
    method: str
    path: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Web(ThreadingHTTPServer):
    """`respond` returns a document, (status, document), (status, document, headers), a fault, or
    an iterator of server-sent events as bytes, among which a fault may be.
    """

    request_queue_size = 256
    keeps_requests = True

    def __init__(self, respond=None, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.received = []
        self.about_models = {}
        """What a local model server says of itself, by path. Such requests go to `asked`."""
        self.asked = []
        self.closing = threading.Event()
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"{'https' if tls else 'http'}://{self.address}"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        if respond:
            self.respond = respond
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def respond(self, request):
        return {}

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *details):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(*details)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        size = int(self.headers.get("Content-Length", 0))
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Received(self.command, self.path, headers, self.rfile.read(size))
        if len(request.body) < size:  # the client was killed
            self.close_connection = True
            return
        reply = self._reply_to(request)
        if reply in (HANG, HANG_UP):
            return self._fail(reply)
        if isinstance(reply, Iterator):
            return self._stream(reply)
        status, document, more = (*reply, {})[:3] if isinstance(reply, tuple) else (200, reply, {})
        body = document if isinstance(document, bytes) else json.dumps(document).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **more}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_DELETE = do_POST

    def _reply_to(self, request):
        path = request.path.partition("?")[0]
        if request.method == "GET" and path.endswith(("/models", "/api/ps", "/props")):
            self.server.asked.append(path)
            return self.server.about_models.get(path, (404, {}))
        if self.server.keeps_requests:
            self.server.received.append(request)
        return self.server.respond(request)

    def _stream(self, events):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for event in events:
            if event in (HANG, HANG_UP):
                return self._fail(event)
            self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))
        self.wfile.write(b"0\r\n\r\n")

    def _fail(self, fault):
        self.server.closing.wait(120 if fault == HANG else 0)
        self.close_connection = True

    def log_message(self, *_):
        pass
