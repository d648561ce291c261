"""Running the real `pipe` command, in a folder and an environment of the test's own."""

import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PIPE = str(Path(sys.executable).with_name("pipe"))


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str

    @property
    def lines(self):
        """Standard output by line, without the space that `print` leaves at the end."""
        return [line.removesuffix(" ") for line in self.stdout.splitlines()]


class Command:
    """`pipe(source)` runs a program. Nothing of the developer's environment or home reaches it."""

    def __init__(self, base):
        self.folder = base / "work"
        self.home = base / "home"
        self.folder.mkdir()
        self.home.mkdir()
        self.env = {
            "PATH": f"{Path(PIPE).parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(self.home),
            "TZ": "UTC",
            "LANG": "C.UTF-8",
        }

    def __call__(self, source, *args, flags=(), **options):
        self.write("main.pipe", source)
        return self.run(*flags, "main.pipe", *args, **options)

    def ok(self, source, *args, **options):
        """The lines printed by a program that must succeed."""
        outcome = self(source, *args, **options)
        assert outcome.status == 0, outcome.stderr
        return outcome.lines

    def fails(self, source, *args, **options):
        """The standard error of a program that must fail."""
        outcome = self(source, *args, **options)
        assert outcome.status == 1, outcome
        return outcome.stderr

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def run(self, *words, env=None, stdin=b"", cwd=None, timeout=120):
        done = subprocess.run(
            [PIPE, *map(str, words)],
            cwd=cwd or self.folder,
            env=self.env | (env or {}),
            input=stdin,
            capture_output=True,
            timeout=timeout,
        )
        stdout, stderr = (s.decode(errors="surrogateescape") for s in (done.stdout, done.stderr))
        assert "Traceback (most recent call last)" not in stderr, stderr
        return Outcome(done.returncode, stdout, stderr)

    def start(self, *words, env=None, **options):
        """A running `pipe` with pipes on its three streams. The test must end it."""
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(
            [PIPE, *map(str, words)],
            cwd=self.folder,
            env=self.env | (env or {}),
            **streams | {"preexec_fn": heed_signals} | options,
        )


def heed_signals():
    """A shell's `&` and `nohup` leave signals ignored, and `pipe` respects that."""
    ending = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    for number in ending:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, ending)
