"""`pipe fmt`, and what it does to files."""

import os
import resource
import subprocess

import pytest
from support.command import PIPE

MESSY, TIDY = 'if true\n print  "é"\n', 'if true\n    print "é"\n'


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_folder_is_checked_and_then_formatted(pipe):
    changing = [pipe.write(name, MESSY) for name in ("d/a.pipe", "d/e/b.pipe")]
    staying = [pipe.write(name, MESSY) for name in ("d/.git/c.pipe", "d/c.txt", "outside.pipe")]
    (pipe.folder / "d/link.pipe").symlink_to("../outside.pipe")
    os.utime(tidy := pipe.write("d/tidy.pipe", TIDY), (1, 1))
    outcome = pipe.run("--check", "d", "d/a.pipe")
    assert outcome.lines == ["d/a.pipe", "d/e/b.pipe", "2 file(s) need formatting"]
    assert outcome.status == 1 and changing[0].read_text("utf-8") == MESSY
    assert pipe.run("-fmt", "d").lines == ["Formatted 2 file(s)"]
    assert [path.read_text("utf-8") for path in changing + staying] == [TIDY] * 2 + [MESSY] * 3
    assert tidy.stat().st_mtime == 1
    outcome = pipe.run("fmt", "d", "--check")
    assert (outcome.status, outcome.lines) == (0, ["All files formatted"])


def test_files_stay_as_people_saved_them(pipe):
    forms = [("", "utf-8", "\r\n"), ("", "utf-8", "\r"), ("\ufeff", "utf-8", "\n")]
    forms += [("\ufeff", "utf-16-le", "\r\n"), ("\ufeff", "utf-16-be", "\r")]

    def saved(text):
        return [(mark + text.replace("\n", end)).encode(encoding) for mark, encoding, end in forms]

    paths = [pipe.write(f"{number}.pipe", data) for number, data in enumerate(saved(MESSY))]
    latin = pipe.write("latin.pipe", MESSY.encode("latin-1"))
    assert pipe.run("fmt", ".").status == 0
    assert [path.read_bytes() for path in paths] == saved(TIDY)
    assert latin.read_bytes() == TIDY.encode("latin-1")


def test_mode_links_and_shebang_stay(pipe):
    script = pipe.write("script", f"#!{PIPE}\n{MESSY}")
    script.chmod(0o751)
    (pipe.folder / "soft").symlink_to("script")
    os.link(pipe.write("one.pipe", MESSY + "\n" * 20), pipe.folder / "two")
    assert pipe.run("fmt", "soft", "one.pipe").status == 0
    assert (pipe.folder / "soft").is_symlink() and script.stat().st_mode & 0o777 == 0o751
    assert script.read_text("utf-8") == f"#!{PIPE}\n{TIDY}"
    assert subprocess.check_output([script], env=pipe.env).decode() == "é \n"
    assert (pipe.folder / "two").read_text("utf-8") == TIDY
    assert names_in(pipe.folder) == ["one.pipe", "script", "soft", "two"]


def test_a_bad_file_is_left_alone_and_stops_no_other(pipe):
    bad, good = pipe.write("a.pipe", "x  =  1"), pipe.write("b.pipe", MESSY)
    outcome = pipe.run("fmt", "gone.pipe", ".")
    assert (outcome.status, outcome.lines) == (1, ["Formatted 1 file(s)"])
    assert "a.pipe:1:4" in outcome.stderr and "open gone.pipe: no such file" in outcome.stderr
    assert (bad.read_text(), good.read_text("utf-8")) == ("x  =  1", TIDY)
    outcome = pipe.run("--check", ".")
    assert (outcome.status, outcome.stdout) == (1, "")


def test_a_failed_write_leaves_the_file_whole(pipe):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    path = pipe.write("a.pipe", MESSY * 50)
    quiet = {"PYTHONDONTWRITEBYTECODE": "1"}
    with pipe.start("fmt", "a.pipe", env=quiet, preexec_fn=small_disk) as process:
        assert b"write a.pipe: file too large" in process.stderr.read()
    assert process.returncode == 1 and path.read_text("utf-8") == MESSY * 50
    assert names_in(pipe.folder) == ["a.pipe"]


def test_standard_input_with_options(pipe):
    words = ["--indent-size", "2", "-fmt", "-", "--quote-style=single"]
    assert pipe.run(*words, stdin=MESSY.encode()).stdout == "if true\n  print `é`\n"
    outcome = pipe.run("fmt", "-", stdin=b"x = 1")
    assert (outcome.status, outcome.stdout) == (1, "")


def test_a_program_as_deep_as_a_run_accepts(pipe):
    deep = "[" * 3900 + "]" * 3900
    assert pipe.run("fmt", "-", stdin=f"x:{deep}".encode()).stdout == f"x: {deep}\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "name a file or a folder"),
        (["a.pipe", "--chek"], "did you mean --check?"),
        (["a.pipe", "--indent-size", "9"], "--indent-size: invalid choice"),
        (["a.pipe", "-"], "give - alone"),
    ],
)
def test_a_mistyped_command_line_changes_nothing(pipe, words, message):
    path = pipe.write("a.pipe", MESSY)
    outcome = pipe.run("fmt", *words)
    assert outcome.status == 1 and message in outcome.stderr
    assert path.read_text("utf-8") == MESSY
