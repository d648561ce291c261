"""Reading the operator's JSON and TOML files as people really save and type them."""

import os
import re
from collections.abc import Iterator
from typing import Any

from pipe_lang.drivers.files.saved_text import read_saved_text
from pipe_lang.errors import Fault
from pipe_lang.records import NamedTuple

MAX_MIB = 1
# JSON with comments takes a far slower parser.
MAX_LENIENT_CHARACTERS = 256 * 1024
# Python's parsers recurse, and no setting is nested this deep.
MAX_DEPTH = 100

STRING_OR_COMMENT = (
    r""""[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"?|'[^'\\\n]*+(?:\\.[^'\\\n]*+)*+'?"""
    r"|//[^\n]*|/\*.*?(?:\*/|\Z)"
)
_JSON_TOKEN = rf"(?s){STRING_OR_COMMENT}|[\w$]+|[\[\]{{}}:]"
# As it was copied from a README or a chat.
_FENCED = r"(?s)(\s*+```\w*[ \t]*\n)(.*)```"
_NOT_STRUCTURE = rf"(?s){STRING_OR_COMMENT}|#[^\n]*"


class ConfigFile(NamedTuple):
    name: str
    text: str
    content: dict[str, Any]

    def fault(self, problem: str, *keys: str) -> Fault:
        """`problem`, at the line of the last of these nested keys that the file has."""
        if not keys:
            return Fault(f"{self.name}: {problem}")
        start = (_toml_place if is_toml(self.name) else _json_place)(self.text, keys)
        return Fault(f"{self.name} line {_line_at(self.text, start)}: {problem}")


def read_config(path: str, cwd: str, *, max_mib: int = MAX_MIB) -> ConfigFile:
    """A `.toml` file, or else JSON in which comments and trailing commas are allowed."""
    text = read_saved_text(os.path.join(cwd, path), shown_as=path)
    return parse_config(path, text, max_mib=max_mib)


def parse_config(
    path: str, text: str, *, max_mib: int = MAX_MIB, lenient: bool = True
) -> ConfigFile:
    """Text from a stranger should not be `lenient`, which is slow."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if fenced := re.fullmatch(_FENCED, text.rstrip()):
        text = "\n" * fenced[1].count("\n") + fenced[2]
    if len(text) > max_mib * 2**20 or _depth(text) > MAX_DEPTH:
        raise Fault(f"{path} is over {max_mib} MiB or nested more than {MAX_DEPTH} deep")
    if not text.strip():
        raise Fault(f"{path} is empty")
    if undecoded := re.search("[\0\udc80-\udcff]", text):
        line = _line_at(text, undecoded.start())
        raise Fault(f"{path} line {line}: this is not UTF-8; save the file as UTF-8")
    try:
        content = _parse_toml(text) if is_toml(path) else _parse_json(text, lenient)
    except _RepeatedKey as repeated:
        line = _line_at(text, _second_place(text, repeated.args[0]))
        raise Fault(f"{path} line {line}: the key '{repeated.args[0]}' appears twice") from None
    except _Malformed as problem:
        line, cause = problem.args
        raise Fault(f"{path} line {line}: {cause}{_cure(text, line)}") from None
    if not isinstance(content, dict):
        raise Fault(f"{path} line 1: the file must hold one object, {{...}}")
    return ConfigFile(path, text, content)


class _RepeatedKey(Exception):
    """Keeping only one of two `deny` lists would fail open."""


class _Malformed(Exception):
    """The line and the cause."""


def is_toml(path: str) -> bool:
    return path.lower().endswith(".toml")


def _line_at(text: str, place: int) -> int:
    return text.count("\n", 0, place) + 1


def _object(pairs: Any) -> dict[str, Any]:
    made: dict[str, Any] = {}
    for key, value in pairs:
        if key in made:
            raise _RepeatedKey(key)
        made[key] = value
    return made


def _parse_json(text: str, lenient: bool) -> Any:
    import json

    try:
        return json.loads(text, object_pairs_hook=_object, strict=False)
    except json.JSONDecodeError as problem:
        if not lenient:
            raise _Malformed(problem.lineno, "this is not valid JSON") from None
        if len(text) > MAX_LENIENT_CHARACTERS:
            cause = "this is not valid JSON, and a file over 256 KiB can have no comments"
            raise _Malformed(problem.lineno, cause) from None
    except ValueError:
        raise _too_many_digits(text) from None
    return _parse_lenient_json(text)


def _parse_lenient_json(text: str) -> Any:
    import json5

    for token in re.finditer(_JSON_TOKEN, text):
        # JSON5 would drop the backslash of "C:\dir" or "\.env" without a word.
        if token[0][0] in "\"'" and re.search(r"\\[^\"'/bfnrtu\n]", token[0].replace("\\\\", "")):
            raise _Malformed(_line_at(text, token.start()), r"write a backslash twice, as \\")
    try:
        return json5.loads(text, object_pairs_hook=_object)
    except ValueError as problem:
        if not (place := re.match(r"<string>:(\d+) (.*)", str(problem), re.DOTALL)):
            raise _too_many_digits(text) from None
        raise _Malformed(int(place[1]), place[2]) from None


def with_plain_spaces(text: str) -> str:
    """No-break spaces come along from web pages. Those in a TOML string are left as they are."""
    return re.sub(
        r"""(?s)"{3}.*?"{3}|'{3}.*?'{3}|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*'|#[^\n]*|(\xa0)""",
        lambda token: " " if token[1] else token[0],
        text,
    )


def _parse_toml(text: str) -> Any:
    import tomllib

    try:
        return tomllib.loads(with_plain_spaces(text))
    except tomllib.TOMLDecodeError as problem:
        place = re.fullmatch(r"(.*) \(at line (\d+), column \d+\)", str(problem))
        line, cause = (place[2], place[1]) if place else (text.count("\n") + 1, str(problem))
        raise _Malformed(int(line), cause) from None
    except ValueError:
        raise _too_many_digits(text) from None


def _too_many_digits(text: str) -> _Malformed:
    number = re.search(r"\d{400}", text)
    return _Malformed(_line_at(text, number.start() if number else 0), "this number is too long")


def _cure(text: str, line: int) -> str:
    lines = text.split("\n")[:line]
    if re.search("[“”‘’]", lines[-1]):
        return '; use straight quotes (")'
    before = next((each.rstrip() for each in reversed(lines[:-1]) if each.strip()), "")
    lacks_comma = before.endswith(('"', "]", "}")) and lines[-1].lstrip().startswith('"')
    return "; is a comma missing on the line before?" if lacks_comma else ""


def _depth(text: str) -> int:
    depth = deepest = 0
    # A string of several lines can look like a comment, so only JSON's brackets are told apart.
    is_json = text.lstrip().startswith("{")
    for bracket in re.findall(r"[\[\]{}]", re.sub(_NOT_STRUCTURE, "", text) if is_json else text):
        depth = max(0, depth + (1 if bracket in "[{" else -1))
        deepest = max(deepest, depth)
    return deepest


def _json_keys(text: str) -> Iterator[tuple[tuple[str, ...], int, int]]:
    """Each key's path and place, and the place of the object that holds it."""
    import json

    path: list[str] = []
    openings: list[int] = []
    word, place = "", 0
    for token in re.finditer(_JSON_TOKEN, text):
        if token[0] in ("{", "["):
            path.append("")
            openings.append(token.start())
        elif token[0] in ("}", "]"):
            del path[-1:], openings[-1:]
        elif token[0] == ":" and path:
            try:
                path[-1] = json.loads(word) if word[:1] == '"' else word.strip("'")
            except ValueError:
                path[-1] = word[1:-1]
            yield tuple(path), place, openings[-1]
        elif token[0][0] != "/":
            word, place = token[0], token.start()


def _json_place(text: str, keys: tuple[str, ...]) -> int:
    found = [(len(path), place) for path, place, _ in _json_keys(text) if path == keys[: len(path)]]
    return max(found, default=(0, 0))[1]


def _second_place(text: str, key: str) -> int:
    holders: set[int] = set()
    for path, place, holder in _json_keys(text):
        if path[-1] == key:
            if holder in holders:
                return place
            holders.add(holder)
    return 0


def _toml_place(text: str, keys: tuple[str, ...]) -> int:
    text = re.sub(r"(?m)^[ \t]*#.*", lambda comment: " " * len(comment[0]), text)
    start = 0
    for key in keys:
        written = re.compile(rf"""(?<![\w-]){re.escape(key)}["']?\s*[=\].]""")
        if found := written.search(text, start):
            start = found.start()
    return start
