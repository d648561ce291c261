"""`pipe lsp`, through a real client."""

import json
import os
import signal
import time
from pathlib import Path

import pytest
from lsprotocol import types
from support.command import Command
from support.editor import Editor, span

LIBRARY = "\ufeff--! Doubles a number.\r\nexport fn twice n\r\n    n * 2\r\nhidden: 1\r\n"
OPTIONS = types.FormattingOptions(tab_size=8, insert_spaces=False)


@pytest.fixture(scope="module")
def pipe(tmp_path_factory):
    command = Command(tmp_path_factory.mktemp("lsp").resolve())
    command.write("lib.pipe", LIBRARY)
    return command


@pytest.fixture
def editor(shared_editor):
    yield shared_editor
    shared_editor.close_all()


@pytest.fixture(scope="module")
def shared_editor(pipe):
    editor = Editor(pipe)
    yield editor
    assert editor.quit() == (0, "") and editor.complaints == []


def labels(editor, text):
    return {item.label: item for item in editor.at_cursor("completion", text).items}


def test_diagnostics_are_those_of_check_and_follow_the_typing(editor, pipe):
    source = 'set_sandbox "strict"\nwrite_file "a" "b"\n'
    (expected,) = json.loads(pipe.run("check", "--json", "-c", source).stdout)["diagnostics"]
    (found,) = editor.diagnostics(uri := editor.open(source))
    assert (found.code, span(found)) == (expected["code"], (1, 0, 1, 10))
    assert expected["message"] in found.message and found.severity == 1
    editor.change(uri, "print (1")
    assert [(each.code, span(each)) for each in editor.diagnostics(uri)] == [
        ("syntax", (0, 6, 0, 7))
    ]
    editor.change(uri, "print 1")
    assert not editor.diagnostics(uri)
    editor.change(uri, "nope")
    assert editor.diagnostics(uri)
    editor.close(uri)
    assert not editor.diagnostics(uri)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('print "😀é" nope', (0, 12, 0, 16)),
        ("\ufeffprint nope\r\n", (0, 7, 0, 11)),
        ('\ufeffa: "\f\u2028"\r\n\r\nprint a nope\r\n', (2, 8, 2, 12)),
        ("a: 1\rprint nope\r", (1, 6, 1, 10)),
        ("if true\r\n", (0, 7, 0, 7)),
    ],
)
def test_ranges(editor, source, expected):
    assert [*map(span, editor.diagnostics(editor.open(source)))] == [expected]


def test_a_client_may_count_in_utf8(pipe):
    editor = Editor(pipe, encodings=["utf-8"])
    uri = editor.open('print "😀é" nope len')
    assert [*map(span, editor.diagnostics(uri))] == [(0, 15, 0, 19)]
    assert span(editor.request("hover", uri, position=types.Position(0, 21))) == (0, 20, 0, 23)
    assert editor.quit() == (0, "")


def test_a_modules_fault_is_shown_at_its_import_until_it_is_saved_whole(editor, pipe):
    module = pipe.write("broken.pipe", "x: (")
    (found,) = editor.diagnostics(uri := editor.open('import "lib"\nimport "broken"'))
    assert span(found) == (1, 7, 1, 15) and found.message.startswith("broken.pipe:1:4: ")
    module.write_text("x: 1")
    saved = types.DidSaveTextDocumentParams(types.TextDocumentIdentifier(module.as_uri()))
    editor.client.text_document_did_save(saved)
    assert not editor.diagnostics(uri)


def test_completion(editor):
    found = labels(editor, 'import "lib"\nfn f count\n    print ("😀" ++ co‸\n')
    assert {"count", "f", "twice", "while"} <= found.keys() and "hidden" not in found
    assert span(found["count"].text_edit) == (2, 19, 2, 21)
    assert found["read_file"].detail == "read_file path mode?"
    assert "fs-read" in found["read_file"].documentation.value
    assert [*labels(editor, 'import "lib" as m\nm.‸')] == ["twice"]
    keys = labels(editor, 'sandbox_profile "p" {\n    fs: "none",\n    ‸\n')
    assert "dollars" in keys["budget"].documentation.value and "print" not in keys
    assert {"p", "strict"} <= labels(editor, 'sandbox_profile "p" {}\nset_sandbox "‸"').keys()


def test_hover(editor):
    def shown(text):
        return editor.at_cursor("hover", text).contents.value

    assert shown("up‸per (").startswith("```pipe\nupper ")
    assert shown('import "lib"\ntw‸ice') == "```pipe\nexport fn twice n\n```\n\nDoubles a number."
    assert "start processes" in shown('sandbox_profile "p" {ex‸ec: false}')
    assert shown('a: "```"\n‸a').startswith("````pipe\n")
    assert editor.at_cursor("hover", "-- up‸per") is None


def test_definition(editor, pipe):
    library = (pipe.folder / "lib.pipe").as_uri()
    assert span(editor.at_cursor("definition", "n: 1\r\nfn f n\r\n    ‸n +")) == (1, 5, 1, 6)
    found = editor.at_cursor("definition", 'import "lib" as m\nm.tw‸ice 1')
    assert (found.uri, span(found)) == (library, (1, 10, 1, 15))
    assert editor.at_cursor("definition", 'import "l‸ib"').uri == library
    editor.open("\n\n\nfn twice n\n    n", library)
    assert span(editor.at_cursor("definition", 'import "lib"\n‸twice')) == (3, 3, 3, 8)
    assert editor.at_cursor("definition", "‸print") is None


def test_symbols(editor):
    uri = editor.open("fn f a\n    b: (\nstruct P: x\nenum E: A\nn: 1")
    found = [(each.name, each.kind.name) for each in editor.request("documentSymbol", uri)]
    assert found == [("f", "Function"), ("P", "Struct"), ("A", "EnumMember"), ("n", "Variable")]


def test_formatting_is_that_of_fmt(editor, pipe):
    source = '\ufeffif true\r\n  print 1+2 -- "😀"\r\nx:"😀"'
    file = pipe.write("messy.pipe", source)
    assert pipe.run("fmt", file).status == 0
    (edit,) = editor.request("formatting", editor.open(source), options=OPTIONS)
    assert (edit.new_text, span(edit)) == (file.read_bytes().decode(), (0, 0, 2, 6))
    for unchanged in (edit.new_text, "x:("):
        assert not editor.request("formatting", editor.open(unchanged), options=OPTIONS)


def test_nothing_is_run_or_fetched(editor, pipe, web):
    url = f"http://{web.address}/m.pipe"
    source = f'write_file "ran" ""\nexec "touch ran"\nhttp_get "{url}"\n'
    importing = f'{source}import "{url}"\nimport "{url}" as m\n'
    editor.diagnostics(editor.open(importing))
    assert "print" in labels(editor, importing + "‸")
    assert web.connections == 0 and not [*pipe.folder.parent.rglob("ran")]
    pipe(source)
    assert web.connections and (pipe.folder / "ran").exists()


@pytest.mark.parametrize(
    "uri", ["untitled:Untitled-1", "file:///no/such/folder/a.pipe", "file:///a%00b.pipe"]
)
def test_a_document_need_not_be_a_file(editor, uri):
    assert [each.code for each in editor.diagnostics(editor.open("nope", uri))] == [
        "undefined-name"
    ]


@pytest.mark.parametrize(
    "source",
    [
        "",
        "\0\ud800",
        'import "\\0"\nimport "."\nx',
        "(" * 5000,
        "(fn a: " * 1500 + "b" + ")" * 1500,
    ],
    ids=range(5),
)
def test_odd_text_and_positions_get_an_answer(editor, source):
    editor.diagnostics(uri := editor.open(source))
    for position in (types.Position(0, 10**6), types.Position(10**6, 0)):
        assert editor.request("completion", uri, position=position) is not None
        assert editor.request("definition", uri, position=position) is None
    assert not editor.request("documentSymbol", uri)
    editor.request("formatting", uri, options=OPTIONS)


def test_a_file_that_is_not_open_is_not_read(editor, pipe):
    assert editor.request("documentSymbol", (pipe.folder / "lib.pipe").as_uri()) is None


def test_the_command(pipe):
    assert "go to definition" in pipe.run("lsp", "--help").stdout
    assert "takes no --tcp" in pipe.run("lsp", "--tcp").stderr
    assert pipe.run("lsp", stdin=b"not a message\r\n\r\n").status == 1
    with pipe.start("lsp") as child:
        request = b'{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"capabilities":{}}}'
        child.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(request), request))
        child.stdin.flush()
        assert child.stdout.readline().startswith(b"Content-Length")
        # Once it is idle. Linux signals the thread that is named, which wakes no other.
        time.sleep(0.3)
        threads = [int(each.name) for each in Path(f"/proc/{child.pid}/task").glob("*")]
        os.kill(max(threads, default=child.pid), signal.SIGTERM)
        assert child.wait(60) == 143
