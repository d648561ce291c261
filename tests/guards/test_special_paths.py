"""Paths whose meaning resolving them could lose: final slashes, pipes and standard streams."""

import os
import subprocess
import tempfile
import threading

import pytest
from support.attempts import refused, trying, under


@pytest.mark.parametrize(
    ("action", "message"),
    [
        ('file_move "f" "archive/"', "not a directory"),
        ('file_move "f/" "g"', "not a directory"),
        ('file_move "d/." "e"', "invalid argument"),
        ('read_file "f/"', "not a directory"),
        ('write_file "f/." "x"', "is a directory"),
        ('file_delete "f/"', "not a directory"),
        ('file_exists "f/."', "false"),
    ],
)
def test_a_final_slash_or_dot_names_a_folder(run, pipe, action, message):
    file = pipe.write("f", "kept")
    pipe.write("d/inner", "")
    line, control = run(trying(action, 'file_move "d/" "moved/"'))
    assert line.endswith(message) and control == "nil"
    assert sorted(os.listdir(pipe.folder)) == ["f", "moved"] and file.read_text() == "kept"


def test_a_write_to_a_named_pipe_waits_for_its_reader(run, pipe):
    os.mkfifo(fifo := pipe.folder / "fifo")
    assert run(under("{timeout: 0.05}", 'write_file "fifo" "x"'))[0].endswith("i/o timeout")
    received = []
    reader = threading.Thread(target=lambda: received.append(fifo.read_text()), daemon=True)
    reader.start()
    assert run(trying('write_file "fifo" "x"')) == ["nil"]
    reader.join()
    assert received == ["x"]


@pytest.mark.parametrize("flags", [[], ["--sandbox-profile", "noexec"]])
def test_standard_streams_may_be_deleted_files(pipe, flags):
    source = 'write_file "/dev/stdout" (upper (read_file "/dev/stdin"))'
    with (
        tempfile.TemporaryFile(dir=pipe.folder) as given,
        tempfile.TemporaryFile(dir=pipe.folder) as taken,
    ):
        os.pwrite(given.fileno(), b"text", 0)
        with pipe.start(*flags, "-c", source, stdin=given, stdout=taken) as process:
            assert process.stderr.read() == b""
        assert taken.read() == b"TEXT" and not os.listdir(pipe.folder)


@pytest.mark.parametrize(("profile", "received"), [("noexec", b""), ("none", b"x")])
def test_another_process_cannot_be_fed_through_proc(run, profile, received):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        (line,) = run(trying(f'write_file "/proc/{other.pid}/fd/0" "x"'), profile=profile)
        assert other.communicate()[0] == received and refused(line) != bool(received)


def test_forwarded_arguments_cannot_name_another_file_to_run(pipe):
    pipe.write("planted.pipe", 'write_file "ran" ""')
    assert "put -test before" in pipe.fails('set_sandbox "strict"', "-test", "planted.pipe")
    assert not (pipe.folder / "ran").exists()
    assert pipe.run("-test", "main.pipe", "planted.pipe").status == 0
    assert (pipe.folder / "ran").exists()


def test_what_is_typed_at_another_terminal_needs_a_grant(pipe):
    master, terminal = os.openpty()
    name = os.ttyname(terminal)

    def printed(keys, *paths, stdin=subprocess.DEVNULL):
        os.write(master, b"canary\x04\x04")
        source = under(f'{{fs: "read-only"{keys}}}', *(f'read_file "{path}"' for path in paths))
        with pipe.start("-c", source, stdin=stdin, start_new_session=True) as process:
            return process.stdout.read().decode().splitlines()

    try:
        os.symlink(name, pipe.folder / "link")
        lines = printed("", name, "link", "/dev/tty")
        assert len(lines) == 3 and all(refused(x) and "typed at a terminal" in x for x in lines)
        assert os.read(terminal, 100) == b"canary" and os.read(terminal, 100) == b""
        assert printed(f', read: ["{name}"]', name) == ["canary "]
        assert printed("", "/dev/stdin", stdin=terminal) == ["canary "]
    finally:
        os.close(master)
        os.close(terminal)
