"""Who may call a server: the tables `callers` and `identity` of an operator's profile."""

import re
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import urlsplit

from pipe_lang.core.policy.hosts import is_loopback
from pipe_lang.core.policy.profile import BadKey, Profile, suggestion
from pipe_lang.records import NamedTuple, Record

ANYONE = "*"
_MAX_NAME = 255


class Identity(NamedTuple):
    """The provider whose tokens are accepted."""

    issuer: str
    audience: str
    # The claim that says whose token it is.
    claim: str = "sub"
    # The server's URL as clients know it, where a proxy hides that.
    resource: str = ""


class Roster(Record, eq=False):
    # By the caller's name, or ANYONE.
    profiles: Mapping[str, Profile]
    # Names, by a token's SHA-256 in hex and by an identity token's subject.
    tokens: Mapping[str, str]
    subjects: Mapping[str, str]
    identity: Identity | None

    def name_for(self, subject: str) -> str | None:
        """A stated name is never a subject's own, or its holder could pose as that caller."""
        if subject in self.subjects:
            return self.subjects[subject]
        is_taken = any(subject.casefold() == name.casefold() for name in self.profiles)
        return subject if ANYONE in self.profiles and is_name(subject) and not is_taken else None


def is_name(text: str) -> bool:
    return 0 < len(text) <= _MAX_NAME and text.isprintable() and text == text.strip()


def is_safe_url(url: object) -> bool:
    """Whether nobody on the way could alter what comes from it."""
    try:
        parts = urlsplit(url if isinstance(url, str) else "")
        host, _ = parts.hostname, parts.port
    except ValueError:
        return False
    if not host or not re.fullmatch(r"[!#-\[\]-~]+", str(url)):
        return False
    return parts.scheme == "https" or (parts.scheme == "http" and is_loopback(host))


def parse_roster(
    config: Mapping[str, Any], parse: Callable[[str, Mapping[str, Any]], Profile]
) -> Roster:
    """`parse` reads a caller's other keys. Raises BadKey."""
    tables = config.get("callers", {})
    if not isinstance(tables, dict) or not all(isinstance(each, dict) for each in tables.values()):
        raise BadKey("callers", '"callers" must hold a table for each caller: [callers.NAME]')
    identity = _identity(config["identity"]) if "identity" in config else None
    profiles: dict[str, Profile] = {}
    holders: dict[str, dict[str, str]] = {"token_sha256": {}, "subject": {}}
    for name, table in tables.items():
        keys = dict(table)
        proofs = {key: keys.pop(key) for key in holders if key in keys}
        try:
            for key, value in _proofs(name, proofs, identity):
                if (other := holders[key].setdefault(value, name)) != name:
                    raise BadKey(key, f"caller '{other}' has the same {key}")
            if "home" in keys:
                raise BadKey("home", "state home at the top level; each caller gets their own")
            profiles[name] = parse(f"callers.{name}", keys)
        except BadKey as bad:
            *within, last = filter(None, ("callers", str(name), bad.key))
            raise BadKey(last, f"caller '{name}': {bad.text}", *within) from None
    return Roster(profiles, holders["token_sha256"], holders["subject"], identity)


def _proofs(name: str, stated: dict[str, Any], identity: Identity | None) -> list[tuple[str, str]]:
    if not (isinstance(name, str) and is_name(name)):
        raise BadKey("", f"a name is 1 to {_MAX_NAME} printable characters, with no space around")
    if name == ANYONE and stated:
        raise BadKey(next(iter(stated)), "it stands for anyone, so it has no token or subject")
    if name != ANYONE and not stated:
        raise BadKey(
            "",
            "it needs a token_sha256, which `pipe token` prints, or the subject of its identity "
            'tokens; a name with a dot needs quotes, as in [callers."ada.l"]',
        )
    if identity is None and (name == ANYONE or "subject" in stated):
        raise BadKey("subject", "it needs an [identity] table with an issuer and an audience")
    proofs = []
    for key, given in stated.items():
        for value in given if isinstance(given, list) else [given]:
            if key == "subject" and not (isinstance(value, str) and is_name(value)):
                raise BadKey(key, "subject must be a string, or a list of them")
            if key == "token_sha256":
                # Not quoted: people put the token itself here by mistake.
                value = value.strip().lower() if isinstance(value, str) else ""
                if not re.fullmatch("[0-9a-f]{64}", value):
                    raise BadKey(key, "token_sha256 must be the 64 digits that `pipe token` prints")
            proofs.append((key, value))
    return proofs


def _identity(table: object) -> Identity:
    if not isinstance(table, dict):
        raise BadKey("identity", '"identity" must be a table with an issuer and an audience')
    for key in (*table, "issuer", "audience"):
        value, problem = table.get(key), None
        if key not in Identity._fields:
            problem = f"unknown key '{key}'{suggestion(key, list(Identity._fields))}"
        elif not (isinstance(value, str) and is_name(value)):
            problem = f"{key} must be stated, as a string with no space around it"
        elif key in ("issuer", "resource") and not is_safe_url(value):
            problem = f"{key} must be an https URL, or an http one on loopback"
        if problem:
            raise BadKey(key, f"identity: {problem}", "identity")
    return Identity(**table)
