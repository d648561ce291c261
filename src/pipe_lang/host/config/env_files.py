"""The `envFile` of a server's entry, in the dialect that editors read."""

import re

from pipe_lang.errors import Fault
from pipe_lang.host.config.saved_text import read_saved_text

_BLANK = re.compile(r"(?:\s+|#.*)*+")
_SETTING = re.compile(
    r"(?:export[ \t]+)?(?P<name>[\w.-]+)[ \t]*[=:][ \t]*+"
    r"""(?:"(?P<escaped>(?:[^"\\]|\\[\s\S])*+)"|'(?P<literal>[^']*)'"""
    r"""|(?P<bare>(?!["'])(?:[ \t]*+[^\s#]\S*+)*+))"""
    r"[ \t]*(?:#.*)?(?:\n|\Z)"
)
_ESCAPES = {"\\n": "\n", "\\r": "\r", '\\"': '"'}


def read_env_file(path: str) -> dict[str, str]:
    text = read_saved_text(path, shown_as=path).replace("\r\n", "\n").replace("\r", "\n")
    variables, place = {}, 0
    while (blank := _BLANK.match(text, place)) and blank.end() < len(text):
        if not (setting := _SETTING.match(text, blank.end())):
            line = text.count("\n", 0, blank.end()) + 1
            raise Fault(f"{path} line {line}: write NAME=value, and close any quote")
        escaped = re.sub(r"\\.", lambda m: _ESCAPES.get(m[0], m[0]), setting["escaped"] or "")
        variables[setting["name"]] = escaped or setting["literal"] or setting["bare"] or ""
        place = setting.end()
    return variables
