"""The real values of secrets. They leave this process only in the headers of a request."""

import os
import re
import threading
from collections.abc import Iterable

from pipe_lang.core.masking import MIN_SECRET_LENGTH, Masker, credentials_in
from pipe_lang.core.policy.scope import Chain
from pipe_lang.records import NamedTuple

PLACEHOLDER_START = "pipe_secret_"


class Kept(NamedTuple):
    name: str
    placeholder: str
    value: str
    # What is masked: the value, and its parts that a host may echo alone.
    parts: tuple[str, ...]

    def __repr__(self) -> str:
        return f"Kept({self.name})"


class Vault:
    def __init__(self, masker: Masker) -> None:
        # The ports that the program or a child has listened on. No secret goes to them.
        self.own_ports: set[int] = set()
        # Placeholders follow from this. Whoever sets it gets the same ones in each run.
        self.seed = os.urandom(16)
        self._masker = masker
        self._kept: dict[str, Kept] = {}
        self._keeping = threading.Lock()

    def keep(self, name: str, value: str | None) -> str | None:
        """The placeholder for a variable's value, or None if it has none. Raises ValueError."""
        if not (value := (value or "").strip()):
            return None
        if not value.isprintable():
            raise ValueError(
                "its value has a line break or control character, so no header can carry it"
            )
        with self._keeping:
            # A server's entry is given the placeholder of what a ceiling has made a secret.
            if value in self._kept and self._kept[value].name == name:
                return value
            for kept in self._kept.values():
                if (kept.name, kept.value) == (name, value):
                    return kept.placeholder
            # The scheme is public, and its space would make a stream hold back whole sentences.
            bare = re.sub(r"(?i)\A(bearer|basic|token) +(?=\S{8})", "", value)
            inner = (*credentials_in(name, value), *self._masker.variables_in(value))
            parts = (bare, *(text for text in inner if text != value))
            for text in parts:
                self._masker.add_key(text)
            import hmac

            earlier = sum(kept.name == name for kept in self._kept.values())
            digest = hmac.digest(self.seed, ascii((name, earlier)).encode(), "sha256")
            placeholder = PLACEHOLDER_START + digest[:16].hex()
            self._kept[placeholder] = Kept(name, placeholder, value, parts)
            return placeholder

    def stated_in(self, chain: Chain) -> list[Kept]:
        return self._behind(secret.placeholder for _, secret in chain.stated_secrets)

    def echoed_by(self, host: str, chain: Chain) -> list[str]:
        """What to mask in a response. Any host may be a listed one under another name."""
        listed = (s for _, s in chain.stated_secrets if any(r.host == host for r in s.hosts))
        known = self._behind(secret.placeholder for secret in listed)
        return [
            text
            for kept in self.stated_in(chain)
            for text in kept.parts
            if kept in known or len(text) >= MIN_SECRET_LENGTH
        ]

    def concealed(self, text: str, chain: Chain) -> str:
        """For a value that was picked up before the profile, such as a server's variable."""
        for kept in self.stated_in(chain):
            if len(kept.value) >= MIN_SECRET_LENGTH or text.strip() == kept.value:
                text = text.replace(kept.value, kept.placeholder)
        return text

    def _behind(self, placeholders: Iterable[str | None]) -> list[Kept]:
        found = (self._kept[each] for each in dict.fromkeys(placeholders) if each)
        # Longest first, since one value may lie inside another.
        return sorted(found, key=lambda kept: -len(kept.value))
