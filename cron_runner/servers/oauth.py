"""OAuth's client credentials grant, the only one that needs no person."""

import ssl
from collections.abc import Mapping
from typing import Any

import httpx2
from mcp.client.oauth import ClientCredentialsAuth

from cron_runner.network import NEVER_PROXIED

_METADATA = "/.well-known/oauth-protected-resource"


async def client_credentials(
    url: str, oauth: Mapping[str, Any], tls: ssl.SSLContext
) -> httpx2.Auth:
    def new_client() -> httpx2.AsyncClient:
        return httpx2.AsyncClient(verify=tls, mounts=NEVER_PROXIED, timeout=30)

    async with new_client() as client:
        issuer = oauth.get("issuer") or await _issuer(client, httpx2.URL(url))
    scopes = oauth.get("scope") or oauth.get("scopes") or []
    return ClientCredentialsAuth(
        url,
        issuer=str(issuer),
        client_id=str(oauth["client_id"]),
        client_secret=str(oauth["client_secret"]),
        scopes=scopes.split() if isinstance(scopes, str) else scopes,
        http_client_factory=new_client,
    )


async def _issuer(client: httpx2.AsyncClient, url: httpx2.URL) -> str:
    """The authorization server that the MCP server names (RFC 9728), or else its own origin."""
    for path in (_METADATA + url.path.rstrip("/"), _METADATA):
        response = await client.get(url.join(path))
        try:
            return str(response.raise_for_status().json()["authorization_servers"][0])
        except (httpx2.HTTPStatusError, ValueError, LookupError, TypeError):
            continue
    return str(url.join("/")).rstrip("/")
