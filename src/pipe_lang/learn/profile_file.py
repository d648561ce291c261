"""Writing a profile file: whole or not at all, and never over something else."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import closing
from typing import Any

from pipe_lang.api.inspector import Inspector
from pipe_lang.config.operator_profiles import FORMAT_VERSION
from pipe_lang.core.failures import reported
from pipe_lang.drivers.files.drafts import replace_file
from pipe_lang.errors import Fault, PipeError

_LINE_LENGTH = 100


def check_writable(path: str) -> None:
    """Raise Fault unless a profile can be written there, at the cost of nothing but a profile."""
    if not path.lower().endswith((".json", ".toml")):
        raise Fault(f"the profile's name must end in .json or .toml, and '{path}' does not")
    real = os.path.realpath(path)
    if not os.path.isdir(folder := os.path.dirname(real)) or not os.access(folder, os.W_OK):
        raise Fault(f"cannot write {path}: its folder is missing or not writable")
    if not os.path.exists(real):
        return
    if not os.path.isfile(real):
        raise Fault(f"{path} exists and is not a file; choose another name")
    try:
        if os.path.getsize(real):
            with closing(Inspector()) as inspector:
                inspector.profiles([path])
    except PipeError as error:
        raise Fault(f"{path} exists and is not a profile, so it stays ({error.text})") from None


def write_profile(path: str, keys: Mapping[str, Any]) -> None:
    check_writable(path)
    content = {"version": FORMAT_VERSION, **keys}
    is_toml = path.lower().endswith(".toml")
    text = _toml(content) if is_toml else json.dumps(content, indent=2, ensure_ascii=False) + "\n"
    real = os.path.realpath(path)
    with reported("write", path):
        mode = os.stat(real).st_mode if os.path.exists(real) else 0o644
        replace_file(real, [_with_escapes(text).encode(errors="replace")], mode)


def _toml(content: Mapping[str, Any]) -> str:
    lines = []
    for key, value in content.items():
        line = f"{key} = {_inline(value)}"
        if len(line) > _LINE_LENGTH and isinstance(value, list):
            line = "\n".join([f"{key} = [", *(f"    {_inline(each)}," for each in value), "]"])
        lines.append(line)
    return "\n".join(lines) + "\n"


def _inline(value: Any) -> str:
    if not isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False)
    pairs = (
        f"{key if re.fullmatch('[a-z_]+', key) else _inline(key)} = {_inline(each)}"
        for key, each in value.items()
    )
    return f"{{ {', '.join(pairs)} }}"


def _with_escapes(text: str) -> str:
    """A reader must see every character of a grant. Both formats spell escapes alike."""
    return re.sub(
        "[\x7f-\ud7ff\ue000-\uffff]",
        lambda found: found[0] if found[0].isprintable() else f"\\u{ord(found[0]):04x}",
        text,
    )
