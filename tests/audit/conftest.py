import json
from contextlib import nullcontext

import pytest
from support.command import Outcome

from pipe_lang.cli import audit as command
from pipe_lang.core import trail_format
from pipe_lang.core.gate import Gate
from pipe_lang.errors import PipeError

SMALL_RUN = """
ai_tool "ping" "" {} (fn: "pong")
sandbox_profile "cell" {write: ["out"], exec: false, env: {MODE: "canary-mode"}, max_tool_calls: 4}
set_sandbox "cell"
make_dir "out"
write_file "out/a.txt" "x"
tool_call "ping"
for i in (range 2)
    try
        exec "git push"
    catch e
        nil
read_file "out/a.txt"
"""


@pytest.fixture
def audit(pipe, monkeypatch, capsys):
    """`pipe audit` in this process, which is far quicker."""
    monkeypatch.chdir(pipe.folder)
    monkeypatch.setenv("HOME", str(pipe.home))
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)

    def run_audit(*words):
        try:
            status, error = command.main([*map(str, words)]), ""
        except PipeError as failure:
            status, error = 1, failure.text
        stdout, stderr = capsys.readouterr()
        return Outcome(status, stdout, stderr + error)

    return run_audit


@pytest.fixture
def add_run(run, pipe, monkeypatch):
    """Append a real run of seven entries to t.jsonl, and give its last hash.

    It has no line for how its tool call ended, like the trail of an earlier release.
    """
    monkeypatch.setattr(Gate, "recording_end", lambda *_: nullcontext({}))

    def append(script="job.pipe"):
        run(SMALL_RUN, audit_file="t.jsonl", script=script)
        return trail_format.digest((pipe.folder / "t.jsonl").read_bytes().splitlines()[-1])

    return append


@pytest.fixture
def trail(add_run, pipe):
    add_run()
    return pipe.folder / "t.jsonl"


@pytest.fixture
def forge(pipe):
    """Write a well-chained trail with any fields at all, as a stranger might."""

    def write(changes, name="forged.jsonl"):
        prev = trail_format.FIRST_HASH
        with (pipe.folder / name).open("wb") as file:
            for seq, changed in enumerate(changes, 1):
                time = f"2026-03-01T09:{seq // 1000 % 60:02}:{seq // 20 % 50:02}.000Z"
                usual = {"event": "read_file", "decision": "allow", "profile": "p", "detail": "a"}
                entry = {"v": 1, "seq": seq, "time": time, **usual, **changed, "prev": prev}
                start = json.dumps(entry, separators=(",", ":")).encode()[:-1]
                line = b'%b,"check":"%b"}' % (start, trail_format.digest(start)[:16].encode())
                file.write(line + b"\n")
                prev = trail_format.digest(line)
        return pipe.folder / name

    return write


@pytest.fixture
def hostile(forge):
    """A trail with this text in every field that is shown."""

    def write(text):
        names = ("time", "event", "profile", "detail", "script", "started", "rule", "cure")
        stated = {"id": 1, "name": text, "keys": {text: text, "read": [text], "budget": 1}}
        entry = dict.fromkeys(names, text) | {"profiles": [stated], "decision": text}
        return forge([entry, {}])

    return write
