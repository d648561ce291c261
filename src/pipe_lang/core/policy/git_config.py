"""Reading git's config files, and which changes to one a child may make."""

import re
from collections.abc import Callable, Collection, Iterator
from itertools import zip_longest

from pipe_lang.records import NamedTuple

_QUOTED = r'"(?:[^"\\\n]|\\.)*"'
# Git's own grammar. What it would reject ends up in `stray`.
_TOKEN = (
    r"(?sa)[ \t\r\n]+|[#;][^\n]*"
    r'|\[(?P<section>[A-Za-z0-9.-]+)(?:[ \t\r]+"(?P<subsection>(?:[^"\\\n]|\\[^\n])*)")?\]'
    r"|(?P<name>[A-Za-z][A-Za-z0-9-]*+)[ \t]*+"
    rf'(?:=(?P<value>(?:{_QUOTED}|\\.|[^"\\#;\n])*+)|(?=\n|\Z))'
    r"|(?P<stray>.)"
)
_FLAG = "(?i:true|false|yes|no|on|off|0|1)"
_NAME = r"\w[\w.-]*"
# What a child may set or unset, as `key=value`. None of it runs a program or loads a file.
_FREE = (
    r"(?s)branch\.[^=]+\.(?:merge=refs/\S+|description=.*)"
    rf"|(?:branch\.[^=]+|pull)\.rebase=(?:{_FLAG}|merges)"
    rf"|remote\.(?P<remote>{_NAME})\."
    r"(?:fetch=\+?refs/[^\s:]+:refs/remotes/(?P=remote)/[^\s:]+|tagopt=--(?:no-)?tags)"
    r"|user\.(?:name|email)=[^\n]*|init\.defaultbranch=[\w./-]+"
    r"|push\.default=(?:simple|current|upstream|nothing)|merge\.conflictstyle=(?:merge|z?diff3)"
    rf"|pull\.ff=(?:{_FLAG}|only)|core\.autocrlf=(?:{_FLAG}|input)|color\.ui=(?:{_FLAG}|auto|never)"
    r"|(?:push\.autosetupremote|fetch\.prune|rebase\.auto(?:stash|squash)|rerere\.enabled"
    rf"|core\.(?:filemode|quotepath)|advice\.\w+)={_FLAG}"
)
# No part may start with a dash, which ssh would take for an option.
_NETWORK_URL = (
    rf"(?a)(?:https|ssh)://(?:\w[\w.:-]*@)?{_NAME}(?::\d+)?/[\w.~][\w.~%+@/-]*"
    rf"|(?:{_NAME}@)?{_NAME}:(?!//)[\w~/][\w.~+/-]*"
)
_PATH_URL = r"(?:file://(?=/))?([^-~:%\n][^:%\n]*)"


class Setting(NamedTuple):
    # In lower case, except for the subsection. Empty for text that git would reject.
    key: str
    # None for a key that stands alone.
    written: str | None

    @property
    def value(self) -> str:
        escapes = {"\n": "", "n": "\n", "t": "\t", "b": "\b", None: ""}
        text = (self.written or "").strip(" \t\r")
        return re.sub(r'(?s)"|\\(.)', lambda it: escapes.get(it[1], it[1]), text)

    @property
    def remote(self) -> str | None:
        """The remote whose address this is."""
        found = re.fullmatch(r"(?s)remote\.(.*)\.(?:url|pushurl|vcs)", self.key)
        return found[1] if found else None


def parse_config(text: str) -> Iterator[Setting]:
    section = ""
    for token in re.finditer(_TOKEN, text.removeprefix("\ufeff").replace("\r\n", "\n")):
        if token["section"]:
            section = token["section"].lower()
            if token["subsection"] is not None:
                section += "." + re.sub(r"(?s)\\(.)", r"\1", token["subsection"])
        elif token["name"]:
            yield Setting(f"{section}.{token['name'].lower()}", token["value"])
        if token["stray"] or "\0" in token[0] or re.search(r'\\[^\ntbn"]', _escapes(token)):
            yield Setting("", token[0])


def _escapes(token: re.Match[str]) -> str:
    return (token["value"] or "").replace("\\\\", "")


def objection(
    old: str, new: str, fixed_remotes: Collection[str], is_granted: Callable[[str], bool]
) -> str | None:
    """Why a child may not turn the config `old` into `new`.

    What is not known to be harmless must stay as it is and in its order: to remove a setting, or
    to move it, can bring another into force.
    """
    before, after = list(parse_config(old)), list(parse_config(new))
    if not all(setting.key for setting in after):
        return "git could not read the new text"
    remotes = {".", *fixed_remotes, *(setting.remote for setting in after)}

    def is_address(url: str) -> bool:
        path = re.fullmatch(_PATH_URL, url)
        return is_granted(path[1]) if path else bool(re.fullmatch(_NETWORK_URL, url))

    def is_free(setting: Setting) -> bool:
        key, value, remote = setting.key, setting.value, setting.remote
        if remote is not None:
            is_new = remote not in fixed_remotes and re.fullmatch(_NAME, remote)
            return bool(is_new) and key.endswith(".url") and is_address(value)
        if re.fullmatch(r"branch\..+\.remote", key):
            return value in remotes or is_address(value)
        # A `=` in a subsection would let the rest of the key pass for a value.
        return "=" not in key and re.fullmatch(_FREE, f"{key}={value}") is not None

    kept, wanted = ([each for each in side if not is_free(each)] for side in (before, after))
    for was, now in zip_longest(kept, wanted):
        if was != now:
            setting = now if now and (was is None or now not in kept) else was
            if setting.remote in fixed_remotes:
                return f"a child may not redirect or remove the remote '{setting.remote}'"
            if setting.remote and setting.key.endswith(".url"):
                return "a new remote needs a plain name, and an https or ssh URL or a granted path"
            return f"this change of '{setting.key}' is not known to be harmless"
    return None
