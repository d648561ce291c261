"""`pipe ast` and `pipe doc`, which read programs and run none."""

from support.command import ROOT

from pipe_lang.syntax.doc_page import doc_page

MODULE = """\
--! Sums.

--! Adds two numbers.
--!
--!     add 1 2
-- A note for maintainers.
export fn add (a: int,
        b: int) -> int:
    a + b
--! Not public.
fn helper x
    x --! Not above anything.
export double: fn x: x * 2
write_file "ran" "yes"
"""
PAGE = """\
# lib/sums.pipe

Sums.

## `add`

```pipe
fn add(a: int, b: int) -> int
```

Adds two numbers.

    add 1 2

## `double`

```pipe
double: fn x
```
"""


def test_ast_shows_nodes_and_places(pipe):
    pipe.write("a.pipe", 'write_file "ran" "\x1b[2J"')
    assert pipe.run("-ast", "a.pipe").lines == [
        "Program a.pipe",
        "  Call @1:1",
        '    callee: Name name="write_file" @1:1',
        "    arguments:",
        '      Literal value="ran" @1:12',
        '      Literal value="\\u001b[2J" @1:18',
    ]
    assert not (pipe.folder / "ran").exists()
    outcome = pipe.run("ast", "-c", "x = 1")
    assert outcome.status == 1 and outcome.stderr.startswith("Parse errors:")


def test_ast_shows_every_kind_of_node(pipe):
    shown = pipe.run("ast", ROOT / "tests/conformance/language").stdout.split()
    assert {"MapPattern", "ListPattern", "Select", "Struct", "Test", "Slice"} <= set(shown)


def test_doc_lists_what_is_exported_and_goes_on_past_a_bad_file(pipe):
    pipe.write("lib/sums.pipe", MODULE.replace("\n", "\r\n").encode("utf-8-sig"))
    pipe.write("bad.pipe", "x = 1")
    pipe.write("plain.pipe", "print 1")
    outcome = pipe.run("-doc")
    assert (outcome.status, outcome.stdout) == (1, PAGE) and "bad.pipe:1:3" in outcome.stderr
    assert pipe.run("doc", "lib").status == 0 and not (pipe.folder / "ran").exists()


def test_without_exports_doc_lists_declarations_and_documented_variables():
    source = "n: 0\n--! The \x1b most.\nlimit: 9\nstruct P: x, y\nenum E\n A\n B\nfn f a b\n a"
    lines = doc_page(source, "<b>.pipe").splitlines()
    assert [line for line in lines if line and not line.startswith(("##", "```"))] == [
        r"# \<b\>.pipe",
        "limit",
        r"The \x1b most.",
        "struct P: x, y",
        "enum E: A, B",
        "fn f a b",
    ]


def test_doc_prints_the_builtin_reference(pipe):
    page = pipe.run("--builtins", "-doc").stdout
    assert page.startswith("# Builtins") and "| `read_file" in page
