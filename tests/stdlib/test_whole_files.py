"""A file that is replaced is old or new, and whole."""

import os
import resource
import stat
import threading

import pytest

from pipe_lang.drivers.files.drafts import Draft

REPLACING = ['write_file "f" (read_file "new")', 'file_copy "new" "f"']


@pytest.fixture(params=["nameless drafts", "named drafts"])
def file(request, pipe, monkeypatch):
    if request.param == "named drafts":
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    pipe.write("new", "new")
    return pipe.write("f", "the old text")


@pytest.mark.parametrize("call", REPLACING)
def test_a_reader_keeps_the_old_file_and_the_new_one_keeps_mode_owner_and_links(run, file, call):
    real = file.rename(file.with_name("real"))
    file.symlink_to("real")
    real.chmod(0o640)
    if os.geteuid() == 0:
        os.chown(real, 1234, 5678)
    before = real.stat()
    with real.open() as reader:
        run(call)
        assert reader.read() == "the old text"
    after = real.stat()
    assert (after.st_mode, after.st_uid, after.st_gid) == (before[0], before[4], before[5])
    assert file.is_symlink() and real.read_text() == "new"
    assert sorted(os.listdir(file.parent)) == ["f", "new", "real"]


@pytest.mark.parametrize("call", REPLACING)
@pytest.mark.parametrize("hard_linked", [False, True])
def test_a_write_that_finds_no_room_leaves_the_old_content(pipe, call, hard_linked):
    file = pipe.write("f", "old")
    pipe.write("new", "x" * 100_000)
    if hard_linked:
        os.link(file, pipe.home / "twin")

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    errors = pipe.start("-c", call, preexec_fn=limit).communicate(timeout=60)[1]
    assert b"file too large" in errors
    assert file.read_text() == "old" and sorted(os.listdir(pipe.folder)) == ["f", "new"]


def test_a_kill_in_the_middle_leaves_the_old_content(pipe, run):
    file = pipe.write("f", "old")
    child = pipe.start("-c", 'file_copy "/dev/stdin" "f"')
    # More than a pipe holds, so the copy has begun when this returns.
    child.stdin.write(bytes(1_000_000))
    child.kill()
    child.communicate()
    assert file.read_text() == "old"
    run('write_file "f" "new"')
    assert os.listdir(pipe.folder) == ["f"]


def test_an_abandoned_draft_is_removed_and_a_live_one_is_not(run, pipe, file):
    pipe.write(".pipe-draft-0", "left by a kill")
    run(REPLACING[0])
    assert sorted(os.listdir(pipe.folder)) == ["f", "new"]
    folder = os.open(pipe.folder, os.O_RDONLY)
    with Draft(folder, 0o600, named=True) as live:
        live.write([b"live"])
        run(REPLACING[0])
        live.publish(folder, "f")
    os.close(folder)
    assert file.read_text() == "live"


@pytest.mark.parametrize("call", REPLACING)
def test_hard_links_see_the_new_content(run, pipe, file, call):
    os.link(file, pipe.folder / "twin")
    run(call)
    assert (pipe.folder / "twin").read_text() == file.read_text() == "new"


@pytest.mark.parametrize("holding", ['file_lock "f"', 'file_open "f" "r"'])
def test_a_lock_or_a_handle_stays_on_the_file(run, file, holding):
    before = file.stat().st_ino
    run(f"held: {holding}\n{REPLACING[0]}")
    assert (file.stat().st_ino, file.read_text()) == (before, "new")


def test_a_grant_on_just_the_file_is_enough(run, pipe, file):
    pipe.write("../p.toml", 'fs = "read-only"\nwrite = ["./f"]'.replace("./f", str(file)))
    with file.open() as reader:
        run(REPLACING[0], profile="../p.toml")
        assert (reader.read(), file.read_text()) == ("the old text", "new")


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write anywhere")
def test_the_mode_of_the_file_decides_and_not_that_of_its_folder(run, pipe, file):
    pipe.folder.chmod(0o555)
    run(REPLACING[1])
    assert file.read_text() == "new"
    pipe.folder.chmod(0o755)
    file.chmod(0o444)
    with pytest.raises(Exception, match="open f: permission denied"):
        run('write_file "f" "newer"')


def test_a_pipe_and_redirected_output_are_written_directly(run, pipe):
    os.mkfifo(fifo := pipe.folder / "fifo")
    got = []
    reader = threading.Thread(target=lambda: got.append(fifo.read_text()), daemon=True)
    reader.start()
    run('write_file "fifo" "through"')
    reader.join()
    assert got == ["through"] and stat.S_ISFIFO(fifo.stat().st_mode)
    with (pipe.folder / "log").open("ab") as log:
        pipe.start("-c", 'write_file "/dev/stdout" "a"\nprint_raw "b"', stdout=log).communicate()
    assert (pipe.folder / "log").read_text() == "ab"


def test_a_running_child_keeps_its_grant_on_just_the_file(pipe):
    pipe.write("f", "old")
    pipe.write("signals/keep", "")
    source = """
sandbox_profile "p" {read: ["f"], write: ["signals"], exec: true}
task: spawn (fn: with_sandbox "p" (fn: exec "touch signals/up; until [ -e signals/go ]; do sleep 0.01; done; cat f"))
while !(file_exists "signals/up")
    sleep 10
write_file "f" "new"
write_file "signals/go" ""
print (get (await task) "output")
"""  # noqa: E501
    assert pipe.ok(source) == ["new"]
