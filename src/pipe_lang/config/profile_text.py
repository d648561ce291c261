"""Writing new TOML. `editing` changes a file that exists."""

from collections.abc import Mapping
from typing import Any

_LINE_LENGTH = 100


def as_tables(content: Mapping[str, Any]) -> str:
    import tomlkit

    return tomlkit.dumps(content)


def as_toml(keys: Mapping[str, Any]) -> str:
    """Each key on a line of its own, so that any can be added after them."""
    lines = []
    for name, value in keys.items():
        item = _inline(value)
        if isinstance(value, list) and len(f"{name} = {item.as_string()}") > _LINE_LENGTH:
            item.multiline(True)
        lines.append(f"{name} = {item.as_string()}\n")
    return "".join(lines)


def _inline(value: Any) -> Any:
    import tomlkit

    if isinstance(value, Mapping):
        table = tomlkit.inline_table()
        table.update({name: _inline(each) for name, each in value.items()})
        return table
    if isinstance(value, list | tuple):
        array = tomlkit.array()
        array.extend(map(_inline, value))
        return array
    return tomlkit.item(value)
