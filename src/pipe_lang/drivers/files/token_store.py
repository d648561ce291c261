"""OAuth tokens, in the SDK's owner-only database under the sealed folder.

Where the system has a keyring, they are encrypted with a key that is kept there. They are not in
the keyring themselves, since gateways that share a refresh token must replace it in one step.
"""

import os
import secrets
from contextlib import suppress

import anyio.to_thread
from mcp.client.oauth import FileOAuthStore, StoreKey

from pipe_lang.core.state import Core
from pipe_lang.drivers.files.protected import ProtectedPaths

_KEY_NAME = ("pipe-lang", "oauth-tokens")


class TokenStore:
    """An `OAuthStore`. The keyring may ask for a password, so only a login or its use opens it."""

    def __init__(self, core: Core) -> None:
        self._sealed = core.part(ProtectedPaths).sealed
        self._folder = os.path.join(self._sealed, "logins")
        self._store: FileOAuthStore | None = None

    async def get(self, key: StoreKey, /) -> str | None:
        if not os.path.isdir(self._folder):
            return None
        return await (await self._opened()).get(key)

    async def compare_and_set(
        self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        return await (await self._opened()).compare_and_set(key, expected, value, ttl)

    async def _opened(self) -> FileOAuthStore:
        if self._store is None:
            self._store = await anyio.to_thread.run_sync(self._open)
        return self._store

    def _open(self) -> FileOAuthStore:
        for folder in (self._sealed, self._folder):
            os.makedirs(folder, 0o700, exist_ok=True)
        # Apart, so that a run without the keyring, as over ssh, overwrites nothing of the other's.
        kind = "encrypted" if (key := _key_from_keyring()) else "plain"
        return FileOAuthStore(os.path.join(self._folder, kind), encryption_key=key)


def _key_from_keyring() -> str | None:
    import keyring

    # Each back end has errors of its own.
    with suppress(Exception):
        if keyring.get_password(*_KEY_NAME) is None:
            keyring.set_password(*_KEY_NAME, secrets.token_hex(32))
        return keyring.get_password(*_KEY_NAME)
    return None
