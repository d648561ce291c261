"""Every target, with the inputs that it starts from and the words that the fuzzer may splice in."""

from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import NamedTuple

import language_laws
import mcp_laws
import rule_laws

from pipe_lang.core.policy.profile import Profile
from pipe_lang.syntax.tokens import BINARY_LEVELS, KEYWORDS, UPDATES

ROOT = Path(__file__).resolve().parents[1]
_SEED_BYTES = 250


class Target(NamedTuple):
    check: Callable[[bytes], None]
    seeds: Callable[[], list[bytes]]
    words: list[str]


def program_pieces():
    """The repository's programs, cut between top-level statements into pieces worth mutating."""
    pieces = []
    for folder in ("examples", "tests/conformance/language"):
        for path in sorted((ROOT / folder).rglob("*.pipe")):
            pieces.append(b"")
            for line in path.read_bytes().splitlines(keepends=True):
                starts = line[:1].isalpha() and not line.startswith((b"el", b"catch"))
                if starts and len(pieces[-1]) > _SEED_BYTES:
                    pieces.append(b"")
                pieces[-1] += line
    return pieces


def profile_files():
    samples = [path.read_bytes() for path in sorted(ROOT.glob("tests/samples/profile-*"))]
    return [
        *samples,
        b"```json\n{\n // why\n fs: 'none', deny: ['**/.env',],\n}\n```",
        '{"tools": {"allow": [{"name": "a", "args": {"p": "./*"}}]}}\r\n'.encode("utf-16"),
        b'[tools]\nask = ["w*"]\n[prices.m]\ninput = 1\noutput = 2.5\n[env]\nA = """b"""\n',
    ]


def _texts(*texts):
    return lambda: [text.encode() for text in texts]


_LANGUAGE = [
    *sorted({*KEYWORDS, *BINARY_LEVELS, *UPDATES}),
    *(" in ", " as ", "select", "default", "setup", "..", "->", "--", "--!", "#!", " _"),
    *("0x", "e9"),
    *("(a)", "[a]", "{a: b}", "fn a: ", '"s"', "`s`", "\r\n", "\n  ", "\n\t", "\n  | ", "\n  > "),
]
_ADDRESSES = ["://", "::", "::ffff:", "[::1]", ":65535", "%2e", "/../", "localhost", "0.0.0.0", "ß"]
_GLOBS = ["**", "/**/", "{a,b}", "[a-z]", "[!", "~/", "/../", "://", "%2f", "\\", "é", "\n"]
_KEYS = [
    *(field.name for field in fields(Profile)),
    *("version", "allow", "ask", "args", "input", "output", "true", "false", "null", "1e999"),
    *("NaN", "[]", "{}", "[[", '""', "\\u0000", "\\ud800", "\ufeff", "//", "/*", "```", "~/"),
]

TARGETS = {
    "lexer": Target(language_laws.lexer, program_pieces, _LANGUAGE),
    "parser": Target(language_laws.parser, program_pieces, _LANGUAGE),
    "formatter": Target(language_laws.formatter, program_pieces, _LANGUAGE),
    "hosts": Target(
        rule_laws.hosts,
        _texts(
            "a.test\nb.a.test:443\nhttps://c.b.a.test:443/v1/x%20y",
            "::1\n[::1]:80\n[::1]:80/a/../b",
            "bücher.test\n127.0.0.1\n::ffff:127.0.0.1",
        ),
        _ADDRESSES,
    ),
    "listen": Target(
        rule_laws.listen,
        _texts(":80\nlocalhost:80\n127.0.0.1:80", "::\n0.0.0.0\n[::1]:8080"),
        _ADDRESSES,
    ),
    "path_globs": Target(
        rule_laws.path_globs,
        _texts("**/.env\n/work/a/.env", "~/{a,b}/[!x]?*.pem\n/home/a/yz.pem", "a/**/b\n/work/a/b"),
        _GLOBS,
    ),
    "tool_rules": Target(
        rule_laws.tool_rules,
        _texts(
            "w*\n./out/**\nwrite\nout/a/../b\n~/c",
            "get\nhttps://*.a.test/v1/*\nget\nHTTPS://u@b.a.test:443/v1/%2e?q#f",
            "*\n*.pem\nread\n./key.pem/",
        ),
        _GLOBS + _ADDRESSES,
    ),
    "sizes": Target(rule_laws.sizes, _texts("512M", " 1.5 GiB", "1024", "2tb"), ["K", "iB", ".0"]),
    "profiles": Target(
        rule_laws.profiles,
        _texts(
            'fs="read-only"\nread=.,~/a\nwrite=out\ndeny=**/.env\nwork_dir="out"\naudit_log=true',
            "network=true\nnetwork_whitelist=a.test:1/b\nlisten=:80\nexec=true\nexec_whitelist=sh",
            'max_seconds=2.5\nmax_memory="512M"\nmax_tool_calls=3\nai=false',
            'env={"A": "b"}\nbudget=0.5\nprices={"m": {"input": 1, "output": 2}}\ntimeout=3',
            'tools={"allow": ["a*", {"name": "b", "args": {"p": "./*"}}], "ask": ["c"]}\nenv=A,B',
        ),
        _KEYS + _GLOBS,
    ),
    "mcp_lines": Target(mcp_laws.lines_and_replies, mcp_laws.seeds, mcp_laws.WORDS),
    "mcp_serving": Target(mcp_laws.served, mcp_laws.seeds, mcp_laws.WORDS),
    "profile_files": Target(rule_laws.profile_file, profile_files, _KEYS),
}
