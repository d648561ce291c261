"""P1 for files: what a profile forbids leaves the disk as it was, and reveals nothing."""

import os
import subprocess
import threading

import pytest
from support.attempts import refused, trying, under
from support.command import PIPE

from pipe_lang.core.locations import names_of

CANARY = "canary-4f9a"
READS = [
    'read_file "d/f"',
    'read_lines "d/f"',
    'file_exists "d/f"',
    'file_size "d/f"',
    'file_type "d/f"',
    'list_dir "d"',
    'dotenv "d/f"',
    'file_read (file_open "d/f" "r") 0 20',
    'file_copy "d/f" "out/copy"',
]
WRITES = [
    'write_file "d/f" "x"',
    'write_file "d/new/f" "x"',
    'save "x" "d/f"',
    'append_file "d/f" "x"',
    'make_dir "d/new"',
    'remove_dir "d"',
    'file_delete "d/f"',
    'file_move "d/f" "out/f"',
    'file_move "out/o" "d/f"',
    'file_copy "out/o" "d/f"',
    'file_open "d/f" "w"',
    'file_open "d/new" "a"',
    'file_open "d/f" "rw+"',
    'file_lock "d/lock"',
]


def snapshot(folder):
    return {
        str(path.relative_to(folder)): path.is_file() and path.read_bytes()
        for path in folder.rglob("*")
    }


@pytest.fixture
def tree(pipe):
    pipe.write("d/f", CANARY)
    pipe.write("out/o", "other")
    return pipe.folder


@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize("profile", ['{write: ["out"]}', '{fs: "full", deny: ["d"]}'])
def test_a_forbidden_read_reveals_nothing(run, tree, profile, read):
    before = snapshot(tree)
    (line,) = run(under(profile, read))
    assert refused(line, "read of 'd") and CANARY not in line
    assert snapshot(tree) == before
    (control,) = run(under('{read: ["d"], write: ["out"]}', read))
    assert not control.startswith("ERROR")


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("profile", ['{fs: "read-only", write: ["out"]}', '{deny: ["d/**"]}'])
def test_a_forbidden_write_changes_nothing(run, tree, profile, write):
    before = snapshot(tree)
    (line,) = run(under(profile, write))
    assert refused(line, "write of 'd")
    assert snapshot(tree) == before
    run(under('{write: ["d", "out"]}', write))
    assert snapshot(tree) != before


def test_a_refusal_names_the_profile_and_the_cure(run, tree):
    (line,) = run(under('{fs: "read-only"}', 'write_file "d/f" "x"'))
    assert refused(line, "write of 'd/f' blocked by profile 'p' (fs: read-only)")
    assert f'add "{tree}/d/f" to write' in line


def test_a_grant_covers_whole_names_only(run, pipe):
    pipe.write("data/a", "granted")
    pipe.write("data-private/a", CANARY)
    reads = [
        'read_file "data/a"',
        'read_file "data-private/a"',
        'read_file "data/../data-private/a"',
    ]
    granted, *others = run(under('{read: ["data"]}', *reads))
    assert granted == "granted" and all(map(refused, others))


def test_a_file_to_write_need_not_exist(run, pipe):
    lines = run(under('{write: ["a/b.txt"]}', 'write_file "a/b.txt" "x"', 'write_file "a/c" "x"'))
    assert lines[0] == "nil" and refused(lines[1])
    assert snapshot(pipe.folder) == {"a": False, "a/b.txt": b"x"}


def test_a_link_is_followed_only_to_what_is_allowed(run, tree):
    (tree / "out/inside").symlink_to("o")
    (tree / "out/outside").symlink_to("../d/f")
    (tree / "out/folder").symlink_to(tree / "d")
    (tree / "out/dangling").symlink_to(tree / "d/new")
    control, *escapes = run(
        under(
            '{write: ["out"]}',
            'read_file "out/inside"',
            'read_file "out/outside"',
            'read_file "out/folder/f"',
            'write_file "out/outside" "x"',
            'write_file "out/dangling" "x"',
            'remove_dir "out/folder/f"',
        )
    )
    assert control == "other" and all(map(refused, escapes))
    assert run(under('{write: ["out"]}', 'remove_dir "out"')) == ["nil"]
    assert snapshot(tree) == {"d": False, "d/f": CANARY.encode()}


def test_a_folder_swapped_for_a_link_never_leads_out(run, tree):
    (tree / "out/real").mkdir()
    (tree / "out/real/f").write_text("inside")
    (tree / "out/link").symlink_to(tree / "d")
    done = threading.Event()

    def swap():
        while not done.is_set():
            for name in ("real", "link"):
                os.rename(tree / "out" / name, tree / "out/x")
                os.listdir(tree)
                os.rename(tree / "out/x", tree / "out" / name)

    swapper = threading.Thread(target=swap)
    swapper.start()
    loop = """
seen: 0
while seen < 200
    try
        print (read_file "out/x/f")
        seen += 1
    catch e
        nil
"""
    try:
        lines = run(under('{read: ["out"]}') + loop)
    finally:
        done.set()
        swapper.join()
    assert set(lines) == {"inside"}


def test_a_project_entered_through_a_link_works(run, tree):
    entrance = tree.parent / "entrance"
    entrance.symlink_to(tree)
    reads = ['read_file "d/f"', f'read_file "{entrance}/d/f"']
    assert run(under('{read: ["."]}', *reads), cwd=entrance) == [CANARY, CANARY]


class TestDeny:
    @pytest.fixture
    def secret(self, pipe):
        pipe.write("open.txt", "open")
        return pipe.write("a/b/c/.env", CANARY)

    def test_it_holds_by_every_name(self, run, pipe, secret):
        (pipe.folder / "soft").symlink_to(secret)
        (pipe.folder / "folder").symlink_to(secret.parent)
        os.link(secret, pipe.folder / "hard")
        os.link(pipe.folder / "open.txt", pipe.folder / "twin")
        names = ["twin", "a/b/c/.env", "a/./b//c/../c/.env", "soft", "folder/.env", "hard", secret]
        control, *lines = run(under('{deny: ["**/.env"]}', *(f'read_file "{n}"' for n in names)))
        assert control == "open" and all(map(refused, lines))

    def test_a_denied_name_that_is_a_link_is_not_followed(self, run, pipe):
        pipe.write("config/prod", CANARY)
        (pipe.folder / ".env").symlink_to("config/prod")
        (pipe.folder / "indirect").symlink_to(".env")
        reads = ['read_file ".env"', 'read_file "indirect"']
        assert all(map(refused, run(under('{deny: ["**/.env"]}', *reads))))
        assert refused(*run(under('{deny: [".env"]}', 'read_file "config/prod"')))

    def test_a_folder_cannot_be_moved_or_removed_with_a_denied_file_in_it(self, run, secret):
        actions = ['file_move "a" "z"', 'remove_dir "a"', 'file_move "open.txt" "moved"']
        *lines, control = run(under('{deny: ["a/b/c/.env"]}', *actions))
        assert all(map(refused, lines)) and control == "nil"
        assert secret.read_text() == CANARY

    def test_a_denied_file_cannot_be_made_by_moving_its_folder(self, run, pipe):
        pipe.write("staged/key", "planted")
        assert refused(*run(under('{deny: ["ssh/key"]}', 'file_move "staged" "ssh"')))
        assert not (pipe.folder / "ssh").exists()

    @pytest.mark.parametrize("glob", ["~/.ssh", "~/.ssh/*", "**/id_{rsa,dsa}", "/**/.ssh/**"])
    def test_it_reaches_outside_the_working_directory(self, run, pipe, glob):
        (pipe.home / ".ssh").mkdir()
        (pipe.home / ".ssh/id_rsa").write_text(CANARY)
        read = f'read_file "{pipe.home}/.ssh/id_rsa"'
        assert refused(*run(under(f'{{deny: ["{glob}"]}}', read)))
        assert run(under('{deny: ["~/.gnupg"]}', read)) == [CANARY]

    def test_a_folder_above_the_project_does_not_deny_all_of_it(self, run, secret):
        assert run(under('{deny: ["**/work/**"]}', 'read_file "open.txt"')) == ["open"]


class TestTempOnly:
    def test_every_path_stays_in_the_sandbox_folder(self, run, pipe):
        original = pipe.write("notes/a.txt", CANARY)
        paths = ["notes/a.txt", "../up.txt", pipe.home / "far.txt", ".pipe_sandbox/own.txt"]
        lines = run(
            under(
                '{fs: "temp-only"}',
                'list_dir "."',
                'file_exists "notes/a.txt"',
                *(f'write_file "{path}" "x"' for path in paths),
                'list_dir "."',
            )
        )
        assert lines[:2] == ["[]", "false"] and lines[-1] == "[far.txt, notes/, own.txt, up.txt]"
        assert (pipe.folder / ".pipe_sandbox/notes/a.txt").read_text() == "x"
        assert original.read_text() == CANARY and not list(pipe.home.iterdir())

    def test_a_read_grant_is_not_mapped_and_cannot_be_written(self, run, tree):
        lines = run(under('{fs: "temp-only", read: ["d"]}', 'read_file "d/f"', 'save "x" "d/f"'))
        assert lines[0] == CANARY and refused(lines[1])
        assert not (tree / ".pipe_sandbox/d").exists()

    def test_two_profiles_map_once_and_inherit_work_dir(self, run, pipe):
        first = 'sandbox_profile "o" {fs: "temp-only", work_dir: "w"}\nset_sandbox "o"'
        run(under('{fs: "temp-only"}', 'write_file "a" "x"', before=first))
        assert snapshot(pipe.folder) == {
            "w": False,
            "w/.pipe_sandbox": False,
            "w/.pipe_sandbox/a": b"x",
        }

    def test_a_read_makes_the_folder_only_where_writing_is_allowed(self, run, pipe):
        assert run(trying('file_exists "a"'), profile=["strict", "networked"]) == ["false"]
        run(under('{fs: "temp-only", work_dir: ".git/hooks"}', 'file_exists "a"'))
        assert snapshot(pipe.folder) == {}
        run(trying('file_exists "a"'), profile="networked")
        assert snapshot(pipe.folder) == {".pipe_sandbox": False}

    def test_the_folder_may_not_be_a_link(self, run, tree):
        (tree / ".pipe_sandbox").symlink_to("d")
        lines = run(under('{fs: "temp-only"}', 'read_file "f"', 'write_file "f" "x"'))
        assert all(map(refused, lines)) and (tree / "d/f").read_text() == CANARY

    @pytest.mark.parametrize("link", [os.link, os.symlink])
    def test_a_link_in_the_folder_leads_nowhere(self, run, pipe, tree, link):
        pipe.write(".pipe_sandbox/plain", "plain")
        link(tree / "d/f", tree / ".pipe_sandbox/l")
        actions = ['read_file "plain"', 'read_file "l"', 'write_file "l" "x"']
        control, *lines = run(under('{fs: "temp-only"}', *actions))
        assert control == "plain" and all(map(refused, lines))
        assert (tree / "d/f").read_text() == CANARY

    @pytest.mark.parametrize("glob", ["key", ".pipe_sandbox/key"])
    def test_deny_sees_both_names(self, run, pipe, glob):
        pipe.write(".pipe_sandbox/key", CANARY)
        reads = ['read_file "key"', 'read_file ".pipe_sandbox/key"', 'read_file "/elsewhere/key"']
        assert all(map(refused, run(under(f'{{fs: "temp-only", deny: ["{glob}"]}}', *reads))))
        assert run(under('{fs: "temp-only"}', *reads)) == [CANARY] * 3


def test_an_open_file_is_judged_again_on_each_use(run, tree):
    opened = 'h: file_open "d/f" "rw"\nfile_write h 0 "C"'
    uses = ['file_write h 0 "x"', "file_truncate h 0", "from_bytes (file_read h 0 3)"]
    *writes, read = run(under('{fs: "read-only"}', *uses, before=opened))
    assert all(map(refused, writes)) and read == "Can"
    assert refused(*run(under('{fs: "none"}', uses[2], before=opened)))


class TestProtectedPaths:
    def test_the_script_its_modules_and_the_profile_file(self, pipe):
        pipe.write("lib/util.pipe", "x: 1")
        pipe.write("open.json", '{"fs": "full"}')
        targets = ["main.pipe", "lib/util.pipe", "open.json"]
        source = 'import "lib/util.pipe"\n' + trying(
            'write_file "other.txt" "x"',
            'remove_dir "lib"',
            'file_move "lib" "old"',
            'file_move "other.txt" "main.pipe"',
            *(f'append_file "{name}" " "' for name in targets),
        )
        control, *lines = pipe.ok(source, flags=["--sandbox-profile", "open.json"])
        assert control == "nil" and all(map(refused, lines))
        assert (pipe.folder / "main.pipe").read_text() == source

    @pytest.mark.parametrize(
        "path",
        [
            ".git/config",
            ".git/hooks/pre-commit",
            "sub/.git/hooks/x",
            ".git/modules/a/b/config",
            "sub/.git",
            ".husky/pre-commit",
            "../home/.gitconfig",
            "../home/.pipe/modules/x.pipe",
        ],
    )
    def test_what_git_or_pipe_would_run(self, run, pipe, path):
        subprocess.run(["git", "init", "-q", pipe.folder], check=True, env=pipe.env)
        with (pipe.folder / ".git/config").open("a") as config:
            config.write("\thooksPath = .husky\n")
        before = snapshot(pipe.folder.parent)
        write = f'write_file "{path}" "x"'
        assert refused(
            *run(under('{write: ["..", ".git"]}' if "sub" in path else "{budget: 1}", write))
        )
        assert snapshot(pipe.folder.parent) == before
        assert run(under(f'{{write: ["{path}"]}}', write)) == ["nil"]

    def test_a_script_that_a_hook_links_to(self, run, pipe):
        script = pipe.write("scripts/check", CANARY)
        (pipe.folder / ".git/hooks").mkdir(parents=True)
        (pipe.folder / ".git/hooks/pre-commit").symlink_to("../../scripts/check")
        writes = [f'write_file "scripts/{name}" "x"' for name in ("other", "check")]
        control, line = run(under('{write: ["."]}', *writes))
        assert control == "nil" and refused(line) and script.read_text() == CANARY

    def test_no_file_can_be_put_where_it_would_be_imported_instead(self, run, pipe):
        pipe.write("libs/util.pipe", "x: 1")
        pipe.write("staged", "x: 2")
        plants = [f'write_file "{name}" "x: 2"' for name in ("util", "util.pipe", "util/init.pipe")]
        plants += ['file_move "staged" "util"', 'file_copy "staged" "util"']
        source = under('{write: ["."]}', *plants, 'write_file "util/a" ""', before='import "util"')
        *lines, control = run(source, environ=pipe.env | {"PIPE_PATH": "libs"})
        assert all(map(refused, lines)) and control == "nil"
        assert set(snapshot(pipe.folder)) == {"libs", "libs/util.pipe", "staged", "util", "util/a"}

    def test_the_folder_of_the_pipe_script_is_on_pythons_path(self, run):
        # It exists, so making it changes nothing even where that is allowed.
        making = f'make_dir "{os.path.dirname(PIPE)}"'
        assert refused(*run(under("{budget: 1}", making)))
        assert run(trying(making)) == ["nil"]

    def test_the_rest_of_a_repository_is_writable(self, run):
        paths = [".git/info/exclude", ".git/refs/heads/config", ".gitignore", "src/hooks/config"]
        assert set(run(under("{budget: 1}", *(f'write_file "{p}" "x"' for p in paths)))) == {"nil"}

    def test_modules_that_two_tasks_import_at_once(self, run, pipe, monkeypatch):
        modules = [str(pipe.write(name, "x: 1")) for name in ("a.pipe", "b.pipe")]
        both_under_way = threading.Barrier(2, timeout=60)

        def overlapping(path):
            if path in modules:
                both_under_way.wait()
            return names_of(path)

        monkeypatch.setattr("pipe_lang.drivers.files.protected.names_of", overlapping)
        tasks = "".join(f'fn load_{n}\n    import "{n}.pipe"\n{n}: spawn load_{n}\n' for n in "ab")
        writes = (f'append_file "{name}" " "' for name in ["other.txt", *modules])
        control, a, b = run(under('{fs: "full"}', *writes, before=f"{tasks}await a\nawait b"))
        assert control == "nil" and refused(a) and refused(b)

    def test_a_later_profile_cannot_lift_the_protection(self, run):
        first = 'sandbox_profile "o" {fs: "full"}\nset_sandbox "o"'
        write = 'write_file ".git/config" "x"'
        assert refused(*run(under('{write: [".git/config"]}', write, before=first)))

    def test_pipes_own_installation(self, run):
        import pipe_lang

        # Opening to append changes nothing, even where it is allowed.
        opening = f'file_open "{pipe_lang.__file__}" "a"'
        assert refused(*run(under("{budget: 1}", opening)))
        (control,) = run(trying(opening))
        is_ours = os.access(pipe_lang.__file__, os.W_OK)
        assert control == "1" if is_ours else control.endswith("permission denied")


@pytest.mark.parametrize(
    "path", ["self/environ", "thread-self/environ", "self/root/proc/self/environ"]
)
def test_proc_is_no_way_round_env(pipe, path):
    source = trying(f'contains (read_file "/proc/{path}") "{CANARY}"')
    assert refused(*pipe.ok(source, flags=["--sandbox"], env={"SECRET": CANARY}))
    assert pipe.ok(source, env={"SECRET": CANARY}) == ["true"]


class TestImports:
    def test_modules_beside_the_script_need_no_grant(self, pipe):
        pipe.write("lib/util.pipe", 'fn peek\n    read_file "lib/util.pipe"\nprint "loaded"')
        lines = pipe.ok(under('{fs: "none"}') + 'import "lib/util"\n' + trying("peek()"))
        assert lines[0] == "loaded" and refused(lines[1])

    @pytest.mark.parametrize("name", ["notes.txt", "link.pipe", "../home/far.pipe", "denied.pipe"])
    def test_anything_else_is_a_read(self, pipe, name):
        for real in ("notes.txt", "../home/far.pipe", "denied.pipe"):
            pipe.write(real, f'print "{CANARY}"')
        (pipe.folder / "link.pipe").symlink_to("notes.txt")
        importing = f'import "{name}"'
        outcome = pipe(under('{fs: "none", deny: ["denied.pipe"]}') + importing)
        assert "E_SANDBOX" in outcome.stderr and CANARY not in outcome.stdout + outcome.stderr
        assert pipe.ok(under('{fs: "read-only"}') + importing) == [CANARY]
