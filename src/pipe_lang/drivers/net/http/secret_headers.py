"""Putting the real values of secrets into a request's headers."""

import base64
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pipe_lang.core.vault import Kept
from pipe_lang.drivers.net.http.headers import Headers
from pipe_lang.values import encode

# These carry no credential, and servers store them, show them to others or act on them.
_NO_CREDENTIAL = re.compile(
    rb"host|user-agent|origin|referer|from|via|forwarded|range|slug|link|destination|accept(-.*)?"
    rb"|(content|if|access-control|x-forwarded|x-[a-z]+-meta)-.*",
    re.IGNORECASE,
)
_BASIC = re.compile(rb"(basic +)([A-Za-z0-9+/]+)=*", re.IGNORECASE)


class Filled(NamedTuple):
    headers: Headers
    # Each Basic login that now holds a secret, as it is sent.
    logins: tuple[bytes, ...]


def filled(headers: Headers, secrets: Sequence[Kept], may_send: Callable[[Kept], bool]) -> Filled:
    """`may_send` is asked about each secret whose placeholder is found."""

    def with_values(text: bytes) -> bytes:
        for secret in secrets:
            if (placeholder := secret.placeholder.encode()) in text and may_send(secret):
                text = text.replace(placeholder, encode(secret.value))
        return text

    sent, logins = [], []
    for name, value in headers:
        if not _NO_CREDENTIAL.fullmatch(name):
            basic = _BASIC.fullmatch(value)
            login = _decoded(basic[2]) if basic else b""
            if basic and (real := with_values(login)) != login:
                logins.append(base64.b64encode(real))
                value = basic[1] + logins[-1]
            else:
                value = with_values(value)
        sent.append((name, value))
    return Filled(sent, tuple(logins))


def _decoded(login: bytes) -> bytes:
    try:
        return base64.b64decode(login + b"==")
    except ValueError:
        return b""
