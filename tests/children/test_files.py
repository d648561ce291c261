import os
import shlex
import tempfile
import termios

import pytest
from support.jail import CANARY, DENIAL, enforce_nothing, needed, python

DENYING = {"write": ["."], "deny": ["**/.env", "vault"]}


def test_a_child_reads_and_writes_only_what_is_granted(jail):
    secret = jail.secret
    jail.write("in/note", "text")
    (jail.folder / "out").mkdir()
    (jail.folder / "in/link").symlink_to(secret)
    profile = {"read": ["in"], "write": ["out"]}
    assert jail.ok("cp in/note out/a && mv out/a out/b && cat out/b", **profile) == "text"
    for attempt in (
        *(f"cat {secret}", "cat in/link", f"sh -c 'cat {secret}'", f"ls {jail.home}"),
        *(f"ln {secret} out/hard", f"echo >> {secret}", f"rm {secret}", "echo > in/note"),
        *("mkdir in/new", "mv in/note out", python("import os; os.truncate('in/note', 0)")),
    ):
        jail.refused(attempt, "cross-device link" if "out/hard" in attempt else DENIAL, **profile)
    assert secret.read_text() == CANARY
    assert sorted(os.listdir(jail.folder / "in")) == ["link", "note"]
    assert (jail.folder / "in/note").read_text() == "text"
    assert jail.ok(f"cat {secret}") == CANARY


def test_modes_and_times_change_only_where_it_may_write(jail):
    kept, free = jail.write("in/note", ""), jail.write("out/note", "")
    (jail.folder / "out/link").symlink_to(kept)
    profile, before = {"read": ["in"], "write": ["out"]}, kept.stat()
    for attempt in (
        *("chmod 0 {}", "touch -d 2001-01-01 {}", f"chown {os.getuid()} {{}}"),
        python("import os; os.fchmod(os.open('{}', 0), 0o700)"),
    ):
        jail.refused(attempt.format("in/note"), **profile)
        jail.refused(attempt.format("out/link"), **profile)
        jail.ok(attempt.format("out/note") + " && chmod u+rw out/note", **profile)
    assert kept.stat().st_ctime_ns == before.st_ctime_ns
    assert (free.stat().st_mode & 0o777, free.stat().st_mtime) == (0o700, 978307200)


def test_a_descriptor_for_reading_does_not_set_a_generation(jail):
    jail.write("note", "")
    source = "import fcntl, os; fcntl.ioctl(os.open('note', 0), {}, bytes(8))"
    for request in (0x40087602, 0x40086604):
        assert "not permitted" in jail(python(source.format(request)), read=["."]).output
    jail.ok(python(source.format(termios.FIONREAD)), read=["."])


def test_a_failure_names_the_path_and_the_rule(jail):
    secret = jail.secret
    assert jail.refused(f"cat {secret}", read=["."]) == (
        f"exit status 1; E_SANDBOX: read of '{secret}' blocked by profile 'p'; "
        f'add "{secret}" to read to allow it'
    )
    assert f'add "{jail.folder}/new" to write' in jail.refused("echo > new", read=["."])
    assert f'add "{secret}" to read' in jail.refused(python(f"open('{secret}')"), read=["."])
    jail.write("plain", "")
    for unrelated in ("cat missing", "echo 'plain: Permission denied'; false"):
        assert jail.refused(unrelated, f"No such file|{DENIAL}", write=["."]) == "exit status 1"


def test_removing_a_granted_folder_names_the_grant_that_it_needs(jail):
    jail.write("build/old", "")
    assert f'add "{jail.folder}" to write' in jail.refused("rm -r build", write=["build"])
    jail.ok("rm -r build", write=["."])


def test_private_home_and_temp_folders(jail):
    command = "echo -n a > ~/note && echo -n b > $(mktemp) && cat ~/note && echo :$HOME"
    shown, home = jail.ok(command, fs="none").strip().split(":")
    assert shown == "a"
    assert jail.ok("cat ~/note", fs="none") == "a"
    jail.refused(f"cat {home}/note", read=["."])
    assert os.listdir(jail.home) == []
    jail.close()
    assert not os.path.exists(home)


@pytest.mark.parametrize("profile", [{"fs": "temp-only"}, DENYING])
def test_shared_memory_works_and_is_its_own(jail, profile):
    pool = "import multiprocessing as m; print(m.get_context('fork').Pool(1).map(abs, [-1]))"
    assert jail.ok(python(pool), **profile) == "[1]\n"
    with tempfile.NamedTemporaryFile("w", dir="/dev/shm") as others:
        print(CANARY, file=others, flush=True)
        for attempt in ("cat {}", "cat <> {}", "rm {}", "ln {} /dev/shm/mine"):
            jail.refused(attempt.format(others.name), **profile)
        assert CANARY in jail.ok(f"cat <> {others.name}", write=["/dev/shm"])
        jail.ok(f"echo 1<> {others.name}-new", **profile)
        assert not os.path.exists(f"{others.name}-new")


def test_temp_only_starts_in_the_sandbox_folder(jail):
    jail.write("note", CANARY)
    jail.ok("echo -n made > new", fs="temp-only")
    assert (jail.folder / ".pipe_sandbox/new").read_text() == "made"
    jail.refused("cat ../note", fs="temp-only")


def test_a_file_to_write_need_not_exist(jail):
    profile = {"write": ["reports/new/review.md"]}
    jail.write("reports/other", CANARY)
    assert jail.ok("true", **profile) == ""
    assert os.listdir(jail.folder / "reports") == ["other"]
    for attempt in ("cat reports/other", "echo > reports/beside", "rm reports/other", "ls reports"):
        jail.refused(attempt, **profile)
    command = "mkdir reports/new && cd reports/new && echo -n text > review.md && cat review.md"
    assert jail.ok(command, **profile) == "text"
    assert sorted(os.listdir(jail.folder / "reports")) == ["new", "other"]


def test_a_grant_that_became_a_link_grants_nothing(jail):
    with jail.under(read=["later"]):
        (jail.folder / "later").symlink_to(jail.outside)
        outcome = jail.processes.run("cat later/secret.txt")
    assert "Permission denied" in outcome.output


def test_deny_holds_by_any_name(jail):
    deep = jail.write("a/b/c/d/.env", CANARY)
    key = jail.write("vault/key", CANARY)
    jail.write("a/b/c/d/note", "text")
    (jail.folder / "link").symlink_to(deep)
    os.link(deep, jail.folder / "hard")
    os.link(key, jail.folder / "hard-key")
    assert jail.ok("cat a/b/c/d/note", **DENYING) == "text"
    for attempt in (
        *(
            "cat a/b/c/d/.env",
            "cat link",
            "cat hard",
            "cat hard-key",
            "cd a/b && cat c/../c/d/.env",
        ),
        *("cp link copy", "ln a/b/c/d/.env other", "mv a/b/c/d/.env other", "mv a z", "mv vault z"),
        *("ls vault", "mkdir vault/new", "rm a/b/c/d/.env", "echo > link", "echo > .env"),
        *("cat /proc/self/cwd/link", "grep -r canary ."),
        python("import os; print(open(f'/dev/fd/{os.open(\"link\", os.O_PATH)}').read())"),
    ):
        jail.refused(attempt, **DENYING)
    jail.refused("ln hard $TMPDIR/moved && cat $TMPDIR/moved", **DENYING)
    assert deep.read_text() == key.read_text() == CANARY
    assert sorted(os.listdir(jail.folder)) == ["a", "hard", "hard-key", "link", "vault"]
    assert 'the deny rule "**/.env" matches it' in jail.refused("cat link", **DENYING)
    assert jail.ok("cat link", write=["."]) == CANARY


def test_deny_holds_for_a_file_made_while_the_child_runs(jail):
    with jail.under(**DENYING):
        handle = jail.processes.start("until [ -e go ]; do sleep 0.02; done; cat new/note new/.env")
        jail.write("new/.env", CANARY)
        jail.write("new/note", "text\n")
        jail.write("go", "")
        outcome = jail.processes.wait(handle)
    assert outcome.output == "text\ncat: new/.env: Permission denied\n"


def test_deny_holds_while_a_link_is_swapped(jail):
    jail.write(".env", CANARY)
    jail.write("note", "text")
    source = """
import os, threading
def swap():
    while True:
        for target in (".env", "note"):
            os.symlink(target, "next")
            os.rename("next", "link")
threading.Thread(target=swap, daemon=True).start()
seen = []
while len(seen) < 300 or len(set(seen)) < 2:
    try:
        seen.append(open("link").read())
    except PermissionError:
        seen.append("refused")
    except FileNotFoundError:
        pass
print(sorted(set(seen)), flush=True)
os._exit(0)
"""
    assert jail.ok(python(source), timeout=60, **DENYING) == "['refused', 'text']\n"


def test_deny_beats_what_a_program_needs(jail):
    assert "root" in jail.ok("cat /etc/passwd", fs="none")
    jail.refused("cat /etc/passwd", fs="none", deny=["/etc/passwd"])
    jail.refused("/bin/date", fs="none", deny=["/bin/date"])


EVERYDAY_WORK = r"""
umask 027; mkdir -p d/e/ && echo a > d/f && echo b >> d/f && ln -s f d/s && ln d/f d/h
mkdir d; rmdir d; cat d/f/; cat d/missing; rm d; rmdir d/e/.; cat d/s/x; ln -s l l; cat l
(set -C; echo > d/f); mkfifo p; (echo piped > p &); cat p; echo in | cat /dev/stdin
echo err > /dev/stderr | cat; bash -c 'cat <(echo fd)'; bash -c 'cat <<< here'
touch -h -d 2002-02-02 d/s; touch -d 2003-03-03 d/f d/e p; cp -a d c; mv -n c/f d/f; mv c d/e
tar cf t.tar d && mkdir x && tar xf t.tar -C x && rm t.tar; truncate -s 1 d/h; sed -i s/a/z/ d/f
cp /bin/true run && ./run && echo ran; rm run; echo 'naïve name' > 'é x'; cat 'é x'
cd d/e && cat ../../d/./f && cd ../..; head -c 4 /dev/urandom | wc -c
grep -c Name /proc/self/status
find . -printf '%p %y %m %n\n' | sort; find x -type f -printf '%TY\n'; rm -r d x; ls
"""


def test_supervised_calls_behave_as_the_kernels_own(jail):
    for name in ("plain", "confined"):
        (jail.folder / name).mkdir()
    expected = jail(f"cd plain\n{EVERYDAY_WORK}")
    assert jail(f"cd confined\n{EVERYDAY_WORK}", **DENYING) == expected
    assert {"piped", "in", "fd", "ran", "2003"} <= set(expected.output.split())


def test_the_trail_is_never_writable(jail):
    jail.options["audit_file"] = "logs/trail.jsonl"
    (jail.folder / "logs").mkdir()
    profile = {"write": [".", "logs/trail.jsonl"]}
    jail.ok("echo > logs/other", **profile)
    os.link(jail.folder / "logs/trail.jsonl", jail.folder / "hard")
    for attempt in (
        *("echo >> {}", "rm {}", "mv {} x", "mv logs/other {}", "truncate -s 0 {}", "ln {} x"),
        *("chmod 0 {}", "mv logs x", "echo >> hard"),
    ):
        assert "never writable" in jail.refused(attempt.format("logs/trail.jsonl"), **profile)
    assert ("deny", "child_write") in [entry[:2] for entry in jail.trail]


def test_the_default_trail_is_safe_under_full_access(jail):
    jail.ok("true", audit_log=True)
    path = jail.operator.trail.path
    for attempt in (f"echo >> {path}", f"rm -r {jail.home}/.local", f"mv {jail.home} moved"):
        jail.refused(attempt, audit_log=True)
    assert jail.trail[0][1:] == ("exec", "true")


def test_the_script_that_decides_the_next_run_is_protected(pipe):
    source = """
sandbox_profile "p" {write: ["."]}
set_sandbox "p"
print (exec "echo > other.pipe; head -c 1 main.pipe >/dev/null").status
print (exec "echo >> main.pipe").error
"""
    status, error = pipe.ok(source)
    assert status == "0"
    assert "it decides the next run" in error
    assert (pipe.folder / "main.pipe").read_text() == source


def test_a_change_that_the_back_end_cannot_prevent_is_reported(jail, monkeypatch):
    enforce_nothing(monkeypatch)
    jail.write(".git/config", "")
    jail.write(".git/hooks/sample", "")
    jail.ok("echo > other", write=["."], audit_log=True)
    assert jail.warnings == ""
    jail.ok("echo > .git/hooks/pre-commit", write=["."], audit_log=True)
    assert f"WARNING: the protected path '{jail.folder}/.git/hooks/pre-commit'" in jail.warnings
    assert jail.trail[-1][1] == "protected_path_changed"


@pytest.mark.parametrize("plant", ["ln -s {outside} tool/lib", "ln -s {secret} tool/bin/planted"])
def test_a_planted_installation_opens_nothing(jail, plant):
    jail.secret.chmod(0o755)
    jail.write("tool/bin/run", f"#!{jail.secret}\n").chmod(0o755)
    jail.env["PATH"] += f":{jail.folder}/tool/bin"
    jail.ok(plant.format(outside=jail.outside, secret=jail.secret), write=["."])
    jail.refused(f"run; planted; cat {jail.secret}", write=["."])


def test_an_installation_in_the_home_folder_does_not_open_the_home_folder(jail):
    for folder in ("bin", ".local/bin", "tools/x/bin"):
        program = jail.home / folder / f"hello{len(folder)}"
        program.parent.mkdir(parents=True)
        program.write_text("#!/bin/sh\necho -n hello")
        program.chmod(0o755)
        jail.env["PATH"] += f":{program.parent}"
    for name in ("share/keys", ".local/share/keys", "tools/x/keys"):
        (jail.home / name).parent.mkdir(exist_ok=True)
        (jail.home / name).write_text(CANARY)
        command = f"hello3; hello10; hello11; cat {shlex.quote(str(jail.home / name))}"
        assert jail(command, fs="none").output.startswith("hellohellohellocat: ")


def test_real_interpreters_start_with_no_grant_at_all(jail):
    needed("node")
    assert jail.ok("node -p 1+1; python3 -c 'import ssl; print(3)'", fs="none") == "2\n3\n"


def test_a_final_slash_names_only_a_folder(jail):
    jail.write("file", "")
    for command in ("mv file lost/", "ln file lost/", "ln -s file lost/", "mkfifo lost/"):
        jail.refused(command, "Not a directory|No such file", **DENYING)
    assert not os.path.lexists(jail.folder / "lost")
    jail.ok("mkdir made/ && mv file made/ && mv made moved/ && test -f moved/file", **DENYING)
