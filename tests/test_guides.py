"""Each guide works from top to bottom, in an empty folder with an empty home and no terminal.

- A fence with `title="NAME"` is written to that file, relative to the shell's folder or to `~/`.
- The `sh` fences run in one bash, and must succeed. A command that ends in `# fails` must fail.
- Each line of an `output` fence must be part of a line that the `sh` fence before it printed, in
  order. `...` matches anything, and any run of spaces matches any other.
- An `sh` fence with `needs="..."` is not run. Its `pipe` commands and their flags must exist.

Set GUIDES_PIPE to the `pipe` of another installation, such as a wheel's, to try that one.
"""

import os
import re
import shlex
import signal
import subprocess
import textwrap
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

import pytest
from support.command import PIPE, ROOT

pytestmark = pytest.mark.slow

FENCE = re.compile(r"^ *```(?P<language>\w*)(?P<marks>[^\n]*)\n(?P<text>.*?)^ *``` *$", re.M | re.S)
TRIED = Path(os.environ.get("GUIDES_PIPE", PIPE)).absolute()
PRELUDE = """set -e
write() { mkdir -p "$(dirname "$1")"; printf %s "$2" > "$1"; }
succeeded() { echo "this was meant to fail"; exit 1; }
"""


def follow(markdown, command):
    """Raises AssertionError, with the guide's line, at the first thing that is not as it says."""
    logs = command.folder.parent / "logs"
    logs.mkdir()
    env = command.env | {"PATH": f"{TRIED.parent}{os.pathsep}{os.environ['PATH']}"}
    script, promises, latest = PRELUDE, {}, None
    for fence in FENCE.finditer(markdown):
        line, text = markdown.count("\n", 0, fence.start()) + 1, textwrap.dedent(fence["text"])
        if title := re.search(r'title="(~/)?([^"]+)"', fence["marks"]):
            script += f"write {title[1] or ''}{shlex.quote(title[2])} {shlex.quote(text)}\n"
        elif fence["language"] == "sh" and "needs=" in fence["marks"]:
            check_flags(text, env)
        elif fence["language"] == "sh":
            text = re.sub(r"(?m) +# fails$", " && succeeded || true", text)
            script += f"{{\n{text}}} >> {shlex.quote(f'{logs}/{line}')} 2>&1\n[ $? = 0 ]\n"
            latest = promises[line] = []
            continue
        elif fence["language"] == "output" and latest is not None:
            latest += text.splitlines()
        latest = None
    status = run_bash(script, command.folder, env)
    printed = {int(log.name): log.read_text(errors="replace") for log in logs.iterdir()}
    for line, text in sorted(printed.items()):
        assert status == 0 or line < max(printed), f"line {line} failed:\n{text}"
        assert "Traceback (most recent call last)" not in text, text
        rest = (" ".join(seen.split()) for seen in text.splitlines())
        for promised in filter(str.strip, promises[line]):
            pattern = ".*".join(map(re.escape, " ".join(promised.split()).split("...")))
            found = pattern == ".*" or any(re.search(pattern, seen) for seen in rest)
            assert found, f"line {line} did not print {promised!r}:\n{text}"
    assert status == 0
    assert printed.keys() == promises.keys()


def run_bash(script, folder, env):
    """The script's status. What it leaves in the background is ended."""
    options = {"cwd": folder, "env": env, "stdin": subprocess.DEVNULL, "start_new_session": True}
    with subprocess.Popen(["bash", "-c", script], **options) as bash:
        try:
            return bash.wait(280)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(bash.pid, signal.SIGKILL)


def check_flags(commands, env):
    for rest in re.findall(r"(?m)^(?:\w+=\S+ +)*pipe +(.*)", commands.replace("\\\n", " ")):
        words = list(takewhile(lambda word: word not in ("--", "|"), shlex.split(rest, True)))
        topic = words[:1] if re.fullmatch(r"\w[\w-]*", words[0]) else []
        helps = [
            subprocess.run([TRIED, "help", *asked], env=env, capture_output=True, text=True)
            for asked in {(), tuple(topic)}
        ]
        assert not any(shown.returncode for shown in helps), f"no such command: pipe {rest}"
        known = re.findall(r"--?\w[\w-]*", "".join(shown.stdout for shown in helps))
        for flag in (word.partition("=")[0] for word in words if word.startswith("-")):
            assert flag in known, f"no such flag as {flag}: pipe {rest}"


@pytest.mark.parametrize("guide", sorted(ROOT.glob("docs/guides/*.md")), ids=lambda page: page.stem)
def test_guide(guide, pipe):
    follow(guide.read_text(encoding="utf-8"), pipe)


def test_files_are_written_and_the_shell_lasts(pipe):
    page = (
        '```sh\nmkdir a\ncd a\n```\n```text title="b/c"\nit\'s $x\n```\n```text title="~/d"\n```\n'
    )
    follow(page + "```sh\nfalse # fails\ncat b/c ~/d\n```\n```output\n...\nit...  $x\n```\n", pipe)
    assert (pipe.folder / "a/b/c").read_text() == "it's $x\n"


@pytest.mark.parametrize(
    ("page", "complaint"),
    [
        ("```sh\ntrue\n```\n```sh\nfalse\ntrue\n```\n", "line 4 failed"),
        ("```sh\nfalse && true\n```\n", "line 1 failed"),
        ("```sh\ntrue  # fails\n```\n", "meant to fail"),
        ("```sh\necho a; echo b\n```\n```output\nb\na\n```\n", "did not print 'a'"),
        ('```sh needs="a key"\npipe exce -- true\n```\n', "no such command"),
        ('```sh needs="a key"\npipe --sandbx a.pipe\n```\n', "no such flag"),
    ],
)
def test_an_untrue_guide_fails(page, complaint, pipe):
    with pytest.raises(AssertionError, match=complaint):
        follow(page, pipe)
