"""What the HTTP clients of servers and of models share."""

import ssl

import httpx2

NO_CONNECTION = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)
"""The errors which prove that a request was never sent."""

NEVER_PROXIED = {"all://localhost": None, "all://127.0.0.1": None, "all://[::1]": None}
"""A client's `mounts`. A proxy cannot reach our loopback, and would see the key."""


def tls_for(url: str, *, verify: bool = True) -> ssl.SSLContext:
    """Make a client's TLS context. Loading the CAs is slow, so plain HTTP gets none."""
    if url.lower().startswith("http:"):
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    return httpx2.create_ssl_context(verify=verify)
