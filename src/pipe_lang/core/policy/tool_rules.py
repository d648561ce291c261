"""The `tools` key: which tools run freely, which need approval and which never run.

A tool may have several names, and an argument several readings. To admit a call, a rule must match
the served name and every reading (`wholly`). To deny it or ask about it, any name and reading do.
"""

import posixpath
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from fnmatch import fnmatchcase

from pipe_lang.core.policy.paths import glob_for, normalised
from pipe_lang.core.policy.recipients import Recipients, argument_key
from pipe_lang.records import Record
from pipe_lang.values import Value, display

_RECIPIENT = (
    r"(to|b?cc|replyto|forwardto)(address(es)?|emails?|list)?|(.*(recipient|attendee|participant"
    r"|invitee|channel|webhook|email|url|phone)s?|user(name)?s?)(ids?|address(es)?|number)?"
)


class Callee(Record):
    """A tool, as rules see it."""

    # The name that it is called by.
    name: str
    aliases: tuple[str, ...] = ()
    # Where its server runs, if that may not be our own working directory.
    folder: str | None = None
    # Whether its server, started for the calling thread, has a jail with no way out.
    is_contained: Callable[[], bool] | None = None


class ArgumentGlob(Record):
    argument: str
    glob: str
    # What relative paths, and those that start with ~, are taken against.
    cwd: str
    home: str

    @property
    def is_on_address(self) -> bool:
        """Whether it looks like a mail address with a wildcard."""
        is_address = re.fullmatch(r"[^\s/]*@[^\s/]*", self.glob)
        return bool(is_address) and glob_for(self.glob) != self.glob

    def matches(self, value: Value, *, wholly: bool, folder: str | None = None) -> bool:
        text, glob, agree = display(value), self.glob, all if wholly else any
        if "://" in glob:
            from pipe_lang.core.policy.url_globs import url_matches

            # Browsers end the host at a backslash, and other clients do not.
            readings = [text, text.replace("\\", "/")]
            return agree(url_matches(each, glob, wholly=wholly) for each in readings)
        if "/" in glob:
            return agree(self._path_verdicts(text, folder or self.cwd, wholly))
        if wholly and self.is_on_address:
            # Or the wildcard would cover a whole further address.
            parts = [part.strip() for part in re.split(r"[,;\r\n]", text)]
            return all(p.count("@") == glob.count("@") and fnmatchcase(p, glob) for p in parts)
        if wholly:
            return fnmatchcase(text, glob)
        if "@" in glob:
            parts = re.split(r"[,;<>\s]", text.lower())
            if any(fnmatchcase(part, glob.lower()) for part in parts):
                return True
        # `./key.pem/` is the file `key.pem` to most tools.
        readings = [text, posixpath.normpath(text)] if "/" in text else [text]
        if any(fnmatchcase(_composed(each), _composed(glob)) for each in readings):
            return True
        is_path = "/" in text and not glob.startswith("*")
        return is_path and any(self._path_verdicts(text, folder or self.cwd, wholly))

    def covers(self, other: "ArgumentGlob") -> bool:
        return self.glob == other.glob or self.matches(other.glob, wholly=True)

    def _path_verdicts(self, text: str, folder: str, wholly: bool) -> Iterator[bool]:
        """One for each reading. A relative glob is meant in our folder or in the server's."""
        folders, spelled = {self.cwd, folder}, str if wholly else _composed
        globs = {self.glob}
        if not self.glob.startswith("*"):
            globs = {_absolute(self.glob, glob_for(each), glob_for(self.home)) for each in folders}
        # `**` also stands for no folder at all.
        globs |= {glob.replace("/**/", "/").removesuffix("/**") for glob in globs}
        texts = [text]
        # To a tool that does not expand it, `~/..` is the working directory.
        if text.startswith("~/") and not posixpath.normpath(text).startswith("~"):
            texts.append(f"./{text}")
        if not wholly and (uri := re.match(r"(?is)file:(?://[^/]*)?(.*)", text)):
            from urllib.parse import unquote

            texts.append(unquote(uri[1]))
        for base in [folder] if wholly else folders:
            for path in (spelled(_absolute(each, base, self.home)) for each in texts):
                yield any(fnmatchcase(path, spelled(glob)) for glob in globs)


def _absolute(path: str, cwd: str, home: str) -> str:
    if path == "~" or path.startswith("~/"):
        return normalised(f"./{path[2:]}", home)
    return normalised(path, cwd)


def _composed(text: str) -> str:
    """Some servers and file systems take the two Unicode forms of a name to be one."""
    from unicodedata import normalize

    return normalize("NFC", text)


class ToolRule(Record):
    name: str
    arguments: tuple[ArgumentGlob, ...] = ()
    # The arguments that name recipients. Even if empty, links and addresses must be known.
    to: tuple[str, ...] | None = None
    contained: bool = False

    def names(self, tool: Callee, *, wholly: bool) -> bool:
        if fnmatchcase(tool.name, self.name):
            return True
        return not wholly and any(fnmatchcase(name, self.name) for name in tool.aliases)

    def matches(self, tool: Callee, given: Mapping[str, Value], *, wholly: bool) -> bool:
        """Recipients aside. A list matches if all its items do (`wholly`) or if any does."""
        if not self.names(tool, wholly=wholly):
            return False
        for glob in self.arguments:
            value = given.get(glob.argument)
            items = value if isinstance(value, list) else [] if value is None else [value]
            matched = [glob.matches(item, wholly=wholly, folder=tool.folder) for item in items]
            if not matched or not (all if wholly else any)(matched):
                return False
        return not self.contained or bool(tool.is_contained and tool.is_contained())

    def left_out(self, parameters: Collection[str]) -> list[str]:
        """Those that look like recipients, and that a rule with `to` says nothing of."""
        ruled = {*map(argument_key, [*(self.to or ()), *(g.argument for g in self.arguments)])}
        likely = (each for each in parameters if re.fullmatch(_RECIPIENT, argument_key(each)))
        return [] if self.to is None else [e for e in likely if argument_key(e) not in ruled]

    def covers(self, other: "ToolRule") -> bool:
        """Whether `other` is plainly within this rule, reading its globs as text."""
        return fnmatchcase(other.name, self.name) and all(
            any(a.argument == b.argument and a.covers(b) for b in other.arguments)
            for a in self.arguments
        )

    def __str__(self) -> str:
        words = [self.name, *(f"{each.argument}={each.glob}" for each in self.arguments)]
        words += [] if self.to is None else [f"to=[{','.join(self.to)}]"]
        return " ".join([*words, "contained"] if self.contained else words)


class ToolRules(Record):
    allow: tuple[ToolRule, ...] | None = None
    ask: tuple[ToolRule, ...] = ()
    deny: tuple[ToolRule, ...] = ()
    # "ask" or "deny", for a call that no rule matches.
    otherwise: str | None = None

    @property
    def denies_the_rest(self) -> bool:
        return self.otherwise == "deny" if self.otherwise else self.allow is not None

    def hides(self, tool: Callee) -> bool:
        """Whether the tool is denied whatever its arguments."""
        if any(not rule.arguments and rule.names(tool, wholly=False) for rule in self.deny):
            return True
        return self.denies_the_rest and not any(
            rule.names(tool, wholly=True) for rule in (self.allow or ()) + self.ask
        )

    def objection(self, tool: Callee, given: Mapping[str, Value], known: Recipients) -> str | None:
        """Why the call is denied, if it is."""
        for rule in self.deny:
            if rule.matches(tool, given, wholly=False):
                return f'the rule "{rule.name}" in tools.deny matches it'
        if not self.denies_the_rest or any(r.matches(tool, given, wholly=True) for r in self.ask):
            return None
        if (strangers := self.strangers(tool, given, known)) == []:
            return None
        if strangers:
            return f"{strangers[0][:200]!r} is no known recipient; add it to known to allow it"
        if self.hides(tool):
            return f'add "{tool.name}" to tools.allow to allow it'
        return "no rule in tools.allow matches these arguments"

    def asks(self, tool: Callee, given: Mapping[str, Value], known: Recipients) -> list[str] | None:
        """None if the call needs no approval. Else its unknown recipients, if it has any."""
        if any(rule.matches(tool, given, wholly=False) for rule in self.ask):
            return self.strangers(tool, given, known) or []
        if self.otherwise != "ask":
            return None
        strangers = self.strangers(tool, given, known)
        return [] if strangers is None else strangers or None

    def strangers(
        self, tool: Callee, given: Mapping[str, Value], known: Recipients
    ) -> list[str] | None:
        """The unknown recipients that keep an allow rule from matching. None if no rule could."""
        fewest = None
        for rule in self.allow or ():
            if rule.matches(tool, given, wholly=True):
                if rule.to is None or not (strangers := known.strangers(given, rule.to)):
                    return []
                fewest = min(fewest or strangers, strangers, key=len)
        return fewest

    def doubts(self, tools: Collection[tuple[Callee, Collection[str]]]) -> Iterator[str]:
        """The rules that may not do what they seem to. Each tool comes with its parameters."""
        for kind, rules in (("allow", self.allow or ()), ("ask", self.ask), ("deny", self.deny)):
            for rule in rules:
                about = f'the rule "{rule}" in tools.{kind}'
                named = [known for tool, known in tools if rule.names(tool, wholly=kind == "allow")]
                if not named:
                    meant = [tool.name for tool, _ in tools if rule.names(tool, wholly=False)]
                    cure = f"; allow takes the served name, such as '{meant[0]}'" if meant else ""
                    yield f"{about} matches no tool{cure}"
                for name in dict.fromkeys(e for known in named for e in rule.left_out(known)):
                    yield f"{about} leaves '{name}' out of to, though it looks like a recipient"
                declared = {argument_key(each) for known in named for each in known}
                if rule.to and declared and declared.isdisjoint(map(argument_key, rule.to)):
                    yield f"{about} checks no recipient: no tool has an argument that to lists"
                for glob in rule.arguments:
                    # A tool that declares no parameters may take any.
                    if named and all(known and glob.argument not in known for known in named):
                        yield f"{about} matches no tool: none has the argument '{glob.argument}'"
                    if glob.is_on_address:
                        yield (
                            f"{about} is a glob on an address, and a tool may read recipients "
                            "that it does not see; list whole addresses in tools.allow"
                        )
