"""Changing some keys of a person's JSON or TOML file, and no other byte of it."""

import codecs
import copy
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from pipe_lang.config.config_files import (
    STRING_OR_COMMENT,
    is_toml,
    parse_config,
    with_plain_spaces,
)
from pipe_lang.errors import Fault

Keys = tuple[str, ...]
_TOKEN = re.compile(rf"{STRING_OR_COMMENT}|[\w$.+-]+|[\[\]{{}}:,]", re.DOTALL)
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16le",
    codecs.BOM_UTF16_BE: "utf-16be",
}
_MAX_MIB = 64


class Appended(NamedTuple):
    entry: str


def edited(name: str, data: bytes, changes: Mapping[Keys, Any], earlier: bytes = b"") -> bytes:
    """Set these nested keys, or remove those whose value is None. Raises Fault.

    An `Appended` value is added to the list there. A value that the `earlier` version of the
    file had is put back as it was written there.
    """
    mark, encoding, newline, text = _decoded(data)
    expected = copy.deepcopy(_content(name, text))
    old_text = _decoded(earlier)[3]
    old = _content(name, old_text) if earlier else {}
    for keys, value in sorted(changes.items(), key=lambda change: change[1] is None):
        holder = expected
        for key in keys[:-1]:
            holder = holder.setdefault(key, {})
        if value is None:
            holder.pop(keys[-1], None)
            text = (_toml_without if is_toml(name) else _json_without)(text, keys)
        elif isinstance(value, Appended) and keys[-1] in holder:
            holder[keys[-1]].append(value.entry)
            text = (_toml_appended if is_toml(name) else _json_appended)(text, keys, value.entry)
        else:
            holder[keys[-1]] = value = [value.entry] if isinstance(value, Appended) else value
            source = old_text if _at(old, keys) == value else ""
            text = (_toml_with if is_toml(name) else _json_with)(text, keys, value, source)
    # Whatever the file's oddities, a wrong edit must not reach the disk.
    if _comparable(_content(name, text)) != _comparable(expected):
        raise Fault(f"{name} is written in a way that Pipe cannot edit, so it was not changed")
    return mark + text.replace("\n", newline).encode(encoding)


def _decoded(data: bytes) -> tuple[bytes, str, str, str]:
    mark = next((each for each in _MARKS if data.startswith(each)), b"")
    encoding = _MARKS.get(mark, "utf-8")
    try:
        text = data[len(mark) :].decode(encoding)
    except UnicodeDecodeError:
        raise Fault("the file is not UTF-8; save it as UTF-8") from None
    endings = set(re.findall(r"\r\n|\r|\n", text))
    newline = endings.pop() if len(endings) == 1 else "\n"
    return mark, encoding, newline, text.replace(newline, "\n")


def _content(name: str, text: str) -> dict[str, Any]:
    return parse_config(name, text, max_mib=_MAX_MIB).content if text.strip() else {}


def _comparable(value: Any) -> Any:
    """TOML has no trace of a table whose last member has gone, and NaN differs from itself."""
    if not isinstance(value, dict):
        return json.dumps(value, sort_keys=True, default=str)
    return {key: inner for key, each in value.items() if (inner := _comparable(each)) != {}}


def _at(content: Any, keys: Keys) -> Any:
    for key in keys:
        content = content.get(key) if isinstance(content, Mapping) else None
    return content


class _Member(NamedTuple):
    start: int
    value_start: int
    end: int
    comma: int | None


def _json_object(text: str, keys: Keys) -> tuple[int, dict[str, _Member]]:
    """The place of the opening brace of the object at `keys`, and its members."""
    start = _json_object(text, keys[:-1])[1][keys[-1]].value_start if keys else 0
    tokens = (each for each in _TOKEN.finditer(text, start) if each[0][0] != "/")
    opening = next(each for each in tokens if each[0] == "{").start()
    members, depth, held = {}, 0, list[re.Match[str]]()
    for token in tokens:
        if depth or token[0] not in ",}":
            depth += (token[0] in ("{", "[")) - (token[0] in ("}", "]"))
            held[3:] = [token]
            continue
        if held:
            word, comma = held[0][0], token.start() if token[0] == "," else None
            name = json.loads(word, strict=False) if word[0] == '"' else word.strip("'")
            members[name] = _Member(held[0].start(), held[2].start(), held[-1].end(), comma)
        if token[0] == "}":
            break
        held = []
    return opening, members


def _indent_at(text: str, place: int) -> str:
    line = text[text.rfind("\n", 0, place) + 1 : place]
    return line[: len(line) - len(line.lstrip())]


def _json_with(text: str, keys: Keys, value: Any, source: str) -> str:
    for depth in range(1, len(keys)):
        if keys[depth - 1] not in _json_object(text, keys[: depth - 1])[1]:
            text = _json_with(text, keys[:depth], {}, "")
    opening, members = _json_object(text, keys[:-1])
    step = found[1] if (found := re.search(r"\n([ \t]+)[\"']", text)) else "  "
    outer = _indent_at(text, opening)
    indent = outer + step
    if source:
        old = _json_object(source, keys[:-1])[1][keys[-1]]
        written = source[old.value_start : old.end]
    else:
        written = json.dumps(value, indent=step).replace("\n", "\n" + indent)
    if own := members.get(keys[-1]):
        return text[: own.value_start] + written + text[own.end :]
    member = f"\n{indent}{json.dumps(keys[-1], ensure_ascii=False)}: {written}"
    if not members:
        closing = f"\n{outer}" if text[opening + 1] == "}" else ""
        return text[: opening + 1] + member + closing + text[opening + 1 :]
    last = list(members.values())[-1]
    end = last.end if last.comma is None else last.comma + 1
    # A comment at the end of the line stays with the member that it is about.
    rest = found[0] if (found := re.match(r"[ \t]*//[^\n]*", text[end:])) else ""
    before, after = (",", "") if last.comma is None else ("", ",")
    return text[:end] + before + rest + member + after + text[end + len(rest) :]


def _json_appended(text: str, keys: Keys, entry: str) -> str:
    own = _json_object(text, keys[:-1])[1][keys[-1]]
    closing, written = own.end - 1, json.dumps(entry, ensure_ascii=False)
    *_, last = (t for t in _TOKEN.finditer(text, own.value_start, closing) if t[0][0] != "/")
    head = text[: last.end()] + ("" if last[0] in ("[", ",") else ",")
    line_end = text.rfind("\n", last.end(), closing)
    if line_end < 0 or text[line_end:closing].strip():
        return head + ("" if last[0] == "[" else " ") + written + text[last.end() :]
    # On a line of its own, so that a comment stays with the entry that it is about.
    indent = _indent_at(text, last.start()) + "  " * (last[0] == "[")
    return f"{head}{text[last.end() : line_end]}\n{indent}{written}{text[line_end:]}"


def _json_without(text: str, keys: Keys) -> str:
    members = _json_object(text, keys[:-1])[1]
    if not (own := members.pop(keys[-1], None)):
        return text
    head, tail = text[: own.start], text[own.end :]
    if own.comma is not None:
        tail = text[own.end : own.comma] + text[own.comma + 1 :]
    elif members and (comma := list(members.values())[-1].comma) is not None:
        head = head[:comma] + head[comma + 1 :]
    if re.match(r"[ \t]*\n", tail):
        head = re.sub(r"\r?\n[ \t]*\Z", "", head)
    return head + tail


def _toml_parsed(text: str) -> Any:
    import tomlkit

    try:
        return tomlkit.parse(with_plain_spaces(text))
    except tomlkit.exceptions.TOMLKitError as problem:
        cause = "remove the ``` lines around it" if text.lstrip()[:3] == "```" else problem
        raise Fault(f"the file cannot be edited: {cause}") from None


def _toml_with(text: str, keys: Keys, value: Any, source: str) -> str:
    import tomlkit

    document = _toml_parsed(text)
    holder = _at(document, keys[:-1])
    has_place = _at(document, keys) is not None or isinstance(holder, tomlkit.items.InlineTable)
    if has_place or (holder is not None and not isinstance(value, Mapping)):
        holder[keys[-1]] = value
        return str(document.as_string())
    # At the end: tomlkit would put it between another table and the comment above that.
    for key in reversed(keys):
        value = {key: value}
    return text.removesuffix("\n") + "\n\n" + tomlkit.dumps(value)


def _toml_appended(text: str, keys: Keys, entry: str) -> str:
    _at(document := _toml_parsed(text), keys).append(entry)
    return str(document.as_string())


def _toml_without(text: str, keys: Keys) -> str:
    """To tomlkit a comment is part of the table above it, though it may be about the next."""
    from tomlkit import items

    def comments(table: Any) -> Iterator[str]:
        for _, item in table.value.body:
            if isinstance(item, items.Comment):
                yield item.as_string()
            elif isinstance(item, items.Table):
                yield from comments(item)

    def remove(body: list[Any], keys: Keys) -> None:
        for place, (key, item) in enumerate(body):
            if key is None or key.key != keys[0]:
                continue
            is_table = isinstance(item, items.Table)
            if len(keys) == 1:
                body[place] = (None, items.Whitespace("".join(comments(item)) if is_table else ""))
            elif is_table:
                remove(item.value.body, keys[1:])
            else:
                item.pop(keys[1], None)

    remove((document := _toml_parsed(text)).body, keys)
    return str(document.as_string())
