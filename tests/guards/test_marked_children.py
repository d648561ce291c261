"""A child's own use of sensitive data turns the ratchet, and running children are held to it."""

import json
import os
import socket
import threading

import pytest
from support.jail import SEARCH_PATH, eventually

PROFILE = {
    "write": ["."],
    "network": True,
    "sensitive": {"paths": ["data/private"]},
    "after_sensitive": {"network": False},
}
# Sends on a connection from before the step, and then on a new one.
CHILD = """
import os, socket, sys
address = ("127.0.0.1", int(sys.argv[1]))
early = socket.create_connection(address)
early.sendall(b"before")
assert early.recv(9) == b"before"
exec(sys.argv[2])
try:
    early.sendall(b"canary")
    print("old", "open" if early.recv(9) else "cut")
except OSError:
    print("old cut")
try:
    socket.create_connection(address).sendall(b"canary")
    print("new open")
except OSError:
    print("new refused")
"""


@pytest.fixture
def echo():
    """A port, and all that has arrived there."""
    listener, got = socket.create_server(("127.0.0.1", 0)), []

    def serve():
        try:
            while True:
                threading.Thread(target=repeat, args=listener.accept()[:1], daemon=True).start()
        except OSError:
            return

    def repeat(connection):
        with connection:
            while piece := connection.recv(99):
                got.append(piece)
                connection.sendall(piece)

    threading.Thread(target=serve, daemon=True).start()
    yield listener.getsockname()[1], got
    listener.shutdown(socket.SHUT_RDWR)
    listener.close()


@pytest.fixture(autouse=True)
def files(pipe):
    pipe.env["PATH"] = SEARCH_PATH
    pipe.write("data/private/key", "canary")
    pipe.write("public", "nothing")
    pipe.write("child.py", CHILD)
    os.link(pipe.folder / "data/private/key", pipe.folder / "hard")


def test_each_way_to_a_sensitive_file_cuts_the_connections(run, echo):
    steps = [
        "open('public').read()",
        "open('data/private/key').read()",
        "open('hard', 'r+').read()",
        "os.link('data/private/key', 'other')",
        "os.rename('data', 'moved')",
    ]
    source = f'sandbox_profile "job" {as_pipe(PROFILE)}\n'
    for number, step in enumerate(steps):
        command = json.dumps(f'python3 -S child.py {echo[0]} "{step}"')
        source += f"fn job{number}\n  print (trim (exec {command}).output)\n"
        source += f'  print (sandbox_info.sensitive != nil)\nwith_sandbox "job" job{number}\n'
    turned = ["old cut", "new refused", "true"]
    assert run(source) == ["old open", "new open", "false", *turned * 4]
    assert echo[1].count(b"canary") == 2


def as_pipe(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {as_pipe(each)}" for key, each in value.items()) + "}"
    return json.dumps(value)


def test_it_works_under_pipe_exec_and_keeps_what_is_still_allowed(pipe, echo):
    def sent(after):
        pipe.write("../p.json", json.dumps(PROFILE | {"after_sensitive": after}))
        words = ["python3", "-S", "child.py", echo[0], "open('data/private/key').read()"]
        return pipe.run("exec", "--sandbox-profile", "../p.json", "--", *words)

    cut = sent({"network_whitelist": ["other.test"]})
    assert cut.lines == ["old cut", "new refused"]
    assert "after_sensitive" in cut.stderr
    ended = sent({"fs": "read-only"})
    assert (ended.status, ended.lines) == (137, [])
    assert "drops writing some files" in ended.stderr
    assert b"canary" not in echo[1]
    assert sent({"network_whitelist": ["127.0.0.1"]}).lines == ["old open", "new open"]


def test_the_last_words_of_a_child_that_may_not_read_python_are_carried(run, echo):
    source = f"print (exec \"bash -c 'printf bye > /dev/tcp/127.0.0.1/{echo[0]}'\").status"
    assert run(source, profile=PROFILE) == ["0"]
    assert eventually(lambda: echo[1] == [b"bye"])


def test_pipe_exec_starts_untrusted(pipe):
    pipe.write("../p.json", json.dumps({"write": ["."], "after_untrusted": {"protect": ["a"]}}))
    pipe.run("exec", "--sandbox-profile", "../p.json", "--", "touch", "a", "b")
    assert [(pipe.folder / name).exists() for name in "ab"] == [False, True]


def test_the_programs_read_ends_a_child_that_cannot_be_narrowed(run):
    listens = "import socket,time; s=socket.create_server(('127.0.0.1',0)); open('up','w'); "
    source = f"""
idle: proc_start "sleep 60"
server: proc_start "python3 -S -c \\"{listens}time.sleep(60)\\""
while !(file_exists "up")
  sleep 20
read_file "data/private/key"
print (proc_wait server).error
print (proc_running idle)
"""
    ended, is_running = run(source, profile=PROFILE)
    assert "ended by profile 'operator.after_sensitive'" in ended
    assert "its socket at 127.0.0.1" in ended
    assert is_running == "true"


def test_a_childs_connection_to_a_sensitive_host_counts(run, echo):
    profile = PROFILE | {"sensitive": {"hosts": [f"localhost:{echo[0]}"]}}
    profile["after_sensitive"] = {"network_whitelist": ["127.0.0.1"]}
    source = f'print (exec "python3 -S child.py {echo[0]} pass").status\n'
    lines = run(source + "print sandbox_info.sensitive", profile=profile)
    assert lines == ["0", f"a connection to 127.0.0.1:{echo[0]}"]


def test_an_inspected_request_under_way_is_cut(run, pipe, web):
    pipe.write(
        "post.py",
        f"""
import http.client, urllib.parse
c = http.client.HTTPConnection(urllib.parse.urlsplit({web.url!r}).netloc)
c.request("GET", "/first"); c.getresponse().read()
try:
    c.request("POST", "/", (open("data/private/key", "rb").read() for _ in "x"))
    print(c.getresponse().status)
except OSError:
    print("cut")
""",
    )
    source = 'print (trim (exec "python3 -S post.py").output)'
    assert run(source, profile=PROFILE | {"inspect_tls": True}) == ["cut"]
    assert web.requests and "canary" not in repr(web.requests)


def test_a_removed_file_counts_wherever_its_folder_has_gone(run, pipe):
    (pipe.folder / "hard").unlink()
    unnamed = "held = os.open('.', os.O_TMPFILE | os.O_RDWR)"
    removed = "held = os.open('data/private/key', os.O_PATH); os.unlink('data/private/key'); "
    removed += "os.rmdir('data/private'); os.rename('data', 'moved')"
    source = ""
    for name, step in (("unnamed", unnamed), ("removed", removed)):
        pipe.write(f"{name}.py", f"import os; {step}; print(open(f'/dev/fd/{{held}}').read())")
        source += f'print (trim (exec "python3 -S {name}.py").output) sandbox_info.sensitive\n'
    control, read = run(source, profile=PROFILE | {"exec": True})
    assert control.strip() == "nil" and read.startswith("canary file ")
