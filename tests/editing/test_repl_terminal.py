"""The REPL at a terminal."""

import time

import pytest
from support.terminal import PROMPT_ENDS, Terminal

CTRL_C, CTRL_D, UP, BACKSPACE = "\x03", "\x04", "\x1b[A", "\x7f"
PROGRAM = "fn f n\r\tm: n + 1\r\r\tm * 2\r\r\r"


@pytest.fixture
def start(pipe):
    started = []

    def start_terminal(*words, **options):
        started.append(Terminal(pipe, *words, **options))
        return started[-1]

    yield start_terminal
    for terminal in started:
        terminal.close()


@pytest.fixture
def repl(start):
    terminal = start()
    terminal.output()
    return terminal


def test_blocks_are_indented_and_recalled(repl, pipe):
    lines = ("fn sign n", "if n < 0", '"minus"', "else", '"plus"', BACKSPACE + "-- done")
    for line, echo in zip(lines, ("sign", "<", "minus", "else", "plus", "done"), strict=True):
        repl.press(line + "\r", shows=echo)
    assert repl.enter("\r") == []
    assert repl.enter("sign (-5)\r") == ["minus"]
    assert repl.enter(UP + "\r") == ["minus"]
    stored = (pipe.home / ".pipe_history").read_text()
    assert r"n\n    if n < 0\n        \"minus\"\n    else\n        \"plus\"\n    -- done" in stored
    assert repl.enter('"ab"\x1b\r\t> len\r') == ["2"]
    repl.press("\x12sign (\r", shows="sign")
    assert repl.enter("\r") == ["minus"]
    repl.press("if true\r", shows="...")
    assert repl.enter(":c\r") == [] and repl.enter("1\r") == ["1"]
    repl.type(CTRL_D)
    assert repl.child.wait(60) == 0 and repl.is_restored


def test_pastes_with_and_without_marks(repl):
    assert repl.enter(f"\x1b[200~{PROGRAM}f 1\r  > print\r\x1b[201~\r") == ["4"]
    assert repl.enter(PROGRAM.replace("2", "5").removesuffix("\r")) == []
    assert repl.enter("f 1\r    > print\r") == ["10"]


def test_completion_and_colour(repl, pipe):
    pipe.write("library.pipe", 'print "loaded"')
    repl.enter('settings: {colour: "red"}\r')
    for typed, completed, rest, output in [
        ("setti", "ngs", ".colour\r", "red"),
        ("settings.", "colour", "\r", "red"),
        ("uppe", "r", ' "a"\r', "A"),
        ("fals", "false", "\r", "false"),
        ('sandbox_profile "mine" {max_too', "l_calls", ": 1}\r", "true"),
        ('set_sandbox "mi', "ne", '"\r', "true"),
        (":load li", "brary", "\r", "loaded"),
        (":hi", "story", "\r", '1  settings: {colour: "red"}'),
    ]:
        repl.press(typed + "\t", shows=completed)
        assert repl.enter(rest)[0] == output
    repl.press('"text"', shows='32m"text"')


@pytest.mark.parametrize("stuck", ["while true\r  nil\r", "input()", 'exec "sleep 600"'])
def test_ctrl_c_stops_the_input_and_not_the_session(repl, pipe, stuck):
    repl.enter('sandbox_profile "p" {deny: ["secret"]}\r')
    repl.enter("c: chan 0\r")
    repl.enter("earlier: spawn (fn: recv c)\r")
    program = f'set_sandbox "p"\rprint "started"\r{stuck}\rwrite_file "late" ""'
    repl.press(f"\x1b[200~{program}\r\x1b[201~\r", shows=PROMPT_ENDS)
    repl.until("started")
    time.sleep(0.1)
    repl.type(CTRL_C)
    assert "Interrupted" in repl.output()
    assert repl.enter("never" + CTRL_C) == []
    repl.press("input(`name? `)\r", shows=PROMPT_ENDS)
    repl.until("name? ")
    repl.type("Al\r")
    assert repl.output() == ["Al", "Al"]
    assert repl.enter("send c 5\r") == [] and repl.enter("earlier\r") == ["5"]
    assert "E_SANDBOX" in repl.enter('write_file "secret" ""\r')[0]
    assert list(pipe.folder.iterdir()) == []


def test_a_dumb_terminal_gets_no_codes(start):
    repl = start(term="dumb")
    written = repl.until(">>> ") + repl.press("if true\n", shows="...   ")
    written += repl.press(CTRL_C, shows=">>> ") + repl.press("20 + 22\n", shows="42")
    repl.type(CTRL_D)
    assert repl.child.wait(60) == 0 and "\x1b" not in written


def test_the_timeout_ends_the_session_and_restores_the_terminal(start):
    repl = start("--timeout", "2")
    repl.until("TIMEOUT")
    assert repl.child.wait(60) == 124 and repl.is_restored
