"""Gives a server's requests their OAuth token, from a stored login or from client credentials.

The SDK finds the issuer, refreshes under a lock, and sends a request again after a 401.
"""

import re
import shlex
import ssl
from collections.abc import AsyncGenerator
from contextlib import aclosing

import anyio
import httpx2
from mcp.client.oauth import (
    AuthorizationRequiredError,
    InMemoryOAuthStore,
    OAuthApp,
    OAuthError,
    OAuthSteps,
    OAuthStore,
    OAuthUnavailableError,
    RegisteredClient,
    ServerSettings,
    UserAuth,
    client_credentials,
)

from cron_runner.config.schema.servers import Server
from cron_runner.network import NEVER_PROXIED
from cron_runner.redaction import Secrets
from cron_runner.servers.delivery import Delivery, current_delivery, is_tool_call
from cron_runner.servers.launch import ServerError
from cron_runner.servers.token_store import LoginStore, MaskingStore

_MAX_OUTAGE_SECONDS = 30
_ADVICE_FOR_PROGRAMMERS = re.compile(r"\. [A-Z][^.]*ServerSettings.*")


class OAuthClient:
    """Sets up the SDK's client for one server."""

    def __init__(self, server: Server, tls: ssl.SSLContext, secrets: Secrets) -> None:
        self.server = server
        self._tls = tls
        self._secrets = secrets
        oauth = server.entry.oauth
        self.issuer = str(oauth["issuer"]) if oauth.get("issuer") else None
        scopes = oauth.get("scope") or oauth.get("scopes")
        self.scopes = str(scopes).split() if scopes else None
        if isinstance(scopes, list):
            self.scopes = " ".join(map(str, scopes)).split()

    def stored_login(
        self, settings: ServerSettings | None = None, steps: OAuthSteps | None = None
    ) -> UserAuth:
        """Return the login. The SDK files it under the URL, and sends its tokens to no other."""
        store = LoginStore(self.server.login_dir)
        return self._auth(store, settings or ServerSettings(issuer=self.issuer), steps)

    async def with_client_credentials(self) -> UserAuth:
        client = await self.given_client()
        assert client
        settings = ServerSettings(
            client=client, issuer=client.issuer, grant=client_credentials, scopes=self.scopes or []
        )
        return self._auth(InMemoryOAuthStore(), settings)

    async def given_client(self) -> RegisteredClient | None:
        """Return the client in the config. Its issuer defaults to the one the server names."""
        oauth, issuer = self.server.entry.oauth, self.issuer
        if not oauth.get("client_id"):
            return None
        if not issuer:
            found = await self._auth(InMemoryOAuthStore(), ServerSettings()).discover()
            issuer = found.authorization_server.issuer
        secret = str(oauth["client_secret"]) if oauth.get("client_secret") else None
        return RegisteredClient(
            issuer=issuer, client_id=str(oauth["client_id"]), client_secret=secret
        )

    def _auth(
        self, store: OAuthStore, settings: ServerSettings, steps: OAuthSteps | None = None
    ) -> UserAuth:
        url = self.server.entry.url or ""
        app = OAuthApp(
            "cron-runner",
            store=MaskingStore(store, self._secrets),
            server_settings={url: settings},
            steps=steps,
            http_client_factory=lambda: httpx2.AsyncClient(verify=self._tls, mounts=NEVER_PROXIED),
        )
        return app.auth(url, user_id="local")


async def auth_for(server: Server, tls: ssl.SSLContext, secrets: Secrets) -> httpx2.Auth:
    """Return the auth for a run's requests. Raise `ServerError` if a login is missing or dead."""
    client = OAuthClient(server, tls, secrets)
    try:
        if not server.entry.needs_login:
            return _RunAuth(server, await client.with_client_credentials())
        login = client.stored_login()
        await require_alive(server, login)
        return _RunAuth(server, login)
    except OAuthError as error:
        raise ServerError(explain(server, error)) from None


async def require_alive(server: Server, login: UserAuth) -> None:
    """Raise `AuthorizationRequiredError` if the store shows that only a new login can help."""
    if not server.login_dir.exists():  # reading the store would create it
        raise AuthorizationRequiredError(reason="no_tokens")
    status = await login.status()
    if status.state == "authorized" or (status.failure and status.failure.retry_at):
        return
    if status.failure:
        raise AuthorizationRequiredError(status.failure.message)
    if status.state == "expired":
        raise AuthorizationRequiredError("Its token has expired, and cannot be refreshed")
    raise AuthorizationRequiredError(reason="no_tokens")


def explain(server: Server, error: OAuthError) -> str:
    """Say why there is no token, and what the user can do about it."""
    said = describe(error)
    if not server.entry.needs_login:
        return f"it was given no OAuth token ({said})"
    name = shlex.quote(server.name)
    command = f"`cron-runner login {name}`"
    if error.reason == "no_tokens":
        return f"it needs a browser login; run {command}"
    if error.reason == "store_failed":
        return (
            f"its login cannot be read or saved in {server.login_dir} ({error.__cause__}); "
            f"if it is damaged, run `cron-runner logout {name}`, then {command}"
        )
    if isinstance(error, OAuthUnavailableError):
        return f"its token cannot be refreshed just now ({said}); the login is kept"
    return f"its login no longer works ({said}); run {command}"


def describe(error: Exception) -> str:
    return _ADVICE_FOR_PROGRAMMERS.sub("", str(error))


class _RunAuth(httpx2.Auth):
    """The SDK's auth, which also waits out a short outage and records whether a call has left."""

    def __init__(self, server: Server, auth: UserAuth) -> None:
        self._server = server
        self._auth = auth
        entry = server.entry
        self._patience = min(_MAX_OUTAGE_SECONDS, entry.connect_timeout / 2, entry.timeout / 2)

    async def async_auth_flow(
        self, request: httpx2.Request
    ) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        is_call = await is_tool_call(request)
        delivery = current_delivery() if is_call else Delivery()
        deadline = anyio.current_time() + self._patience
        while True:
            try:
                async with aclosing(self._auth.async_auth_flow(request)) as flow:
                    delivery.hold_back("no OAuth token came in time")
                    request = await anext(flow)
                    if self._server.entry.needs_login and not is_call:
                        # The SDK uses a dead login's last seconds, in which a run would begin.
                        await require_alive(self._server, self._auth)
                    while True:
                        delivery.let_go()
                        response = yield request
                        delivery.hold_back("no new OAuth token came in time")
                        request = await flow.asend(response)
            except StopAsyncIteration:
                return
            except OAuthError as error:
                reason = explain(self._server, error)
                delivery.hold_back(reason)
                wait = error.retry_after if isinstance(error, OAuthUnavailableError) else None
                if wait is None or anyio.current_time() + wait > deadline:
                    raise OAuthError(reason) from None
            await anyio.sleep(wait)
