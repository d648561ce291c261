"""Checking an identity provider's tokens, with the keys that its discovery document leads to."""

import asyncio
import json
import math
import time
from contextlib import closing
from typing import Any

import httpx2

from pipe_lang.core.loop import Loop
from pipe_lang.core.policy.roster import Identity, is_safe_url
from pipe_lang.core.policy.scope import Chain, root_scope
from pipe_lang.core.state import Core
from pipe_lang.drivers.net.http.transport import GatedTransport
from pipe_lang.errors import Fault, PipeError
from pipe_lang.values.text import printable

try:
    import jwt
except ImportError:
    raise Fault(
        "[identity] needs the extra 'team'; install it with: pip install 'pipe-lang[team]'"
    ) from None

# With a symmetric one, the public key would serve as the secret.
ALGORITHMS = (
    *("RS256", "RS384", "RS512", "PS256", "PS384", "PS512"),
    *("ES256", "ES384", "ES512", "EdDSA"),
)
# Whatever tokens arrive, the provider is asked at most once in this time.
REFETCH_SECONDS = 5
# Keys this old are fetched again, and if that keeps failing they are given up.
FRESH_SECONDS, USABLE_SECONDS = 300, 3600
CLOCK_SKEW_SECONDS = 10
_FETCH_SECONDS = 5
_MAX_DOCUMENT_BYTES = 2**20
_MAX_TOKEN_BYTES = 16 * 1024


class BadToken(Exception):
    """Its text says why, and quotes nothing of the token."""


class NoKeys(Exception):
    """No token can be checked just now."""


class _UnknownSigner(BadToken):
    def __init__(self) -> None:
        super().__init__("no key of the issuer has signed it")


class Issuer:
    """Use it on the loop. A token whose key is known never waits for the provider."""

    def __init__(self, core: Core, identity: Identity) -> None:
        self.identity = identity
        self._core = core
        self._keys: list[dict[str, Any]] = []
        self._fetched_at = self._tried_at = -math.inf
        self._fetching: asyncio.Task[None] | None = None
        self._last_warning = ""

    async def subject_of(self, token: bytes) -> tuple[str, float]:
        """Whose it is, and when it expires. Raises BadToken or NoKeys."""
        header = _header_of(token)
        if self._age > FRESH_SECONDS:
            self._fetch_soon()
        try:
            claims = self._claims(token, header)
        except _UnknownSigner:
            # The provider may have rotated its keys.
            if fetching := self._fetch_soon():
                await asyncio.shield(fetching)
            if self._age > USABLE_SECONDS:
                raise NoKeys from None
            claims = self._claims(token, header)
        claim = self.identity.claim
        if not isinstance(claims.get(claim), str):
            raise BadToken(f"it has no claim '{claim}'")
        if claim == "email" and claims.get("email_verified") not in (True, "true"):
            raise BadToken("its email address is not verified")
        return claims[claim], int(claims["exp"]) + CLOCK_SKEW_SECONDS

    @property
    def _age(self) -> float:
        return time.monotonic() - self._fetched_at

    def _claims(self, token: bytes, header: dict[str, Any]) -> dict[str, Any]:
        algorithm = header["alg"]
        for key in self._keys if self._age <= USABLE_SECONDS else ():
            is_named = header.get("kid", key.get("kid")) == key.get("kid")
            if not is_named or key.get("alg", algorithm) != algorithm:
                continue
            try:
                return jwt.decode(
                    token,
                    jwt.PyJWK(key, algorithm),
                    [algorithm],
                    {"require": ["exp", "iss", "aud"], "enforce_minimum_key_length": True},
                    audience=self.identity.audience,
                    issuer=self.identity.issuer,
                    leeway=CLOCK_SKEW_SECONDS,
                )
            except jwt.InvalidSignatureError:
                continue
            except jwt.InvalidTokenError as error:
                raise BadToken(_reason(error)) from None
            except (jwt.PyJWTError, ValueError, TypeError, KeyError, OverflowError):
                # This key is of another type, or too short.
                continue
        raise _UnknownSigner

    def _fetch_soon(self) -> "asyncio.Task[None] | None":
        if not self._fetching and time.monotonic() - self._tried_at >= REFETCH_SECONDS:
            self._fetching = asyncio.create_task(self._fetch())
        return self._fetching

    async def _fetch(self) -> None:
        try:
            # For the operator, who named the issuer: only a ceiling has to allow its host.
            # The entries are new, so without marks: this request carries nothing that was read.
            ceilings = [each for each in self._core.sandbox.ceilings.chain if not each.follows]
            scope = root_scope(Chain(e.next_entry(e.profile, e.order) for e in ceilings))
            self._keys = await self._core.part(Loop).offload(self._find_keys, scope)
            self._fetched_at, self._last_warning = time.monotonic(), ""
        except (PipeError, httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError) as error:
            cause = error.text if isinstance(error, PipeError) else str(error)
            text = f"cannot fetch the keys of {self.identity.issuer}: {cause}"
            if text != self._last_warning:
                self._last_warning = text
                self._core.console.write_error(f"pipe: warning: {printable(text)}\n")
        finally:
            self._fetching, self._tried_at = None, time.monotonic()

    def _find_keys(self) -> list[dict[str, Any]]:
        issuer = self.identity.issuer
        url = httpx2.URL(issuer)
        # OpenID Connect's place, and then that of RFC 8414.
        about = self._document(f"{issuer.rstrip('/')}/.well-known/openid-configuration")
        path = f"/.well-known/oauth-authorization-server{url.path.rstrip('/')}"
        if (about := about or self._document(str(url.copy_with(path=path)))) is None:
            raise Fault("it has no discovery document")
        if about.get("issuer") != issuer:
            named = str(about.get("issuer"))[:200]
            raise Fault(f"it calls itself '{named}', and issuer must be exactly that")
        place = about.get("jwks_uri")
        if not is_safe_url(place) or httpx2.URL(str(place)).scheme not in (url.scheme, "https"):
            raise Fault("its jwks_uri is no https URL")
        if not isinstance(keys := (self._document(str(place)) or {}).get("keys"), list):
            raise Fault("its jwks_uri gives no list of keys")
        return [key for key in keys if isinstance(key, dict) and key.get("use", "sig") == "sig"]

    def _document(self, url: str) -> dict[str, Any] | None:
        """None if there is none."""
        transport = GatedTransport(self._core, "identity", seconds=_FETCH_SECONDS, keeps_tls=True)
        request = httpx2.Request("GET", url, headers={"user-agent": "pipe-lang"})
        with closing(transport.handle_request(request)) as response:
            if response.status_code == 404:
                return None
            if response.status_code != 200:
                raise Fault(f"{url} answers HTTP {response.status_code}")
            body = b""
            for piece in response.iter_bytes():
                if len(body := body + piece) > _MAX_DOCUMENT_BYTES:
                    raise Fault(f"{url} gives more than 1 MiB")
        if not isinstance(document := json.loads(body), dict):
            raise Fault(f"{url} gives no JSON object")
        return document


def _header_of(token: bytes) -> dict[str, Any]:
    try:
        header = jwt.get_unverified_header(token if len(token) <= _MAX_TOKEN_BYTES else b"")
    except (jwt.PyJWTError, RecursionError):
        raise BadToken("it is not known") from None
    if header.get("alg") not in ALGORITHMS:
        raise BadToken("it is not signed with a public-key algorithm")
    return header


def _reason(error: Exception) -> str:
    if isinstance(error, jwt.MissingRequiredClaimError):
        return f"it has no claim '{error.claim}'"
    reasons: dict[type, str] = {
        jwt.ExpiredSignatureError: "it has expired",
        jwt.ImmatureSignatureError: "it is not valid yet",
        jwt.InvalidAudienceError: "it is for another audience",
        jwt.InvalidIssuerError: "it is from another issuer",
    }
    return reasons.get(type(error), "it is malformed")
