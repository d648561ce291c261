"""The formatter: how its output looks, and that it never changes a program."""

import random
import re
import textwrap

import pytest
from support.command import ROOT
from support.random_programs import statement_program

from pipe_lang.errors import ParseError
from pipe_lang.syntax import formatter
from pipe_lang.syntax.formatter import FormatError, format_source
from pipe_lang.syntax.lexer import tokenize
from pipe_lang.syntax.parser import parse
from pipe_lang.syntax.source import Source
from pipe_lang.values.text import decode


def formatted(text, **options):
    result = format_source(text, "main.pipe", **options)
    assert format_source(result, "main.pipe", **options) == result
    return result


@pytest.mark.parametrize(
    ("messy", "tidy"),
    [
        ("x:1+2*-3", "x: 1 + 2 * -3"),
        ("m:{ a :1 ,if:[ 1,2 ] }", "m: {a: 1, if: [1, 2]}"),
        ("f  (a) [0]", "f (a) [0]"),
        ("f( a ,b )[ 0 ] . c", "f(a, b)[0].c"),
        ('f "a"(b){c:1}', 'f "a" (b) {c: 1}'),
        ("f -1", "f - 1"),
        ("f (- 1) (- - 1) ! ! a", "f (-1) (- -1) !!a"),
        ("xs[ 1 .. - 1 ]", "xs[1..-1]"),
        ("5--3  ", "5 --3"),
        ("if(a)\n 1\nelse-1", "if (a)\n    1\nelse -1"),
        ("for x in[1]\n x+=1", "for x in [1]\n    x += 1"),
        ("for i:0 ;;i+=1\n\tin[i]", "for i: 0; ; i += 1\n    in[i]"),
        ("fn f(a:int)->int:\n n:int=a", "fn f(a: int) -> int:\n    n: int = a"),
        ("match x\n |[a,b ..]->a\n |1|2->b", "match x\n    | [a, b..] -> a\n    | 1 | 2 -> b"),
        ('f\n "a  b"\n {c:1}\n >g>>h', 'f\n    "a  b"\n    {c: 1}\n    > g >> h'),
        ("if a\n  x:`1  \n 2`++y", "if a\n    x: `1  \n 2` ++ y"),
        ("\n\n  a\n\n \n\n      b\nc\n\n", "a\n\nb\nc"),
        ("a  -- 1\nbc -- 2\ndef    -- 3", "a  -- 1\nbc -- 2\ndef -- 3"),
        (
            "if a\n-- 1\n  b\n  -- 2\n-- 3\nelse\n  c\n     -- 4",
            "if a\n    -- 1\n    b\n    -- 2\n-- 3\nelse\n    c\n    -- 4",
        ),
        ("long:{a:1,\n      b:2}", "long: {a: 1,\n       b: 2}"),
        ("#!/usr/bin/env  pipe\n x:1", "#!/usr/bin/env  pipe\nx: 1"),
        ("\ufeffx:`a\r\nb`\r\ny\r", "\ufeffx: `a\r\nb`\r\ny\r"),
        ("x:`\r\r\n\r\r\n`", "x: `\r\r\n\r\r\n`"),
    ],
)
def test_layout(messy, tidy):
    assert formatted(messy + "\n") == tidy + "\n"


def test_lines_within_brackets_show_their_structure():
    tidy = textwrap.dedent("""\
        sizes: map [1, 2] (fn n
            if n > 1
                match n
                    | 2 if n -> "two"
                    | _ -> "many"
            else
                n * 10
                    + 1)
        settings: {
            list: [
                1, -- one
                -- no more
            ],
            next: fn v
                v + 1,
            safe: try
                f 1
            catch
                0
        }
        """)
    assert formatted(re.sub(r"(?m)^ +", "", tidy)) == tidy


def test_options():
    assert formatted("if a\n\tif b\n\t\t[\n1]", indent=2) == "if a\n  if b\n    [\n      1]\n"
    strings = 'f "a" `b` "\\n" `\\d` `"` "`"\n'
    assert formatted(strings, quotes="double") == strings.replace("`b`", '"b"')
    assert formatted(strings, quotes="single") == strings.replace('"a"', "`a`")
    with pytest.raises(ValueError, match="from 1 to 8"):
        formatted("a", indent=0)


def test_a_file_without_code():
    assert (formatted(" \n\n"), formatted("  -- a")) == ("", "-- a\n")


def test_a_result_past_the_size_limit_is_refused_before_it_is_built():
    with pytest.raises(FormatError, match="16 MiB"):
        formatted("[\n" * 100 + "1,\n" * 25_000 + "]" * 100, indent=8)


@pytest.mark.parametrize(
    ("old", "new"),
    [("f [", "f["), ("1", "1.0"), ("1", "true"), ("    g", "g"), (" -- c", ""), ("]", "")],
)
def test_a_result_that_differs_is_withheld(monkeypatch, old, new):
    monkeypatch.setattr(formatter, "_saved_like", lambda _, result: result.replace(old, new))
    with pytest.raises(FormatError, match="would change this program"):
        formatted("if a\n f [1] -- c\n g")


def written(text):
    """Tokens and comments, as a check that owes nothing to the formatter's own."""
    lexed = tokenize(Source(text, "main.pipe"))
    comments = [comment.text.rstrip() for comment in lexed.comments]
    return [(token.kind, token.text) for token in lexed.tokens], comments


def is_kept(text):
    """False if `text` is no program."""
    try:
        parse(text, "main.pipe")
    except ParseError:
        return False
    assert written(formatted(text)) == written(text)
    return True


def test_every_program_and_example_in_the_repository(run):
    run("1")  # A runtime raises Python's limit on recursion, which the deepest programs need.
    folders = [path for path in ROOT.iterdir() if not path.name.startswith(".")]
    programs = [decode(path.read_bytes()) for each in folders for path in each.rglob("*.pipe")]
    for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]:
        blocks = re.findall(r"^ *```pipe\n(.*?)^ *```", page.read_text("utf-8"), re.M | re.S)
        programs += map(textwrap.dedent, blocks)
    assert sum(map(is_kept, programs)) > 200


def disturbed(text, chance):
    """The same program with other indentation, more spaces, blank lines and comments."""
    unit = chance.choice([" ", "   ", "\t"])
    lines = []
    for line in text.split("\n"):
        code = re.sub(
            r" |(?<=[(\[])|(?=[)\],:])",
            lambda gap: gap[0] + chance.choice(["", " "]),
            line.lstrip(),
        )
        comment = " " * chance.randrange(9) + "-- note"
        lines += chance.choice([[], [], [], [""], [comment]])
        lines.append(unit * line.index(line.lstrip()) + code + chance.choice(["", " ", comment]))
    return "\n".join(lines)


@pytest.mark.parametrize("seed", range(1, 40))
def test_generated_programs_come_out_alike_however_they_were_spaced(seed):
    def code_of(text):
        return re.findall(r".*\S", re.sub("--.*", "", formatted(text)))

    program = statement_program(seed)
    messy = disturbed(program, random.Random(seed))
    assert is_kept(messy)
    assert [line.lstrip() for line in code_of(messy)] == [
        line.lstrip() for line in code_of(program)
    ]


def test_random_tokens():
    pieces = [
        *("a", "f", "in", "1", '"s"', "`\n`", "-", "-", "!", "not", "+", ">", ">>", ".", "..", ","),
        *(
            "(",
            ")",
            "[",
            "]",
            "(a)",
            "[a]",
            "{a:1}",
            "a:",
            ":",
            "fn",
            "fn a",
            "if a",
            "else",
            "try",
        ),
        *("catch", "for a in", "for;;", "match a", "|a->", "nil", "--c\n", "\n", "\n ", "\n  "),
    ]
    chance = random.Random(1)
    texts = (
        "".join(each + chance.choice(["", " "]) for each in chance.choices(pieces, k=length))
        for length in [3, 4, 5, 6, 8] * 3000
    )
    assert sum(map(is_kept, texts)) > 300
