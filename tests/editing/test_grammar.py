"""The files of the VS Code extension."""

import json
import re

from support.command import ROOT

from pipe_lang.syntax.tokens import KEYWORDS

EXTENSION = ROOT / "editors/vscode"


def read(name):
    return json.loads((EXTENSION / name).read_text())


def test_the_grammar_has_the_lexers_keywords():
    (entry,) = read("package.json")["contributes"]["grammars"]
    rules = read(entry["path"])["repository"]["keywords"]["patterns"]
    words = [word for rule in rules for word in re.findall(r"(?<!\\)\b\w+", rule["match"])]
    assert sorted(words) == sorted(KEYWORDS)


def test_a_new_line_is_indented_after_a_header_only():
    (language,) = read("package.json")["contributes"]["languages"]
    rules = [rule["beforeText"] for rule in read(language["configuration"])["onEnterRules"]]
    headers = ["  if a", "else:", "x: match y", "export fn f(a: int) -> int", "f: fn a", "struct P"]
    others = ["f: fn a: a", "struct P: x", "iffy 1", '  test: "a",', "print 1"]
    assert [line for line in headers + others if any(re.match(r, line) for r in rules)] == headers
