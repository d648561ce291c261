"""Who a tool call is addressed to, and whether a profile knows them.

We cannot know which library a tool parses its arguments with. So only plain spellings, on which
libraries agree, can be known. Whatever else might be an address or a link is a stranger.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from itertools import filterfalse
from typing import Any

from pipe_lang.cancellation import checked
from pipe_lang.core.policy.hosts import HostRule, normal_host, path_segments, split_authority
from pipe_lang.records import NamedTuple
from pipe_lang.values import Value

# Without quotes, `%`, `!` or `=?`, by which a local part can route to another domain.
_ADDRESS = r"[A-Za-z0-9_][A-Za-z0-9._+'-]*@[A-Za-z0-9.-]+"
_MAILBOX = rf""" *(?:{_ADDRESS}|(?:"[\w .,'-]*" *|[\w.'-][\w .'-]*)?<{_ADDRESS}>) *"""
# Browsers need no slash after these schemes, and take a backslash for one.
_LINK_START = r"(?i)(?:https?|ftps?|wss?):[/\\]*|(?<![\w/\\])[/\\]{2,}"
_WITHOUT_SCHEME = r"(?i)(?<![\w./@-])(?:www\.[\w-]|[\w-]+(?:\.[\w-]+)*\.[a-z]{2,}(?::\d+)?/)\S*"
# Not `@alice` or `lunch @ 12.30`. Mail libraries skip spaces and comments around the sign.
_AT_SIGN = r"""(?<=[\w"])@(?=\S)|@(?=\s*(?:[(\[]|[^\s@.]+(?:\.|\s+\.\s*)[^\s@]*[^\W\d]))"""
_SIGN_IN_WORD = re.compile(r"[.@:]|[/\\]{2}")
_FOR_LINKS = r"(?i)ur[il]|link|href|webhook|endpoint"
_CLOSERS = ".,;:!?)]}<>\"'`*_"
# A longer word is not searched for links, which could take quadratic time. It is a stranger.
_MAX_WORD = 2048


class Recipient(NamedTuple):
    text: str
    # An address or a plain name, or where a link leads. None if it does not parse.
    parsed: str | HostRule | None


def argument_key(name: str) -> str:
    """Some servers take `replyTo`, `reply_to` and `REPLY-TO` for one argument."""
    return name.casefold().replace("_", "").replace("-", "")


def read_known(text: str) -> str:
    """Check an entry of `known`. Raises ValueError."""
    if "*" in text:
        raise ValueError("there are no wildcards; write @domain for a whole domain")
    if "@" in text[1:] and _address(text.strip()).parsed is None:
        raise ValueError("write one plain address, such as ann@corp.example")
    return text.strip()


class Recipients:
    """Those known under one entry into a profile. A look-up does not slow as they grow."""

    def __init__(self, known: Iterable[str] = ()) -> None:
        self._names: set[str] = set()
        self._domains: set[str] = set()
        self._hosts: dict[str, frozenset[HostRule]] = {}
        for text in known:
            if text.startswith("@") and "." in text:
                with suppress(ValueError):
                    self._domains.add(normal_host(text[1:]))
            else:
                self._names.add(text)
                for each in _named_by(text):
                    self._add(each.parsed)

    def copy(self) -> "Recipients":
        made = Recipients()
        vars(made).update({name: held.copy() for name, held in vars(self).items()})
        return made

    def vouch(self, text: str) -> list[str]:
        """Know the addresses and hosts in a text, and give them."""
        return [self._learn(each.parsed) for each in _mentioned_in(text) if each.parsed]

    def remember(self, strangers: Iterable[str]) -> None:
        """Know from now on those that `strangers` gave."""
        for each in (each for text in strangers for each in _named_by(text)):
            if each.parsed:
                self._learn(each.parsed)

    def strangers(self, given: Mapping[str, Value], to: Iterable[str]) -> list[str]:
        """The unknown among those that the arguments `to` name, and that any other mentions."""
        naming, found = set(map(argument_key, to)), list[Recipient]()
        for name, value in given.items():
            if argument_key(name) not in naming:
                found += (each for text in _texts([name, value]) for each in _mentioned_in(text))
                continue
            for item in value if isinstance(value, list) else [value]:
                if type(item) not in (str, int, type(None)):
                    found.append(Recipient(f"(the value of {name})", None))
                elif item not in (None, "") and str(item) not in self._names:
                    found += (named := _named_by(str(item)))
                    # A tool that takes no link may split one at its commas.
                    if isinstance(named[0].parsed, HostRule) and not re.search(_FOR_LINKS, name):
                        parts = filter(None, re.split("[,;]", str(item))[1:])
                        found += (each for part in parts for each in _named_by(part))
        return list(dict.fromkeys(each.text for each in found if not self._knows(each.parsed)))

    def _learn(self, parsed: str | HostRule) -> str:
        self._add(
            whole := parsed if isinstance(parsed, str) else HostRule(parsed.host, parsed.port)
        )
        return str(whole)

    def _add(self, parsed: str | HostRule | None) -> None:
        if isinstance(parsed, HostRule):
            self._hosts[parsed.host] = self._hosts.get(parsed.host, frozenset()) | {parsed}
        elif parsed:
            self._names.add(parsed)

    def _knows(self, parsed: str | HostRule | None) -> bool:
        if isinstance(parsed, HostRule):
            # Not its subdomains: on many hosts anybody can have one.
            return any(rule.covers(parsed) for rule in self._hosts.get(parsed.host, ()))
        if parsed is None:
            return False
        return parsed in self._names or parsed.partition("@")[2] in self._domains


def offer_for(strangers: Iterable[str]) -> list[str]:
    """What `remember` would make known. Empty unless each of them parses."""
    named = [each.parsed for text in strangers for each in _named_by(text)]
    return (
        [] if None in named else list(dict.fromkeys(map(Recipients()._learn, filter(None, named))))
    )


def _texts(value: Value) -> Iterator[str]:
    unread = [value]
    while unread:
        if isinstance(value := unread.pop(), str):
            yield value
        elif isinstance(value, dict):
            unread += [*value, *value.values()]
        elif isinstance(value, list):
            unread += value


def _named_by(text: str) -> list[Recipient]:
    """The recipients in a value that is meant to hold nothing else."""
    if len(text) > _MAX_WORD:
        return [Recipient(text, None)]
    if re.fullmatch(_ADDRESS, text):
        return [_address(text)]
    if re.fullmatch(rf"{_MAILBOX}(?:[,;]{_MAILBOX})*", text):
        from email.utils import getaddresses

        return [_address(address) for _, address in getaddresses([text.replace(";", ",")])]
    if re.fullmatch(r"[#@]?[\w -]+|\+[\d -]+", text):
        return [Recipient(text, text)]
    if (link := re.fullmatch(r"(?i)(?:https?://)?(\S+)", text)) and re.search("[.:]", text):
        # A link in its query may be where a redirect leads.
        return [_link(text, link[1]), *_mentioned_in(text)]
    return [Recipient(text, None)]


def _address(text: str) -> Recipient:
    with suppress(ValueError):
        if re.fullmatch(_ADDRESS, text):
            local, _, domain = text.partition("@")
            return Recipient(text, f"{local.lower()}@{normal_host(domain)}")
    return Recipient(text, None)


def _link(text: str, rest: str) -> Recipient:
    """`rest` is what follows the scheme and its slashes."""
    authority, slash, path = re.split("[?#]", rest)[0].partition("/")
    with suppress(ValueError):
        # Libraries map letters such as ß to different hosts.
        host, port = split_authority(authority if authority.isascii() else "")
        if host and (segments := path_segments(slash + path)) is not None:
            return Recipient(text, HostRule(host, port, segments))
    return Recipient(text, None)


def _mentioned_in(text: str) -> Iterator[Recipient]:
    """The addresses and links in free text, also as a browser, Markdown or JSON decodes it."""
    if text.isascii() and text.isalnum():
        return
    readings = [text]
    if not text.isascii() or re.search(r"[&%\\]", text):
        from html import unescape
        from unicodedata import normalize
        from urllib.parse import unquote

        plain = re.sub(r"\\u([0-9a-fA-F]{4})", lambda code: chr(int(code[1], 16)), text)
        for each in dict.fromkeys((text, plain)):
            readings.append(decoded := re.sub(r"\\([^\w\s])", r"\1", unescape(each)))
        folded = normalize("NFKC", unquote(decoded))
        readings.append(re.sub(r"(?a)(?<=\w)。(?=\w)", ".", folded))
    for reading in dict.fromkeys(readings):
        yield from _across_spaces(reading)
        for word in checked(filterfalse(str.isalnum, reading.split())):
            if _SIGN_IN_WORD.search(word.rstrip(_CLOSERS)):
                yield from _in_word(word) if len(word) <= _MAX_WORD else [Recipient(word, None)]


def _across_spaces(text: str) -> Iterator[Recipient]:
    """Those that no single word shows."""
    for sign in checked(re.finditer(_AT_SIGN, text)) if "@" in text else ():
        around = text[max(sign.start() - 1, 0) : sign.end() + 1]
        if len(around.strip()) < 3:
            yield Recipient(text[sign.start() : sign.end() + 40], None)
    if not re.search(r"[:/\\]", text):
        return
    # In a whole value or an attribute, URL parsers drop line breaks and allow spaces before an @.
    joined = re.sub("[\t\r\n]", "", text)
    link_start = rf"""(?i)(?:\A[\0- ]*|=\s*["']\s*)(?:{_LINK_START[4:]})"""
    for start in checked(re.finditer(link_start, joined)):
        authority = re.split("[/?#]", joined[start.end() : start.end() + _MAX_WORD])[0]
        if "@" in authority or len(authority) == _MAX_WORD:
            yield Recipient(authority, None)
        elif authority.strip() and (
            start.start() or " " not in joined.strip() or " " not in authority
        ):
            link = joined[start.end() : start.end() + _MAX_WORD].split()[0]
            yield _link_in_text("https://", link)


@lru_cache(maxsize=1024)
def _in_word(word: str) -> tuple[Recipient, ...]:
    found = []
    for sign in re.finditer(_AT_SIGN, word):
        before = re.split(r"[<(\[,;:]", word[: sign.start()])[-1].lstrip("\"'`*")
        after = re.split(r"[<>,;]|\]\(", word[sign.end() :])[0].rstrip(_CLOSERS)
        found.append(_address(f"{before}@{after}"))
    for start in re.finditer(_LINK_START, word):
        if word[start.end() :].rstrip(_CLOSERS):
            found.append(_link_in_text(start[0], word[start.end() :]))
    found += (_link_in_text("", each) for each in re.findall(_WITHOUT_SCHEME, word))
    # Only the library knows which bare names, such as `example.com`, become links.
    for spelling in {word, word.strip("_")} if re.search(r"\.\w\w|\d\.\d+\.\d", word) else ():
        for match in _linkify().match(spelling) or ():
            if match.schema == "mailto:":
                found.append(_address(match.url[len("mailto:") :]))
            else:
                found.append(_link_in_text("", re.sub(r"^(?:\w+:)?//", "", match.raw)))
    return tuple({each.parsed or each.text: each for each in reversed(found)}.values())


def _link_in_text(scheme: str, rest: str) -> Recipient:
    """Without the punctuation or markup that follows it, unless that could be part of a host."""
    rest = re.sub(r"""(?:\]\(\w+://.*|["']>[^.@/]*<?/?\w*>?|</\w+>)$""", "", rest)
    if not re.search(r"/\.\.\W*$", rest):
        rest = rest.rstrip(_CLOSERS)
    return _link(scheme + rest, rest)


@cache
def _linkify() -> Any:
    from linkify_it import LinkifyIt
    from linkify_it.tlds import TLDS

    return LinkifyIt(options={"fuzzy_link": True, "fuzzy_email": True, "fuzzy_ip": True}).tlds(
        TLDS, True
    )
