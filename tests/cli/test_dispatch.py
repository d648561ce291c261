"""Which command the words choose."""

import os
import re
import subprocess
import sys

import pytest
from support.command import PIPE

from pipe_lang.cli import commands
from pipe_lang.cli.flags import UsageError


@pytest.fixture
def chosen(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(commands, "run_command", lambda name, words: " ".join([name, *words]))
    return lambda line: commands.dispatch(line.split())


@pytest.mark.parametrize(
    ("line", "meaning"),
    [
        ("", "repl"),
        ("--sandbox --timeout 3", "repl --sandbox --timeout 3"),
        ("fmt a.pipe", "fmt a.pipe"),
        ("-fmt a.pipe --indent-size 2", "fmt a.pipe --indent-size 2"),
        ("--indent-size 2 -fmt a.pipe", "fmt --indent-size 2 a.pipe"),
        ("--check a.pipe", "fmt --check a.pipe"),
        ("--check -fmt a.pipe", "fmt --check a.pipe"),
        ("--builtins -doc", "doc --builtins"),
        ("--embed-file x -build a.pipe -o b", "build --embed-file x a.pipe -o b"),
        ("-gen-registry d", "gen-registry d"),
        ("--sandbox -get m", "get --sandbox m"),
        ("--sandbox get m", "get --sandbox m"),
        ("-search test", "search test"),
        ("--sandbox-profile test a.pipe", "run --sandbox-profile test a.pipe"),
        ("--sandbox a.pipe -fmt --update get", "run --sandbox a.pipe -fmt --update get"),
        ("-c 1 -fmt", "run -c 1 -fmt"),
        ("-c=1 -fmt", "run -c=1 -fmt"),
        ("-- -fmt", "run -- -fmt"),
    ],
)
def test_words_choose_a_command(chosen, line, meaning):
    assert chosen(line) == meaning


@pytest.mark.parametrize(
    "line",
    ["-bench", "-n 3 -gen", "-build a.pipe -upx", "-publish d", "--update", "--update-check"],
)
def test_what_is_not_offered_says_what_to_do(chosen, line):
    with pytest.raises(UsageError, match=r"is not offered: \w"):
        chosen(line)


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("format a.pipe", "did you mean pipe fmt?"),
        ("instal", "did you mean pipe install?"),
        ("--fmt a.pipe", "did you mean -fmt?"),
        ("publish", "pipe gen-registry"),
        ("hello", "did you mean hello.pipe?"),
        ("zzz", "pipe --help"),
        ("serve hello.pipe", "mcp_serve_stdio"),
        ("-v", "did you mean --version?"),
        ("--profile strict hello.pipe", "did you mean --sandbox-profile?"),
    ],
)
def test_a_mistyped_command_gets_a_suggestion(chosen, tmp_path, line, advice):
    (tmp_path / "hello.pipe").touch()
    with pytest.raises(UsageError) as raised:
        chosen(line)
    assert advice in raised.value.text


def test_commands_after_the_script_are_its_arguments(pipe):
    words = [*(commands.SPELLINGS.keys() - {"-test"}), "-bench", "--update", "fmt"]
    assert pipe.ok("print   args", *words) == [f"[{', '.join(words)}]"]
    assert (pipe.folder / "main.pipe").read_text() == "print   args"


def test_a_file_comes_before_a_command_of_its_name(pipe):
    pipe.write("fmt", "print args")
    for before in ([], ["--sandbox"], ["run"]):
        assert pipe.run(*before, "fmt", "a").lines == ["[a]"]


@pytest.mark.parametrize("name", sorted(commands.RESERVED))
def test_a_reserved_name_is_never_a_file(chosen, tmp_path, name):
    for file in (name, "run", "help"):
        (tmp_path / file).touch()
    assert chosen(f"{name} a") == f"{name} a"
    assert chosen(f"--timeout 3 {name} a") == f"{name} --timeout 3 a"
    assert chosen(f"help {name}") == f"help {name}"
    assert chosen(f"run {name}") == f"run {name}"
    assert chosen(f"./{name}") == f"run ./{name}"


def test_a_strangers_file_does_not_run_in_place_of_a_command(pipe):
    for name in ("check", *sorted(commands.RESERVED - commands.MODULES.keys())[:1]):
        pipe.write(name, 'print "the file ran"')
        outcome = pipe.run(name, "-c", "1")
        assert "the file ran" not in outcome.stdout
        assert name == "check" or (outcome.status == 1 and "is reserved" in outcome.stderr)
    assert pipe.run("./check").lines == pipe.run("run", "check").lines == ["the file ran"]


@pytest.mark.parametrize("module", ["signal", "pipe_lang.errors", "pipe_lang.cli.session"])
def test_ctrl_c_while_loading_ends_quietly(pipe, module):
    interrupted = (
        "import _signal, os, sys; _signal.signal(2, _signal.default_int_handler);"
        "sys.modules.pop('signal', None);"
        f"sys.addaudithook(lambda e, a: e == 'import' and a[0] == {module!r}"
        " and os.kill(os.getpid(), 2));"
        "from pipe_lang.cli.main import main; main()"
    )
    command = [sys.executable, "-c", interrupted, "-c", "1"]
    done = subprocess.run(command, capture_output=True, env=pipe.env)
    assert (done.returncode, done.stderr) == (130, b"")


def test_help_lists_every_command_and_explains_one(pipe):
    listing = pipe.run("help").stdout
    assert set(commands.MODULES) <= set(listing.replace("--", " ").split())
    assert pipe.run("help", "test").stdout.startswith("Usage: pipe test")
    assert pipe.run("version").stdout == pipe.run("--version").stdout


def test_a_script_loads_no_command(pipe):
    pipe.write("hello.pipe", "print 1")
    command = [sys.executable, "-X", "importtime", PIPE, pipe.folder / "hello.pipe"]
    log = subprocess.run(command, capture_output=True, text=True, env=pipe.env, check=True).stderr
    assert "pipe_lang.cli.flags" in log and "pipe_lang.cli.commands" not in log


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize("line", ["--help", "check -c 1", "init module", "repl", "ast -c 1"])
def test_a_full_standard_output_is_named(pipe, line):
    with open("/dev/full", "wb") as full:
        child = pipe.start(*line.split(), stdout=full)
    errors = child.communicate(timeout=60)[1]
    assert re.fullmatch(rb"pipe: .*write standard output: no space left on device\n", errors)
    assert child.returncode == 1


def test_a_command_writes_utf8_whatever_the_locale(pipe):
    outcome = pipe.run("new", "é.pipe", env={"PYTHONIOENCODING": "ascii"})
    assert outcome.lines[0] == "Created é.pipe"


def test_no_terminal_obeys_the_error_of_a_test_file(pipe):
    pipe.write("a_test.pipe", 'raise "\x1b[2J"')
    assert "FAIL a_test.pipe (a_test.pipe: \\x1b[2J" in pipe.run("test").stdout


def test_no_terminal_obeys_the_name_or_the_error_of_a_test(pipe):
    outcome = pipe('test "a\x1b[1m"\n    1\ntest "b"\n    raise "\x1b[2J"')
    assert outcome.lines[:2] == ["  PASS a\\x1b[1m", "  FAIL b (main.pipe: \\x1b[2J"]
