"""Where the SDK keeps a server's tokens. It writes them whole, and locks them for a refresh."""

import fcntl
import json
import os
from pathlib import Path
from typing import IO

from mcp.client.oauth import FileOAuthStore, OAuthStore, StoredTokens, StoreKey

from cron_runner.redaction import Secrets


class MaskingStore:
    """Masks every token that passes through a store, before the SDK can send it anywhere."""

    def __init__(self, store: OAuthStore, secrets: Secrets) -> None:
        self._store = store
        self._secrets = secrets
        self._last: str | None = None

    async def get(self, key: StoreKey) -> str | None:
        value = await self._store.get(key)
        self._mask(key, value)
        return value

    async def compare_and_set(
        self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None
    ) -> bool:
        self._mask(key, value)
        return await self._store.compare_and_set(key, expected, value, ttl)

    def _mask(self, key: StoreKey, value: str | None) -> None:
        if not value or value == self._last or key.kind not in ("tokens", "grant_tokens"):
            return
        self._last = value
        try:
            tokens = StoredTokens.model_validate_json(value).tokens
        except ValueError:
            return  # the SDK ignores it too
        if tokens:
            client_secret = tokens.client and tokens.client.client_secret
            for secret in tokens.access_token, tokens.refresh_token, client_secret:
                self._secrets.add("OAuth tokens", secret or "")
            self._secrets.add("OAuth tokens", str(tokens.extra.get("id_token", "")))


class LoginStore:
    """The SDK's file store, but a refresh lock ends when the process that took it dies.

    The SDK's lock is a field in the stored value, and lasts longer than a run waits to connect.
    So its holder also holds a file lock, from before the field is written until it is cleared.
    A field without a file lock was left by a killed run.
    """

    def __init__(self, folder: Path) -> None:
        self._store = FileOAuthStore(folder, encryption_key=None)
        self._lock_path = folder / "refresh.lock"
        self._held: dict[str, IO[bytes]] = {}

    async def get(self, key: StoreKey) -> str | None:
        value = await self._store.get(key)
        if value and _lock_id(key, value) and not self._is_anyone_refreshing():
            unlocked = json.dumps(json.loads(value) | {"lock": None})
            await self._store.compare_and_set(key, value, unlocked, None)
            return await self._store.get(key)
        return value

    async def compare_and_set(
        self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None
    ) -> bool:
        old, new = _lock_id(key, expected), _lock_id(key, value)
        if new and new != old:
            self._held[new] = self._open_lock()
            fcntl.flock(self._held[new], fcntl.LOCK_SH)
        is_stored = await self._store.compare_and_set(key, expected, value, ttl)
        ended = old if is_stored else new
        if old != new and ended in self._held:
            self._held.pop(ended).close()
        return is_stored

    def _is_anyone_refreshing(self) -> bool:
        with self._open_lock() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def _open_lock(self) -> IO[bytes]:
        return open(os.open(self._lock_path, os.O_RDWR | os.O_CREAT, 0o600), "rb")


def _lock_id(key: StoreKey, value: str | None) -> str:
    if key.kind != "tokens" or not value:
        return ""
    try:
        return str(json.loads(value)["lock"]["id"])
    except (ValueError, LookupError, TypeError):
        return ""
