"""The supervisor's quick ways give what its careful ones give, on generated trees and names."""

import os
import random
import sys
import threading
from contextlib import suppress
from types import SimpleNamespace

import pytest
from support.jail import CANARY, python

from pipe_lang.core.policy.paths import clues_to, parse_globs
from pipe_lang.jail.monitor.caller import Caller
from pipe_lang.jail.monitor.linux import AT_FDCWD
from pipe_lang.jail.monitor.seccomp import Notification

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the supervisor is Linux's")
NAMES = ("a", "b", "c", "a (deleted)", "é", "proc")


def some_path(rng, odd=("..", ".", "")):
    return "/".join(rng.choices([*NAMES, *NAMES, *odd], k=rng.randint(1, 3))) or "."


def change(rng, top):
    """One random change. No link leads out of `top`, and so no change does."""
    old, new = (f"{top}/{some_path(rng, ())}" for _ in range(2))
    steps = [
        *[lambda: os.mkdir(new)] * 4,
        lambda: os.mknod(new),
        lambda: os.symlink(rng.choice([old, some_path(rng, ())]), new),
        lambda: os.link(old, new, follow_symlinks=False),
        lambda: os.rename(old, new),
        lambda: os.rmdir(old),
        lambda: os.unlink(old),
    ]
    with suppress(OSError):
        rng.choice(steps)()


def located(way, *arguments):
    """Where one of a caller's ways leads, with this thread as the caller."""
    found = []

    def work(caller):
        place = getattr(caller, way)(*arguments)
        inode = place and place.status and place.status.st_ino
        found.append(place and (place.real, place.aliases, inode))

    listener = SimpleNamespace(confirm=lambda _: None, answer=lambda _, error: found.append(error))
    Caller(listener, Notification(b"", threading.get_native_id(), 0, ()), str).serve(work)
    return found[0]


@pytest.mark.parametrize("seed", range(4))
def test_both_ways_find_the_same_place(tmp_path, seed):
    rng, top, kinds = random.Random(seed), tmp_path / "1/2/3/top", set()
    top.mkdir(parents=True)
    starts = [os.open(top, os.O_PATH)]
    for _ in range(40):
        for _ in range(10):
            change(rng, top)
        # These are renamed and removed under their descriptors, and some are files or links.
        with suppress(OSError):
            starts.append(os.open(top / some_path(rng, ()), os.O_PATH | os.O_NOFOLLOW))
        for _ in range(40):
            start, path = rng.choice([*starts, AT_FDCWD]), some_path(rng)
            path = f"{top}/{path}" if start == AT_FDCWD or path[0] == "/" else path
            call = start, path, rng.random() < 0.5
            if quick := located("_locate_quickly", *call):
                assert quick == located("_locate", *call), call
            kinds.add(bool(quick[2]) if isinstance(quick, tuple) else quick)
    for start in starts:
        os.close(start)
    # Found, missing from a folder, missing with its folder, and left to the careful way.
    assert kinds == {True, False, 2, None}


def test_no_match_of_a_glob_lacks_its_clue():
    rng, matched = random.Random(0), 0
    pieces = ["a", "b", ".", "/", "/", "*", "**", "**/", "?", "[ab]", "[!a]", "[", "]", "\u200b"]
    for _ in range(600):
        try:
            text = "".join(rng.choices(pieces, k=rng.randint(1, 5)))
            (glob,) = parse_globs(text, "/a", lambda root: f"/b{root}".rstrip("/"))
        except ValueError:
            continue
        clues = clues_to([glob])
        for _ in range(20):
            names = rng.choices(
                ["a", "a", "b", "ab", "a.b", ".a", "[ab]", "]"], k=rng.randint(1, 4)
            )
            path = "/" + "/".join(names)
            if any(pattern.match(rest) for pattern, rest in glob._rests(path)):
                matched += 1
                assert clues.search(path) and glob.matches(path), (text, path)
    assert matched > 400


RACE = """
import os, random, threading
def shuffle():
    rng = random.Random(1)
    while not done:
        try:
            os.rename(*rng.sample(["way", "plain", "link", "spare"], 2))
        except OSError:
            pass
done, seen = False, set()
os.symlink("vault", "link")
racers = [threading.Thread(target=shuffle) for _ in range(2)]
[each.start() for each in racers]
for turn in range(20000):
    if turn > 300 and len(seen) == 3:
        break
    try:
        seen.add(open("way/key").read())
        os.close(os.open("way/key", os.O_WRONLY | os.O_TRUNC))
        open("way/new", "w").close()
    except OSError as error:
        seen.add(error.strerror)
done = True
[each.join() for each in racers]
print(sorted(seen))
"""


def test_threads_that_swap_a_folder_for_a_link_reach_nothing_denied(jail):
    jail.write("vault/key", CANARY)
    jail.write("plain/key", "")
    seen = jail.ok(python(RACE), write=["."], deny=["vault"])
    assert seen.strip() == "['', 'No such file or directory', 'Permission denied']"
    assert os.listdir(jail.folder / "vault") == ["key"]
    assert (jail.folder / "vault/key").read_text() == CANARY


MAKE_AND_RUN = """
import os, subprocess
for turn, (mask, mode) in enumerate([(0o022, 0o777), (0o027, 0o666), (0o077, 0o777)] * 5):
    os.umask(mask)
    file = os.open(f"made{turn}", os.O_WRONLY | os.O_CREAT, mode)
    assert os.fstat(file).st_mode & 0o777 == mode & ~mask
    os.write(file, b"#!/bin/sh\\nprintf .")
    os.close(file)
    if not mode & 0o100:
        os.chmod(f"made{turn}", 0o700)
    subprocess.run(f"./made{turn}", check=True)
"""


def test_a_new_file_has_the_present_umask_and_runs_at_once(jail):
    assert jail.ok(python(MAKE_AND_RUN), write=["."], protect=["kept"]).strip() == "." * 15
