"""Keeping keys and credentials out of the trail, of errors and of what a model is sent."""

import re
import threading

from pipe_lang.errors import ParseError, PipeError, Position, SyntaxProblem

MASK = "***"
# A shorter value, such as the customary dummy "x", would mask ordinary text.
MIN_SECRET_LENGTH = 8

_SECRET_ENDINGS = ("APIKEY", "_KEY", "TOKEN", "SECRET", "PASSWORD", "PASSWD")
_URL_USER = r"(?<=://)[^/?#\s]+@"
_URL_SECRET = (
    r"(?i)([?&;#][\w.-]{0,40}"
    r"(?:key|token|secret|password|passwd|pwd|signature|sig|auth|credential)=)[^&#\s'\"]+"
)
_AUTHORIZATION = r"(?i)(authorization['\"]?: ?['\"]?(?:bearer|basic|token) )[^\s'\"]+"


class Masker:
    def __init__(self) -> None:
        # The variables whose values are keys that Pipe itself holds.
        self.key_variables: frozenset[str] = frozenset()
        self._keys: tuple[str, ...] = ()
        self._secrets: tuple[str, ...] = ()
        # Each spelling of a value and what is shown instead, longest first.
        self._variables: dict[str, str] = {}
        # Each of the three is replaced whole, so only those who add to them need this.
        self._adding = threading.Lock()

    def add_key(self, key: str) -> None:
        """A model key or token that Pipe itself holds, which must appear nowhere."""
        with self._adding:
            self._keys = _with_spellings(self._keys, key)
            self._secrets = _with_spellings(self._secrets, key)

    def notice_variable(self, name: str, value: str) -> None:
        """Keep a variable's value out of the trail and of errors, if its name says it is secret."""
        if name in self.key_variables:
            self.add_key(value)
        elif name.upper().endswith(_SECRET_ENDINGS):
            with self._adding:
                self._secrets = _with_spellings(self._secrets, value)

    def add_variable(self, name: str, value: str) -> None:
        """A value that may be a secret or a mere path, and so is shown as `${NAME}`."""
        with self._adding:
            shown = dict.fromkeys(_with_spellings((), value), f"${{{name}}}") | self._variables
            self._variables = dict(sorted(shown.items(), key=lambda pair: -len(pair[0])))

    def without_variables(self, text: str) -> str:
        for value, shown in self._variables.items():
            text = text.replace(value, shown)
        return text

    def without_keys(self, text: str) -> str:
        """For text that is content, such as a prompt: only our own keys are taken out."""
        return _without(self._keys, text)

    def masked(self, text: str) -> str:
        """For the trail and for errors: anything that looks like a credential is taken out."""
        text = _without(self._secrets, self.without_variables(text))
        if "://" in text:
            text = re.sub(_URL_USER, f"{MASK}@", text)
        if "=" in text:
            text = re.sub(_URL_SECRET, rf"\1{MASK}", text)
        return re.sub(_AUTHORIZATION, rf"\1{MASK}", text) if ":" in text else text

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


def _with_spellings(known: tuple[str, ...], secret: str) -> tuple[str, ...]:
    secret = secret.strip()
    if len(secret) < MIN_SECRET_LENGTH:
        return known
    in_json = secret.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    spellings = {*known, secret, in_json}
    if not (secret.isascii() and secret.replace("-", "").replace("_", "").isalnum()):
        from urllib.parse import quote

        spellings.add(quote(secret, safe="", errors="surrogateescape"))
    return tuple(sorted(spellings, key=len, reverse=True))


def _without(secrets: tuple[str, ...], text: str) -> str:
    for secret in secrets:
        text = text.replace(secret, MASK)
    return text
