"""Makes, checks and forgets a browser login."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import anyio
import httpx2
from mcp.client.oauth import (
    OAuthError,
    OAuthSteps,
    PendingAuthorization,
    PreRegistrationRequiredError,
    ServerSettings,
    authorize_in_browser,
)

from cron_runner.config.schema.servers import Server
from cron_runner.network import NEVER_PROXIED, tls_for
from cron_runner.redaction import Secrets
from cron_runner.servers.launch import ServerError
from cron_runner.servers.oauth import OAuthClient, describe, explain, require_alive
from cron_runner.servers.remote import server_tls


class Visit(OAuthSteps):
    """The user's visit to the issuer: where it starts, and a way to end it from another machine."""

    address = ""
    listener = ""
    """An address on this machine, at which the SDK waits for the browser."""

    async def start_authorization(self, *args: Any, **params: Any) -> PendingAuthorization:
        pending = await super().start_authorization(*args, **params)
        self.address = pending.url
        return pending

    async def come_back(self, pasted: str) -> bool:
        """Pass a pasted redirect to our own listener. Return whether it belongs to this login."""
        with suppress(ValueError, httpx2.InvalidURL, httpx2.HTTPError):
            pasted = pasted.strip().strip("'\"<>")
            parts = urlsplit(pasted if "://" in pasted.partition("?")[0] else f"//{pasted}")
            url = urlsplit(self.listener)._replace(path=parts.path, query=parts.query).geturl()
            async with httpx2.AsyncClient(verify=tls_for(url), mounts=NEVER_PROXIED) as client:
                return (await client.get(url)).is_success
        return False


async def log_in(
    server: Server, secrets: Secrets, guide: Callable[[Visit], Awaitable[None]]
) -> bool:
    """Store a new login, and return whether it can be refreshed.

    `guide` talks to the user, and is cancelled when the browser has come back.
    """
    client, visit = OAuthClient(server, server_tls(server), secrets), Visit()

    async def begin(listener: str) -> None:
        visit.listener = listener
        await guide(visit)

    try:
        redirect_uri = _redirect_uri(server)
        settings = ServerSettings(
            client=await client.given_client(),
            issuer=client.issuer,
            scopes=client.scopes,
            redirect_uri=redirect_uri,
            allow_fixed_redirect_uri=bool(redirect_uri),
        )
        server.login_dir.parent.mkdir(mode=0o700, exist_ok=True)
        login = client.stored_login(settings, visit)
        await authorize_in_browser(login, open_url=begin)
        tokens = await login.get_tokens()
    except PreRegistrationRequiredError as error:
        raise ServerError(
            f"{error.issuer} does not let clients register themselves; register one there, "
            "and set `oauth: {client_id: ..., redirect_uri: ...}`"
        ) from None
    except (OAuthError, ValueError) as error:
        if isinstance(error, OAuthError) and error.reason == "store_failed":
            raise ServerError(explain(server, error)) from None
        raise ServerError(describe(error)) from None
    return bool(tokens and (tokens.refresh_token or not tokens.expires_at))


def _redirect_uri(server: Server) -> str | None:
    """Return the address that was registered by hand. Otherwise the SDK chooses one."""
    oauth = server.entry.oauth
    if oauth.get("redirect_uri"):
        return str(oauth["redirect_uri"])
    if oauth.get("client_id") or oauth.get("redirect_port"):
        return f"http://127.0.0.1:{oauth.get('redirect_port') or 0}/callback"
    return None


async def revoke(servers: Sequence[Server], secrets: Secrets) -> bool:
    """Delete these servers' tokens. Return whether their issuers have revoked them all."""
    revoked = []
    for server in servers:
        try:
            login = OAuthClient(server, server_tls(server), secrets).stored_login(ServerSettings())
            if await login.get_tokens():
                revoked.append(await login.delete_tokens())
        except (OAuthError, ServerError):
            revoked.append(False)
    return bool(revoked) and all(revoked)


def login_problems(servers: Sequence[Server], secrets: Secrets) -> list[str]:
    """Say what is wrong with each stored login, without asking any server."""
    distinct = {(server.name, server.entry.url): server for server in servers}.values()
    problems = ((server.name, anyio.run(_problem, server, secrets)) for server in distinct)
    return [f"server '{name}': {problem}" for name, problem in problems if problem]


async def _problem(server: Server, secrets: Secrets) -> str | None:
    try:
        await require_alive(server, OAuthClient(server, tls_for("http:"), secrets).stored_login())
    except OAuthError as error:
        return explain(server, error)
    except OSError as error:
        return f"its login cannot be read: {error.strerror}"
    return None
