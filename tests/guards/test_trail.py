"""P6: every effect and refusal is recorded before it takes place. P7: no secret is."""

import hashlib
import http.client
import json
import os
import re
import resource
import shutil
import socket
import subprocess
from contextlib import closing

import pytest
from support.attempts import refused, trying, under
from support.command import ROOT

CANARY = "canary-4f9a-77c1"
TO_FILE = ["--audit-file", "trail.jsonl"]


def entries_in(path):
    lines = path.read_bytes().splitlines()
    entries = [json.loads(line) for line in lines]
    hashes = ["0" * 64, *(hashlib.sha256(line).hexdigest() for line in lines[:-1])]
    assert [entry["prev"] for entry in entries] == hashes
    return entries


def test_effects_and_refusals_are_recorded_in_order(run, pipe, web):
    profile = (
        f'{{fs: "temp-only", exec: false, network_whitelist: ["{web.address}"], audit_log: true}}'
    )
    lines = run(
        under(
            profile,
            'tool_call "t"',
            f'http_get "{web.url}/x"',
            'http_get "http://other.test/"',
            'exec "true"',
            'set_sandbox "none"',
            "to_json audit_log",
            before='ai_tool "t" "" {} (fn: write_file "a" "x")',
        )
    )
    shown = json.loads(lines[-1])
    assert [(entry["event"], entry["decision"]) for entry in shown] == [
        ("set_sandbox", "allow"),
        ("tool_call", "allow"),
        ("write_file", "allow"),
        ("http_get", "allow"),
        ("http_get", "deny"),
        ("exec", "deny"),
        ("set_sandbox", "deny"),
    ]
    assert shown[1]["detail"].startswith("t ")
    assert shown[2]["detail"] == f"a -> {pipe.folder}/.pipe_sandbox/a"
    assert {entry["profile"] for entry in shown} == {"p"}
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d+Z", shown[0]["time"])
    (file,) = (pipe.home / ".local/state/pipe/audit").iterdir()
    # Only the file says how a call ended: programs count on one entry of audit_log for each.
    stored = [{key: entry[key] for key in shown[0]} for entry in entries_in(file)]
    assert stored.pop(3)["event"] == "tool_end" and stored == shown
    assert file.stat().st_mode & 0o077 == 0


def test_without_audit_log_nothing_is_kept(run, pipe):
    assert run(under("{budget: 1}", 'write_file "a" "x"', "audit_log")) == ["nil", "[]"]
    assert not list(pipe.home.iterdir())


def test_the_entry_is_on_disk_before_the_request_arrives(run, pipe, web):
    seen = []

    def look(handler):
        seen.extend(entries_in(pipe.folder / "trail.jsonl"))
        handler.send_error(404)

    web.routes["/"] = look
    run(f'http_get "{web.url}/"', audit_file="trail.jsonl")
    assert [entry["detail"] for entry in seen] == [f"GET {web.url}/"]


def test_when_the_disk_fills_effects_stop(pipe):
    pipe.write("main.pipe", 'for i in (range 50)\n    make_dir ("d" ++ (to_str i))')
    process = pipe.start(
        *TO_FILE,
        "main.pipe",
        env={"PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
    )
    _, stderr = process.communicate(timeout=60)
    assert process.returncode == 1 and b"cannot be written" in stderr
    made = sorted(path.name for path in pipe.folder.glob("d*"))
    assert made and made == [entry["detail"] for entry in entries_in(pipe.folder / "trail.jsonl")]


def test_a_profile_whose_trail_cannot_be_kept_allows_nothing(run, pipe):
    (pipe.home / ".local").write_text("in the way")
    source = 'sandbox_profile "p" {audit_log: true}\n' + trying('set_sandbox "p"', 'save "x" "a"')
    assert all(refused(line, "the audit trail") for line in run(source))
    assert not (pipe.folder / "a").exists()


def test_the_program_cannot_touch_the_trail_even_under_none(run, pipe):
    (pipe.folder / "logs").mkdir()
    trail = pipe.write("logs/t.jsonl", "")
    os.link(trail, pipe.folder / "hard")
    (pipe.folder / "soft").symlink_to(trail)
    control, *lines = run(
        trying(
            'write_file "logs/other" ""',
            *(f'write_file "{name}" ""' for name in ("logs/t.jsonl", "hard", "soft")),
            'file_open "hard" "rw"',
            'file_delete "logs/t.jsonl"',
            'file_move "logs/other" "logs/t.jsonl"',
            'file_move "logs" "elsewhere"',
            'remove_dir "logs"',
            f'write_file "{pipe.home}/.local/state/pipe/audit/past.jsonl" ""',
        ),
        audit_file="logs/t.jsonl",
    )
    assert control == "nil" and all(map(refused, lines))
    assert len(entries_in(trail)) == 1 + len(lines)


def test_secrets_are_masked(pipe, web):
    urls = [
        f"http://me:pw-{CANARY[::-1]}@{web.address}/",
        f"{web.url}/?api_key=qs-{CANARY[::-1]}&page=2",
        f"{web.url}/{CANARY}",
        f"http://127.0.0.1:1/{CANARY}",
    ]
    source = "".join(f'http_get "{url}"\n' for url in urls)
    outcome = pipe(source, flags=TO_FILE, env={"OPENAI_API_KEY": CANARY})
    said = outcome.stderr + (pipe.folder / "trail.jsonl").read_text()
    assert CANARY not in said and CANARY[::-1] not in said and "page=2" in said
    assert web.requests[2].path == f"/{CANARY}"


def test_a_secret_is_masked_in_a_tools_json_and_in_an_errors_repr(run, pipe):
    secret = f'{CANARY}"\\'
    tool = 'ai_tool "t" "" {a: "A"} (fn a: nil)'
    source = under(
        "{audit_log: true}", f'tool_call "t" {{a: `{secret}`}}', "audit_log", before=tool
    )
    environ = pipe.env | {"DB_PASSWORD": secret}
    assert CANARY not in run(source, environ=environ)[1] and CANARY in run(source)[1]
    with pytest.raises(Exception, match=r"\*\*\*") as raised:
        run(f"raise `{secret}`", environ=environ)
    assert CANARY not in repr(raised.value)


def test_a_secret_in_a_quoted_source_line_is_masked_before_the_line_is_cut(pipe):
    source = f'print "{CANARY}" "{"x" * 44}" missing "{"y" * 80}"'
    stderr = pipe.fails(source, env={"OPENAI_API_KEY": CANARY})
    assert CANARY[-4:] not in stderr and CANARY[-4:] in pipe.fails(source)


def test_a_detail_is_one_short_harmless_line(run):
    long_name = '(repeat "y" 3000)'
    source = under(
        '{fs: "none", audit_log: true}', 'read_file "a\\nb\x1b[2J"', f"read_file {long_name}"
    )
    _, odd, long = json.loads(run(source + "print (to_json audit_log)")[-1])
    assert odd["detail"].startswith(r"a\nb\x1b[2J")
    assert len(long["detail"]) < 1200 and "sha256" in long["detail"]


def test_concurrent_tasks_keep_one_whole_chain(run, pipe):
    source = """
fn work
    for i in (range 50)
        file_exists "a"
each (map (range 8) (fn i: [spawn work])) (fn held: await held[0])
"""
    run(source, audit_file="trail.jsonl")
    assert [e["seq"] for e in entries_in(pipe.folder / "trail.jsonl")] == list(range(1, 401))


def test_a_version_1_trail_is_continued_whole(pipe):
    trail = pipe.folder / "trail.jsonl"
    shutil.copy(ROOT / "tests/samples/trail-v1.jsonl", trail)
    earlier = entries_in(trail)
    assert pipe.ok('file_exists "a"\nprint (len audit_log)', flags=TO_FILE) == ["1"]
    *kept, added = entries_in(trail)
    assert kept == earlier and added.keys() >= earlier[0].keys()


@pytest.mark.parametrize("path", ["notes.txt", "missing/trail.jsonl", "/dev/null"])
def test_an_unusable_audit_file_stops_the_run_and_is_left_alone(pipe, path):
    notes = pipe.write("notes.txt", "mine")
    stderr = pipe.fails('write_file "a" "x"', flags=["--audit-file", path])
    assert "cannot be written" in stderr and notes.read_text() == "mine"
    assert not (pipe.folder / "a").exists()


def test_two_runs_with_one_file_each_keep_a_whole_trail(pipe):
    waiting = 'file_exists "a"\nprint "up"\nread_stdin\n' + trying(
        'write_file "trail.jsonl.d/x" ""'
    )
    with pipe.start(*TO_FILE, "-c", waiting, stderr=subprocess.DEVNULL) as first:
        first.stdout.readline()
        second = pipe('file_exists "b"', flags=TO_FILE)
        assert refused(first.communicate()[0].decode())
    [other] = (pipe.folder / "trail.jsonl.d").iterdir()
    assert second.status == 0 and f"this one's trail is {other}" in second.stderr
    assert [entry["event"] for entry in entries_in(other)] == ["file_exists"]
    assert [e["decision"] for e in entries_in(pipe.folder / "trail.jsonl")] == ["allow", "deny"]
    assert "pipe audit list trail.jsonl.d" in pipe.run("audit", "verify", "trail.jsonl").stderr


def test_a_server_whose_trail_is_cut_says_so(pipe):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def get():
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as client:
            client.request("GET", "/")
            return (response := client.getresponse()).status, response.read()

    source = f'http_server "127.0.0.1:{port}" (fn r: "hi")\nprint "up"\nread_stdin'
    with pipe.start(*TO_FILE, "-c", source) as server:
        server.stdout.readline()
        assert get() == (200, b"hi")
        os.truncate(pipe.folder / "trail.jsonl", 0)
        assert get() == get() == (503, b"The server cannot write its audit trail.\n")
        assert server.communicate()[1].count(b"503: the audit trail") == 1
