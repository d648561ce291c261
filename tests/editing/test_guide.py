"""Scopes, completion and multi-line input, for text in any state."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.command import ROOT

from pipe_lang.analysis.editing.definitions import File
from pipe_lang.analysis.editing.guide import Guide
from pipe_lang.analysis.editing.outline import Outline
from pipe_lang.analysis.editing.pending import Pending
from pipe_lang.analysis.editing.pieces import scan
from pipe_lang.compiler.survey import Survey
from pipe_lang.core.policy.profile import Profile
from pipe_lang.syntax.lexer import tokenize
from pipe_lang.syntax.parser import parse
from pipe_lang.syntax.source import Source
from pipe_lang.syntax.tokens import COMMENT, KEYWORDS, NEWLINE

MODULES = {
    "open": 'import "closed"\nimport "open"\nown: 1',
    "closed": "export enum E: A\nexport struct P\n    field: 0\nhidden: 1",
}
GUIDE = Guide({}, lambda path, _: File(path, MODULES[path]) if path in MODULES else None)


def offered(text):
    found = GUIDE.complete(File("main", text.replace("‸", "")), text.index("‸")).entries
    return {entry.name for entry in found} - KEYWORDS - {"select"}


def test_tokens_and_top_level_names_agree_with_the_compiler_on_every_example():
    pages = "".join(page.read_text() for page in (ROOT / "docs").rglob("*.md"))
    sources = re.findall(r"^```pipe[^\n]*\n(.*?)^```", pages, re.M | re.S)
    sources += [path.read_text() for path in (ROOT / "examples").rglob("*.pipe")]
    assert len(sources) > 30
    for source in sources:
        tokens = [(t.kind, t.text) for t in tokenize(Source(source, "")).tokens if t.text]
        assert [p[:2] for p in scan(source) if p.kind not in (COMMENT, NEWLINE)] == tokens
        top = Survey(parse(source, "")).top
        assert Outline(File("", source)).module.definitions.keys() == top.assigned | top.declared


@pytest.mark.parametrize(
    "text",
    [
        "n: 1\nfn f →n\n    ‸n",
        "→n: 1\nfn f n\n    n\n‸n",
        "fn f\n    ‸g()\nfn →g\n    1",
        "→n: 1\nfn f\n    print ‸n\n    n: 2",
        "n: 1\nfn f\n    →n: 2\n    ‸n",
        "fn f\n    →n: 0\n    fn\n        n: 1\n        ‸n",
        "fn f(a: int, →b: int) -> int\n    ‸b",
        "→int: 1\nfn f(a: int)\n    ‸int",
        "→x: 1\nprint (map xs (fn x: x)) ‸x",
        "→x: 1\n[fn x: x, ‸x]",
        "map xs (fn →x\n    [1, ‸x])",
        "for →i in xs\n    nil\n‸i",
        "for →i: 0; i < 1; i += 1\n    ‸i",
        "try\n    1\ncatch →e\n    ‸e",
        "match v\n    | [a, →rest..] -> ‸rest",
        "match v\n    | {k: →a} if ‸a -> 1",
        "→a: 1\nmatch v\n| a: 1 -> a\n| 2 -> ‸a",
        "→a: 1\n(match v\n| [a] -> a\n| 2 -> ‸a)",
        "enum E\n    A\n    →B\n‸B",
        "struct P\n    x: 0\n→x: {x: 1}\n‸x",
        "print (1\nfn →f\n    1\n‸f",
        'print "open\nfn →f\n    "shut"\nf‸(1)',
        'sandbox_profile →"p" {}\nwith_sandbox("‸p", f)',
    ],
)
def test_a_name_leads_to_its_definition(text):
    place, cursor = text.replace("‸", "").index("→"), text.replace("→", "").index("‸")
    _, entry = GUIDE.explain(File("main", re.sub("[→‸]", "", text)), cursor)
    assert entry.definition.start == place


@pytest.mark.parametrize("text", ["a: 1\nm.‸a", "a: 1\n{‸a: 2}", 'a: 1\n"‸a"', "a: 1 -- ‸a"])
def test_what_is_no_variable_has_no_definition(text):
    assert GUIDE.explain(File("main", text.replace("‸", "")), text.index("‸")) is None


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("fn f a\n    b: 1\n    ‸", {"f", "a", "b"}),
        ("fn f a\n    b: 1\n‸", {"f"}),
        ("ne‸: 1", set()),
        ('import "open"\n‸', {"own", "A", "P"}),
        ('import "closed" as m\nm.‸', {"A", "P"}),
        ('a: 1\nprint "‸"', set()),
        ('a: 1\nprint "b"‸', set()),
        ("a: 1 -- ‸", set()),
        ('sandbox_profile "p" {fs: "‸', {"none", "read-only", "temp-only", "full"}),
        ('a: 1\nsandbox_profile "p" {budget: ‸', {"a"}),
        ('a: 1\nsandbox_profile "p" {read: [a, ‸', {"a"}),
    ],
)
def test_what_is_offered(text, names):
    assert offered(text) == names


@pytest.mark.parametrize(
    "start", ['"p" {‸}', '("p", {ai: true, "ne‸', "name\n    {‸", '"p" {\n    ai: true\n    ‸\n}']
)
def test_profile_keys_are_offered(start):
    assert offered(f"sandbox_profile {start}") == set(Profile.KEYS)


@pytest.mark.parametrize(
    ("text", "indent"),
    [
        *((text, None) for text in ("1", "f: fn x: x", "struct P: x", "(]", "{if: 1}", "-- (")),
        *((text, None) for text in ("if a\n    b\n    ", "1 +\n2", "1 +\n", 'print "(" 1 )')),
        *((text, 4) for text in ("if a -- why", "f: fn x", "x: match y", "x:", "struct P", "1 +")),
        *((text, 4) for text in ('test "a"', "select", "try_ai", "[1,\n", "try\n    a")),
        ("fn f\n    if a\n        [", 12),
        ("try\n    a\ncatch e", 4),
        ("x: `a\n", 0),
        ("enum E: A", 0),
    ],
)
def test_whether_an_input_goes_on_and_how_deep(text, indent):
    pending = Pending(text)
    assert (None if pending.is_complete() else pending.next_indent) == indent


def test_a_clause_goes_back_to_its_opener():
    inner = "if a\n    if b\n        1"
    assert Pending(inner).aligned("        else") == "    else"
    assert Pending(inner + "\n    else\n        2").aligned("        elif c") == "elif c"
    assert Pending("x: [\n    1,").aligned("    ]") == "]"


WORDS = [
    *sorted(KEYWORDS),
    *'()[]{}"`|,:.\\\n\r\t+a😀\ufeff',
    "\n  ",
    "sandbox_profile",
    "--",
    "->",
]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(WORDS), max_size=25), st.integers(0, 200))
def test_any_text_gets_an_answer(words, cursor):
    file = File("main", " ".join(words))
    cursor %= len(file.text) + 1
    assert 0 <= GUIDE.complete(file, cursor).start <= cursor + 1
    found = GUIDE.explain(file, cursor)
    assert found is None or found[0].start <= cursor <= found[0].end
    assert Pending(file.text).next_indent >= 0
