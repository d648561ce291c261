"""Masking credentials in the trail, in errors, in replies and in what a model is sent.

Three questions are answered here and nowhere else: which parts of a value are credentials
(`credentials_in`), how a credential may be written (`spellings`), and how much of a stream must
wait for its next piece (`alphabet`). A reader may choose the text that is masked, so the result
must never show how near that text came to a credential.
"""

import re
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from pipe_lang.errors import ParseError, PipeError, Position, SyntaxProblem
from pipe_lang.values import decode, encode

MASK = "***"
# A shorter value, such as the customary dummy "x", would mask ordinary text.
MIN_SECRET_LENGTH = 8

_SECRET_ENDINGS = ("APIKEY", "_KEY", "TOKEN", "SECRET", "PASSWORD", "PASSWD")
_SECRET_NAME = (
    r"(?i)(key|pass|passphrase|passcode|pwd?|auth|authorization|credentials?|cookie|session)$"
    # With a qualifier, as in DB_PASSWORD_PROD, unless that makes it a setting.
    r"|(password|passwd|secret|token|api_?key|(?<![a-z])(pass|pwd?))(?![a-z])"
    r"(?!.*(type|ur[il]|endpoint|mode|method|name|header|file)$)"
)
_SETTING_NAME = r"(?i)(.*[_-])?(region|lang|locale|tz|timezone|model|version|accept|content.type)"
_PATH = r"(~|\.\.?)?/[^+=]*"
_ORDINARY = (
    r"([A-Z]?[a-z]{1,14}\b[ ,.]*)+|[A-Z]{1,15}|[\d.:-]{1,15}"  # Words, or a number.
    r"|(\w+://)?(localhost|[\d.]+|[a-z\d.-]+\.[a-z]{2,7})(:\d+)?(/[a-z]{0,8}\d?)*"  # An address.
)
_URL_USER = r"(?<=://)[^/?#\s]+@"
_URL_SECRET = (
    r"(?i)([?&;#][\w.-]{0,40}"
    r"(?:key|token|secret|password|passwd|pwd|signature|sig|auth|credential)=)[^&#\s'\"]+"
)
_AUTHORIZATION = r"(?i)(authorization['\"]?: ?['\"]?(?:bearer|basic|token) )[^\s'\"]+"


class _Replacements:
    """Values and what is shown instead.

    They are replaced oldest first. If the longest went first, a program could declare a key that
    ends in a guess at the start of a real one, and break that one's match.
    """

    def __init__(self) -> None:
        self.values: dict[str, str] = {}
        # Filled on first use, since most runs mask nothing.
        self._spellings: dict[str, str] = {}
        self._unspelled: list[str] = []
        self._lock = threading.Lock()

    def add(self, value: str, shown: str = MASK) -> None:
        with self._lock:
            if len(value := value.strip()) >= MIN_SECRET_LENGTH and value not in self.values:
                self.values = self.values | {value: shown}
                self._unspelled.append(value)

    def applied(self, text: str) -> str:
        if self._unspelled:
            self._spell()
        return self._replaced(text)

    def _spell(self) -> None:
        with self._lock:
            for value in self._unspelled:
                # A value that holds an older one is met with that part already replaced.
                added = map(self._replaced, spellings(value))
                self._spellings = self._spellings | dict.fromkeys(added, self.values[value])
            self._unspelled.clear()

    def _replaced(self, text: str) -> str:
        for spelling, shown in self._spellings.items():
            text = text.replace(spelling, shown)
        return text


class Masker:
    def __init__(self) -> None:
        # The variables whose values are keys that Pipe itself holds.
        self.key_variables: frozenset[str] = frozenset()
        self._keys = _Replacements()
        self._secrets = _Replacements()
        self._variables = _Replacements()

    def add_key(self, key: str) -> None:
        """A model key or token that Pipe itself holds, which must appear nowhere."""
        self._keys.add(key)
        self._secrets.add(key)

    def notice_variable(self, name: str, value: str) -> None:
        """Keep a variable's value out of the trail and of errors, if its name says it is secret."""
        if name in self.key_variables:
            self.add_key(value)
        elif name.upper().endswith(_SECRET_ENDINGS):
            self._secrets.add(value)

    def add_credentials(self, name: str, value: str) -> None:
        """A variable or header that a program gives to a server."""
        for credential in credentials_in(name, value):
            self._secrets.add(credential)

    def add_variable(self, name: str, value: str) -> None:
        """One that the operator gives to a server. Its credentials are shown as `${NAME}`."""
        for credential in credentials_in(name, value):
            self._variables.add(credential, f"${{{name}}}")

    def variables_in(self, text: str) -> list[str]:
        return [value for value in self._variables.values if value in text]

    def without_variables(self, text: str) -> str:
        return self._variables.applied(text)

    @property
    def key_count(self) -> int:
        """While it stays the same, so does what `without_keys` gives."""
        return len(self._keys.values)

    def key_alphabet(self) -> bytes:
        """What a stream must hold back at its end, so that `without_keys` sees a key whole."""
        spelled = [encode(each) for key in self._keys.values for each in spellings(key)]
        return alphabet(spelled) if spelled else b""

    def without_keys(self, text: str) -> str:
        """For text that is content, such as a prompt: only our own keys are taken out."""
        return self._keys.applied(text)

    def without_secrets(self, text: str) -> str:
        """For a server's errors and logs: every credential that we know of is taken out."""
        return self._secrets.applied(self.without_variables(text))

    def masked(self, text: str) -> str:
        """For the trail and for errors: anything that looks like a credential is taken out."""
        if self._secrets.values or self._variables.values:
            text = self.without_secrets(text)
        if "://" in text:
            text = re.sub(_URL_USER, f"{MASK}@", text)
        if "=" in text:
            text = re.sub(_URL_SECRET, rf"\1{MASK}", text)
        if ":" in text and "author" in text.lower():
            text = re.sub(_AUTHORIZATION, rf"\1{MASK}", text)
        return text

    def mask_error(self, error: PipeError) -> None:
        """Mask all that a report would show, before the report cuts any of it short."""
        error.text, error.hint = self.masked(error.text), self.masked(error.hint)
        error.args = (error.text,)
        error.position = error.position and self._masked_position(error.position)
        if isinstance(error, ParseError):
            error.problems = tuple(
                SyntaxProblem(self.masked(message), self._masked_position(place), self.masked(hint))
                for message, place, hint in error.problems
            )

    def _masked_position(self, position: Position) -> Position:
        line = self.masked(position.source_line)
        if line == position.source_line:
            return position
        column = len(self.masked(position.source_line[: position.column - 1])) + 1
        return position._replace(source_line=line, column=column)


def map_texts(change: Callable[[str], str], data: Any) -> Any:
    """A copy of plain data in which each string is changed."""
    if isinstance(data, str):
        return change(data)
    if isinstance(data, dict):
        return {map_texts(change, key): map_texts(change, item) for key, item in data.items()}
    if isinstance(data, list | tuple):
        return getattr(data, "_make", type(data))([map_texts(change, item) for item in data])
    return data


def credentials_in(name: str, value: str) -> list[str]:
    """The value and its parts that may be quoted alone, less those that are plainly settings."""
    named = [(name, value := value.strip()), *_parts(value)]
    return [text for label, text in named if _may_be_credential(label, text)]


def _may_be_credential(name: str, value: str) -> bool:
    if len(value) < MIN_SECRET_LENGTH:
        return False
    if name.upper().endswith(_SECRET_ENDINGS):
        return True
    if re.fullmatch(_PATH, value):
        return False
    is_setting = re.fullmatch(_SETTING_NAME, name) or re.fullmatch(_ORDINARY, value)
    return not is_setting or bool(re.search(_SECRET_NAME, name))


def _parts(value: str) -> Iterator[tuple[str, str]]:
    """Fields (of JSON, a query or a cookie), what follows a scheme, and the halves of a login."""
    from binascii import a2b_base64
    from urllib.parse import unquote

    yield from re.findall(r"""\b([\w-]{1,40})(?:=|": *)["']?([^"'\s&;,]+)""", value)
    yield from (("token", each) for each in re.findall(r"""(?i)\bbearer +([^\s"']+)""", value))
    if after_scheme := re.fullmatch(r"[\w-]+ +(\S+)", value):
        yield "", after_scheme[1]
    logins = [*re.findall(r"://([^/\s]+)@", value), *re.findall(r"\A[^\s:/]*:(?!//)\S*\Z", value)]
    for letters in re.findall(r"(?i)\bbasic +((?:[a-z\d+/]{4})*[a-z\d+/]{2,4})", value, re.ASCII):
        logins.append(decode(a2b_base64(letters + "==")))
    for login in logins:
        user, _, password = login.partition(":")
        yield from (("password", password), ("password", unquote(password)))
        # Some services take the token as the user, with a dummy password.
        if len(user) > len(password) and "@" not in user:
            yield "", user


def spellings(value: str) -> list[str]:
    """As it is, and as JSON, a URL, HTML, Python and base64 would write it. Longest first."""
    import base64
    import html
    import json
    from urllib.parse import quote, quote_plus

    data = encode(value)
    in_json, in_url = json.dumps(value)[1:-1], quote(data, safe="")
    texts = {
        *(value, in_json, in_json.replace("/", "\\/"), json.dumps(value, ensure_ascii=False)[1:-1]),
        re.sub("[&<>]", lambda found: f"\\u{ord(found[0]):04x}", in_json),
        *(in_url, quote(data), quote_plus(data), html.escape(value), repr(data)[2:-1]),
        re.sub("%..", lambda found: found[0].lower(), in_url),
    }
    for before in range(3 if len(value) >= MIN_SECRET_LENGTH else 0):
        # The letters that depend on the value alone, at each of its three possible alignments.
        own = slice((before * 8 + 5) // 6, (before + len(data)) * 8 // 6)
        for written in (base64.b64encode, base64.urlsafe_b64encode):
            texts.add(written(bytes(before) + data)[own].decode())
    return sorted(texts, key=len, reverse=True)


def alphabet(spelled: Iterable[bytes]) -> bytes:
    """The bytes that a stream holds back at its end, because a credential may have begun there.

    They come in a few wide classes. Holding back just what matches a credential's start, or just
    its own letters, would confirm a guess one character at a time.
    """
    usual = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._~+/=%\\"
    classes = (b" ", b'"]}', b"!#$&'()*,:;<>?@[^`{|", bytes(range(128, 256)), bytes(range(32)))
    used = set(b"".join(spelled))
    return usual + b"".join(each for each in classes if used.intersection(each))
