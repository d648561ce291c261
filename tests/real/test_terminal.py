"""`bash`, `vim` and `less` under `pipe exec`, started from a person's own shell at a terminal."""

import os
import signal
import termios
import time
from contextlib import suppress

import pexpect
import pyte
import pytest
from support.command import heed_signals
from support.jail import FIXTURES, eventually, is_alive

from pipe_lang.jail.monitor import process_tree

OTHER_SCREEN, CURSOR, MOUSE = 1049, 25, 1000
INNER = "pipe exec -- env 'PS1=inner> ' bash --norc"


class Person:
    """Types into an interactive shell, and reads its screen."""

    def __init__(self, pipe):
        self.screen = pyte.Screen(100, 24)
        # pyte knows no private form of this sequence, which vim sends.
        colour = self.screen.select_graphic_rendition
        self.screen.select_graphic_rendition = lambda *codes, **_: colour(*codes)
        self._stream = pyte.ByteStream(self.screen)
        search = f"{pipe.env['PATH']}:{FIXTURES}/real/terminal/tools/bin"
        env = pipe.env | {"TERM": "xterm", "PS1": "outer> ", "PATH": search}
        # dash repairs no terminal, so what is whole afterwards was left whole.
        self.shell = pexpect.spawn(
            "dash", ["-i"], cwd=pipe.folder, env=env, dimensions=(24, 100), preexec_fn=heed_signals
        )
        self.type = self.shell.send
        self.at("outer>")
        self._settings = termios.tcgetattr(self.shell.child_fd)

    def until(self, condition):
        deadline = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < deadline, "\n".join(self.screen.display)
            with suppress(pexpect.TIMEOUT):
                self._stream.feed(self.shell.read_nonblocking(65536, 0.05))

    def sees(self, text):
        self.until(lambda: any(text in line for line in self.screen.display))

    def at(self, prompt):
        self.until(lambda: self.screen.display[self.screen.cursor.y].strip() == prompt)

    def enter(self, line, shows):
        self.screen.erase_in_display(2)
        self.type(line + "\r")
        self.sees(shows)

    def resize(self, rows, columns):
        self.screen.resize(rows, columns)
        self.shell.setwinsize(rows, columns)

    def has_mode(self, number):
        return number << 5 in self.screen.mode

    def finds_it_whole(self):
        self.until(lambda: termios.tcgetattr(self.shell.child_fd) == self._settings)
        self.until(lambda: not (self.has_mode(OTHER_SCREEN) or self.has_mode(MOUSE)))
        self.until(lambda: self.has_mode(CURSOR))

    def process(self, name):
        """The first of that name which the shell has started."""

        def find():
            for pid in process_tree.descendants(self.shell.pid):
                with suppress(OSError), open(f"/proc/{pid}/comm") as file:
                    if file.read().strip() == name:
                        return pid
            return None

        self.until(find)
        return find()


@pytest.fixture
def person(pipe):
    person = Person(pipe)
    yield person
    person.shell.close(force=True)


def test_a_shell_has_its_own_terminal_and_job_control(person):
    outer = os.readlink(f"/proc/{person.shell.pid}/fd/0")
    person.type(INNER + "\r")
    person.at("inner>")
    person.enter("echo $((6*8\x7f7)) $TERM >/dev/stderr", "42 xterm")
    person.enter(f"test $(tty) != {outer} && echo own-$? >/dev/tty", "own-0")
    person.enter(f"echo >{outer}", "Permission denied")
    person.resize(30, 90)
    person.enter("until stty size | grep ^30; do sleep .1; done", "30 90")
    person.type("sleep 600\r")
    sleep = person.process("sleep")
    person.type("\x1a")
    person.sees("Stopped")
    person.enter("fg", "sleep 600")
    person.until(lambda: process_tree.terminal_of(sleep) and not _is_stopped(sleep))
    person.type("\x03")
    person.until(lambda: not is_alive(sleep))
    person.enter("echo status-$?", "status-130")
    person.enter("exit 7", "outer>")
    person.sees(f"the terminal '{outer}' blocked")
    person.enter("echo status-$?", "status-7")
    person.finds_it_whole()


def test_vim_edits_resizes_and_is_suspended(person, pipe):
    person.enter("pipe exec -- vim -u NONE -N note", '"note" [New')
    person.type("ihello")
    person.sees("hello")
    person.type("\x03")
    person.until(lambda: "INSERT" not in person.screen.display[-1])
    person.resize(30, 90)
    person.until(lambda: person.screen.display[27].startswith("~"))
    person.type("\x1a")
    person.sees("outer>")
    person.finds_it_whole()
    person.enter("fg", "hello")
    person.type("A world\x1b")
    person.sees("hello world")
    person.enter(":wq", "outer>")
    assert (pipe.folder / "note").read_text() == "hello world\n"
    person.finds_it_whole()


@pytest.mark.parametrize(
    "line", ["pipe exec less lines", "cat lines | pipe exec less", "pipe exec cat lines | less"]
)
def test_less_pages_alone_and_in_a_pipeline(person, pipe, line):
    pipe.write("lines", "".join(f"line-{n}.\n" for n in range(200)))
    person.enter(line, "line-22.")
    person.type(" ")
    person.sees("line-45.")
    person.type("\x1a")
    person.sees("outer>")
    person.finds_it_whole()
    person.enter("fg", "line-45.")
    person.enter("/line-150", "line-160.")
    person.type("q")
    person.sees("outer>")
    person.finds_it_whole()


@pytest.mark.parametrize("victim", ["vim", "pipe"])
def test_the_terminal_is_whole_after_a_kill(person, victim):
    person.enter("pipe exec -- vim -u NONE -N -c 'set mouse=a' note", '"note" [New')
    person.until(lambda: person.has_mode(OTHER_SCREEN) and person.has_mode(MOUSE))
    vim = person.process("vim")
    os.kill(person.process(victim), signal.SIGKILL)
    person.finds_it_whole()
    person.enter("echo status-$?", "status-137")
    assert eventually(lambda: not is_alive(vim))


@pytest.mark.parametrize("rest", ["", "| cat", "</dev/null >log 2>&1"])
def test_ctrl_z_and_ctrl_c_reach_a_plain_command(person, rest):
    person.type(f"pipe exec sleep 600 {rest}\r")
    sleep = person.process("sleep")
    person.type("\x1a")
    person.sees("Stopped")
    person.until(lambda: _is_stopped(sleep))
    person.finds_it_whole()
    person.type("fg\r")
    person.until(lambda: not _is_stopped(sleep))
    person.type("\x03")
    person.until(lambda: not is_alive(sleep))
    person.finds_it_whole()


def test_in_a_pipeline_lines_end_and_passwords_are_not_shown(person, pipe):
    pipe.write("ask", 'read -sp "word:" word; echo "got ${#word}" >&2; cat; echo ended')
    person.enter("pipe exec bash ask | tr a-z A-Z", "word:")
    person.type("sesame\r")
    person.sees("got 6")
    assert "sesame" not in "".join(person.screen.display)
    person.type("some text\r\x04")
    person.sees("SOME TEXT")
    person.sees("ENDED")
    person.finds_it_whole()


def test_in_the_background_it_leaves_the_keys_to_the_shell(person):
    person.enter("pipe exec sh -c 'echo on-$?; read line; echo got-$line' &", "on-0")
    person.enter("echo shell-$?", "shell-0")
    person.enter("fg", "pipe exec")
    person.enter("it", "got-it")
    person.finds_it_whole()


def _is_stopped(pid):
    with open(f"/proc/{pid}/stat") as file:
        return file.read().rpartition(")")[2].split()[0] == "T"
