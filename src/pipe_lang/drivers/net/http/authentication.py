"""Telling who sent a request from its bearer token, and giving that caller's scope."""

import asyncio
import hashlib
import hmac
import math
import time
from typing import TYPE_CHECKING, NamedTuple

from pipe_lang.core.callers import Callers
from pipe_lang.core.loop import Loop
from pipe_lang.core.policy.roster import Identity, Roster
from pipe_lang.core.policy.scope import Scope
from pipe_lang.core.state import Core
from pipe_lang.values import encode

if TYPE_CHECKING:
    from pipe_lang.drivers.net.identity import Issuer

# How long a request waits for a changed profile to be read, which may have removed its caller.
_RELOAD_SECONDS = 10
_LOOKING_SECONDS = 0.02


class TurnedAway(Exception):
    def __init__(self, status: int, text: str) -> None:
        self.status, self.text = status, text


class Credential(NamedTuple):
    """What a request has proved. Where no callers are stated, it names nobody."""

    name: str = ""
    digest: str = ""
    # The issuer that vouched, and for whom.
    vouched: tuple[Identity, str] | None = None
    expires: float = math.inf

    @property
    def holder(self) -> object:
        """The same for all the tokens that an issuer gives one subject."""
        return self.vouched or self.digest

    @property
    def has_expired(self) -> bool:
        return time.time() >= self.expires


class Authenticator:
    """Make it on the thread whose scope serves, and use it on the loop.

    `token` is the shared one, which counts only while no callers are stated. With neither, anyone
    is let in, unless the address `is_public`.
    """

    def __init__(self, core: Core, token: str | None, *, is_public: bool) -> None:
        self._core = core
        self._callers = core.part(Callers)
        self._serving = core.threads.scope
        self._token = None if token is None else encode(token.strip())
        self._is_public = is_public
        self._issuer: Issuer | None = None

    @property
    def has_callers(self) -> bool:
        return self._callers.roster is not None

    @property
    def identity(self) -> Identity | None:
        return roster.identity if (roster := self._callers.roster) else None

    def prepare(self) -> None:
        """Raises Fault if identity tokens could not be checked."""
        if identity := self.identity:
            self._issuer_for(identity)

    async def recognise(self, authorization: bytes) -> Credential:
        """Raises TurnedAway."""
        deadline = time.monotonic() + _RELOAD_SECONDS
        while self._callers.is_outdated() and time.monotonic() < deadline:
            await asyncio.sleep(_LOOKING_SECONDS)
        scheme, _, token = authorization.partition(b" ")
        token = token.strip() if scheme.lower() == b"bearer" else b""
        if roster := self._callers.roster:
            return await self._caller_with(token, roster)
        if self._is_public if self._token is None else not hmac.compare_digest(token, self._token):
            raise TurnedAway(401, "This server needs its bearer token.")
        return Credential()

    def still_holds(self, credential: Credential) -> bool:
        """Whether the roster, as it is now, gives the same name for it."""
        if (roster := self._callers.roster) is None:
            return True
        if credential.vouched:
            identity, subject = credential.vouched
            is_same = roster.identity is not None and roster.identity[:3] == identity[:3]
            return is_same and roster.name_for(subject) == credential.name
        return roster.tokens.get(credential.digest) == credential.name

    async def scope_for(self, credential: Credential) -> Scope:
        if not credential.name:
            return self._serving
        name, serving = credential.name, self._serving
        is_subject = credential.vouched is not None and credential.vouched[1] == name
        return await self._core.part(Loop).offload(
            lambda: self._callers.scope_for(name, serving, is_subject=is_subject), serving
        )

    async def _caller_with(self, token: bytes, roster: Roster) -> Credential:
        if not token:
            raise TurnedAway(401, "This server needs a caller's bearer token.")
        # The time that a look-up by digest takes says nothing about any token.
        if name := roster.tokens.get(digest := hashlib.sha256(token).hexdigest()):
            return Credential(name, digest)
        if roster.identity is None:
            raise TurnedAway(401, "The token is refused: it is not known.")
        issuer = self._issuer_for(roster.identity)
        from pipe_lang.drivers.net.identity import BadToken, NoKeys

        try:
            subject, expires = await issuer.subject_of(token)
        except BadToken as bad:
            raise TurnedAway(401, f"The token is refused: {bad}.") from None
        except NoKeys:
            raise TurnedAway(503, "The issuer's keys cannot be fetched; try again.") from None
        name = roster.name_for(subject)
        if not name:
            raise TurnedAway(401, "The token is refused: its subject is no caller of this server.")
        return Credential(name, digest, (roster.identity, subject), expires)

    def _issuer_for(self, identity: Identity) -> "Issuer":
        if self._issuer is None or self._issuer.identity != identity:
            from pipe_lang.drivers.net.identity import Issuer

            self._issuer = Issuer(self._core, identity)
        return self._issuer
