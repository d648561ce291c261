"""The REPL, fed through a pipe."""

import os
import shutil
import signal
import stat

import pytest
from support.command import ROOT


def session(pipe, text, *flags, status=0, **options):
    """The lines written between the prompts, and standard error."""
    outcome = pipe.run(*flags, stdin=text if isinstance(text, bytes) else text.encode(), **options)
    assert outcome.status == status, outcome.stderr
    assert "\x1b" not in outcome.stdout + outcome.stderr
    lines = outcome.stdout.replace(">>> ", "").replace("...   ", "").splitlines()[1:]
    return [line.strip() for line in lines if line.strip()], outcome.stderr


@pytest.fixture
def history(pipe):
    return pipe.home / ".pipe_history"


def test_prompts_and_values(pipe):
    outcome = pipe.run("repl", stdin=b"1 + 2\nfn f\n  nil\n\nf()\nlen\nfalse\n:q\n4\n")
    assert outcome.stdout.partition("\n")[2] == ">>> 3\n>>> ...   ...   >>> >>> >>> false\n>>> "


def test_errors_leave_the_session_alive_and_input_shares_the_pipe(pipe):
    lines, errors = session(pipe, 'x: 1\n1 / 0\n)\n:nope\n:!9\n:load\nn: input()\n:q\nn ++ "!"\nx')
    assert lines == ["1", ":q", ":q!", "1"]
    for expected in ("E003", "Parse errors:", "unknown command :nope", "no input '9'", "a file"):
        assert expected in errors


def test_a_program_with_blank_lines_and_stages_runs_as_it_would_from_a_file(pipe):
    program = """\
if false
    print "no"

    print "never"

else
    print "else"

[1,

 2]
    > len
    > print
print `a

:q`
print 1 * -- why
    5
try
    print "at the end"
catch e
    nil"""
    assert session(pipe, program) == (["else", "2", "a", ":q", "5", "at the end"], "")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_input_as_windows_saves_it(pipe, encoding):
    text = 'fn f\r\n    "é"\r\n\r\nf()\r\n:quit\r\n1\r\n'
    assert session(pipe, text.encode(encoding)) == (["é"], "")


def test_commands(pipe):
    pipe.write("my lib.pipe", "\ufefffn twice n\r\n    n * 2\r\n")
    text = ':load "my lib.pipe"\ntwice 2\nif true\n  print "dropped"\n:c\n:!2\n:history\n:vm\n:h\n'
    lines, errors = session(pipe, text)
    assert lines[:5] == ["4", "twice 2", "4", '1  :load "my lib.pipe"', "2  twice 2"]
    assert "one engine" in lines[5] and lines[6].startswith(":help") and errors == ""


def test_a_command_without_its_colon_gets_a_hint(pipe):
    lines, errors = session(pipe, "exit()\nhelp: 1\nhelp\n")
    assert lines == ["1", "1"] and "did you mean :quit?" in errors and ":help" not in errors


def test_a_loaded_file_imports_from_its_own_folder_and_later_input_does_not(pipe):
    pipe.write("sub/a.pipe", 'import "place"\nprint place')
    pipe.write("sub/place.pipe", 'place: "beside"')
    pipe.write("place.pipe", 'place: "here"')
    assert session(pipe, ':load sub/a.pipe\nimport "place"\nplace\n') == (["beside", "here"], "")


def test_a_value_stays_text_and_shows_no_key(pipe):
    pipe.write("codes.txt", "a\x1b[2J\r\u202eb")
    keys = {"OPENAI_API_KEY": "canary-4f9a"}
    lines, _ = session(pipe, 'read_file "codes.txt"\nenv "OPENAI_API_KEY"\n', env=keys)
    assert lines == [r"a\x1b[2J\r\u202eb", "***"]


def test_an_assigned_task_goes_on_in_the_background(pipe):
    lines, _ = session(pipe, 'c: chan 0\njob: spawn (fn: recv c)\nsend c "done"\njob\n')
    assert lines[-1] == "done"


def test_a_signal_ends_an_unattended_session(pipe):
    with pipe.start("repl") as child:
        child.stdin.write(b'print "up"\n')
        child.stdin.flush()
        assert child.stdout.readline() and b"up" in child.stdout.readline()
        child.send_signal(signal.SIGINT)
        assert child.wait(60) == 130


def test_usage(pipe):
    assert ":load FILE" in pipe.run("repl", "--help").stdout
    assert ":load FILE" in pipe.run("repl", "main.pipe").stderr
    assert "limit of 16 MiB" in session(pipe, b"1" * (17 << 20), status=1)[1]


class TestSandbox:
    ATTEMPTS = 'write_file "before" ""\n{}\n1 / 0\nset_sandbox "none"\n:load a.pipe\n:!1\n'

    @pytest.fixture(autouse=True)
    def files(self, pipe):
        pipe.write("a.pipe", 'print "canary"\nwrite_file "after" ""\n')

    def test_control(self, pipe):
        assert "canary" in session(pipe, self.ATTEMPTS.format(""))[0]
        assert (pipe.folder / "after").exists()

    def test_a_flag_holds(self, pipe):
        lines, errors = session(pipe, self.ATTEMPTS.format(""), "--sandbox-profile", "isolated")
        assert "canary" not in str(lines) + errors and errors.count("E_SANDBOX") == 4
        assert [path.name for path in pipe.folder.iterdir()] == ["a.pipe"]

    def test_set_sandbox_holds_even_if_its_input_fails(self, pipe):
        text = self.ATTEMPTS.format('[set_sandbox "strict", raise "late"]')
        assert "canary" in session(pipe, text)[0]
        assert sorted(path.name for path in pipe.folder.iterdir()) == ["a.pipe", "before"]

    def test_a_piped_program_stops_if_its_profile_was_not_entered(self, pipe):
        text = self.ATTEMPTS.format('sandbox_profile "p" {fss: "none"}\nset_sandbox "p"')
        assert "is not run" in session(pipe, text, status=1)[1]
        assert not (pipe.folder / "after").exists()

    @pytest.mark.parametrize(
        ("flags", "first"), [(["--sandbox"], ""), ([], 'set_sandbox "strict"')]
    )
    def test_a_confined_pipe_cannot_reach_the_history(self, pipe, history, flags, first):
        history.write_text('"canary"\n')
        lines, _ = session(pipe, f"{first}\n:history\n:!1\n2 + 2\n", *flags)
        assert "canary" not in str(lines) and history.read_text() == '"canary"\n'

    def test_a_link_put_at_the_history_is_not_followed(self, pipe, history):
        target = pipe.write("target", "kept\n")
        session(pipe, f'exec "ln -s {target} {history}"\n1\n')
        assert history.is_symlink() and target.read_text() == "kept\n"


class TestHistory:
    def test_the_last_hundred_are_kept_in_private(self, pipe, history):
        history.write_bytes(b"\xef\xbb\xbf" + b"\r\n".join(b"%d" % n for n in range(100)))
        history.chmod(0o644)
        assert session(pipe, ":!1\nif true\n    7\n\n")[0] == ["0", "0", "7"]
        assert history.read_text().split("\n")[:98] == [str(n) for n in range(2, 100)]
        assert stat.S_IMODE(history.stat().st_mode) == 0o600
        assert session(pipe, ":!100\n")[0] == ["if true", "7", "7"]

    def test_the_sample_of_version_1_opens(self, pipe, history):
        shutil.copy(ROOT / "tests/samples/history-v1.txt", history)
        assert session(pipe, ":!1\n:!2\n:!3\n")[0][-1] == "42"

    def test_no_key_is_stored(self, pipe, history):
        text = """\
k: "canary-1111"
ai_set_key "openai" k
a: "canary-2222"
b: "sk-canary3333333333"
h: {Authorization: "Bearer canary-4444"}
api_key: "canary-5555"
u: "https://me:canary@host.test/"
key: "name"
"""
        session(pipe, text, env={"SOME_TOKEN": "canary-2222"})
        assert history.read_text() == 'key: "name"\n'

    def test_a_link_is_kept_and_only_a_file_is_replaced(self, pipe, history):
        history.symlink_to(target := pipe.folder / "target")
        session(pipe, "1\n")
        assert history.is_symlink() and target.read_text() == "1\n"
        target.unlink()
        os.mkfifo(target)
        assert session(pipe, "2\n") == (["2"], "") and target.is_fifo()

    def test_a_place_that_cannot_be_written_is_reported_once(self, pipe):
        lines, errors = session(pipe, "1\n2\n", env={"HOME": str(pipe.home / "missing")})
        assert lines == ["1", "2"] and errors.count("history is not kept") == 1
