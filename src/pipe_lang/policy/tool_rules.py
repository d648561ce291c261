"""The `tools` key: which tools run freely, which need approval and which never run."""

import posixpath
from collections.abc import Mapping
from fnmatch import fnmatchcase

from pipe_lang.policy.paths import glob_for, normalised
from pipe_lang.records import Record
from pipe_lang.values import Value, display


class ArgumentGlob(Record):
    argument: str
    glob: str
    # What relative paths, and those that start with ~, are taken against.
    cwd: str
    home: str

    def matches(self, value: Value, *, wholly: bool) -> bool:
        """Where tools may read a text differently, all readings must match (`wholly`), or any."""
        text, glob, agree = display(value), self.glob, all if wholly else any
        if "/" not in glob:
            # `./key.pem/` is the file `key.pem` to most tools.
            readings = [text] if wholly or "/" not in text else [text, posixpath.normpath(text)]
            return any(fnmatchcase(each, glob) for each in readings)
        if "://" in glob:
            from pipe_lang.policy.url_globs import url_matches

            # Browsers end the host at a backslash, and other clients do not.
            readings = [text, text.replace("\\", "/")]
            return agree(url_matches(each, glob, wholly=wholly) for each in readings)
        # To a tool that does not expand it, `~/..` is the working directory.
        climbs = text.startswith("~/") and not posixpath.normpath(text).startswith("~")
        return agree(map(self._matches_path, [text, f"./{text}"] if climbs else [text]))

    def covers(self, other: "ArgumentGlob") -> bool:
        return self.glob == other.glob or self.matches(other.glob, wholly=True)

    def _matches_path(self, text: str) -> bool:
        glob = self.glob
        if not glob.startswith("*"):
            glob = _absolute(glob, glob_for(self.cwd), glob_for(self.home))
        path = _absolute(text, self.cwd, self.home)
        # `**` also stands for no folder at all.
        spellings = (glob, glob.replace("/**/", "/").removesuffix("/**"))
        return any(fnmatchcase(path, spelling) for spelling in spellings)


def _absolute(path: str, cwd: str, home: str) -> str:
    if path == "~" or path.startswith("~/"):
        return normalised(f"./{path[2:]}", home)
    return normalised(path, cwd)


class ToolRule(Record):
    name: str
    arguments: tuple[ArgumentGlob, ...] = ()

    def names(self, tool: str) -> bool:
        return fnmatchcase(tool, self.name)

    def matches(self, tool: str, given: Mapping[str, Value], *, wholly: bool) -> bool:
        """A list matches if all its items do (`wholly`, to allow) or if any does (to hold back)."""
        if not self.names(tool):
            return False
        for glob in self.arguments:
            value = given.get(glob.argument)
            items = value if isinstance(value, list) else [] if value is None else [value]
            matched = [glob.matches(item, wholly=wholly) for item in items]
            if not matched or not (all if wholly else any)(matched):
                return False
        return True

    def covers(self, other: "ToolRule") -> bool:
        """Whether `other` is plainly within this rule, reading its globs as text."""
        return self.names(other.name) and all(
            any(a.argument == b.argument and a.covers(b) for b in other.arguments)
            for a in self.arguments
        )

    def __str__(self) -> str:
        return " ".join([self.name, *(f"{each.argument}={each.glob}" for each in self.arguments)])


class ToolRules(Record):
    allow: tuple[ToolRule, ...] | None = None
    ask: tuple[ToolRule, ...] = ()
    deny: tuple[ToolRule, ...] = ()

    def hides(self, tool: str) -> bool:
        """Whether the tool is denied whatever its arguments."""
        if any(rule.names(tool) and not rule.arguments for rule in self.deny):
            return True
        return self.allow is not None and not any(r.names(tool) for r in self.allow + self.ask)

    def objection(self, tool: str, given: Mapping[str, Value]) -> str | None:
        """Why the call is denied, if it is."""
        for rule in self.deny:
            if rule.matches(tool, given, wholly=False):
                return f'the rule "{rule.name}" in tools.deny matches it'
        if self.allow is None or any(
            rule.matches(tool, given, wholly=True) for rule in self.allow + self.ask
        ):
            return None
        if self.hides(tool):
            return f'add "{tool}" to tools.allow to allow it'
        return "no rule in tools.allow matches these arguments"

    def asks(self, tool: str, given: Mapping[str, Value]) -> bool:
        return any(rule.matches(tool, given, wholly=False) for rule in self.ask)
