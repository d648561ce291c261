"""Confined code cannot choose the config or hooks that the user's git obeys, or it is reported."""

import subprocess

import pytest
from support.attempts import refused, under
from support.jail import enforce_nothing, needed

GIT = "git -c user.name=n -c user.email=n@site.test -c protocol.file.allow=always"
HERE = {"write": ["."], "audit_log": True}
PLANT = "mkdir -p objects refs && echo 'ref: refs/heads/x' > HEAD"


@pytest.fixture
def user(jail):
    """Runs a command as the user, in a project that is a repository."""
    needed("git")

    def shell(command):
        options = {"cwd": jail.folder, "env": jail.env, "capture_output": True, "text": True}
        return subprocess.run(command, shell=True, check=True, **options).stdout.strip()

    shell(f"git init -q -b main && mkdir src && echo 1 > src/a && git add . && {GIT} commit -qm 1")
    return shell


def test_a_child_cannot_plant_a_repository_or_unmake_the_users(jail, user):
    for attempt in (
        *(PLANT, f"cd src && {PLANT}", "git init -q --bare new"),
        "mkdir c && cd c && echo ../x > commondir && cp ../.git/HEAD .",
        "git init -q --bare ~/b && mv ~/b moved",
        *("echo x > .git/HEAD", "rm .git/HEAD", "echo x > x && mv x .git/HEAD"),
        "cp .git/HEAD y && ln y z && mv y .git/HEAD",
        *("mv .git/refs .git/r", "chmod 0 .git/objects", "ln -s ../src .git/modules"),
        "echo 'gitdir: ../x' > src/.git",
    ):
        jail.refused(attempt, **HERE)
    assert "making or unmaking a repository" in jail.refused(PLANT, **HERE)
    jail.refused(f"cd src && {PLANT}", write=["src"])
    for folder in (".", "src", "new", "c"):
        assert user(f"git -C {folder} rev-parse --absolute-git-dir") == f"{jail.folder}/.git"
    assert jail.warnings == ""
    jail.ok("mkdir d && cd d && mkdir objects refs && touch config head", **HERE)


def test_nor_can_the_program(run, jail, user):
    controls = [
        'write_file "HEAD" "ref: refs/heads/x"',
        'make_dir "refs"',
        'write_file "config" ""',
    ]
    attempts = ['make_dir "objects"', 'write_file "objects/a/b" ""', 'write_file "commondir" "x"']
    attempts += ['file_move "src" "objects"', 'write_file ".git/HEAD" ""', 'remove_dir ".git/refs"']
    lines = run(under('{write: ["."]}', *controls, *attempts))
    assert lines[:3] == ["nil"] * 3 and all(map(refused, lines[3:])), lines
    assert user("git rev-parse --git-dir") == ".git"


def test_what_the_config_points_to_is_protected(run, jail, user):
    user(f"git init -q inner && git init -q --bare bare && git clone -q . {jail.outside}/lib")
    user(f"{GIT} submodule -q add {jail.outside}/lib logs/lib")
    user("git -C logs/lib config include.path ../../../../of-submodule")
    user("git -C inner config core.hooksPath 'my hooks' && git config core.fsmonitor ./watch")
    user("""printf '[includeIf "onbranch:x"] path = "../a #1" ; note\\r\\n' >> .git/config""")
    jail.write("a #1", "[include]\npath = deep/b\n")
    (jail.home / ".gitconfig").write_text("[core]\n\thooksPath = .hooks # everywhere\n")
    paths = ["a #1", "deep/b", "watch", "of-submodule", ".hooks/pre-commit", "inner/.hooks"]
    paths += ["inner/my hooks", "bare/config", "bare/hooks/update", "bare/HEAD"]
    paths += [".git/modules/logs/lib/config", ".git/modules/logs/lib/HEAD"]
    paths += [".git/.hooks/pre-receive"]
    control, *lines = run(
        under('{write: ["."]}', *(f'write_file "{p}" ""' for p in ["ok", *paths]))
    )
    assert control == "nil" and all(map(refused, lines)), lines
    script = "; ".join(
        f"(mkdir -p \"$(dirname '{p}')\"; : >> '{p}') 2>/dev/null && echo '{p}'"
        for p in [*paths, "ok"]
    )
    assert jail.ok(script, **HERE) == "ok\n"
    jail.refused("mv bare other", **HERE)
    jail.ok("git push -q bare main && git -C logs/lib checkout -qb topic", **HERE)


def test_everyday_git_is_neither_refused_nor_reported(jail, user):
    steps = (
        *("checkout -qb topic", "commit -qm 2 --allow-empty", "checkout -q --detach main"),
        *("checkout -q main", "mv src/a src/b", "stash -q", "stash pop -q", "commit -qam 3"),
        *("rebase -q main topic", "gc -q", f"clone -q --bare . {jail.outside}/bare"),
        *(f"clone -q . {jail.outside}/copy", f"-C {jail.outside}/bare config user.name n"),
    )
    jail.ok(" && ".join(f"{GIT} {step}" for step in steps), write=[".", str(jail.outside)])
    assert user("git branch --show-current") == "topic" and jail.warnings == ""


def test_its_own_repositories_work_inside_the_users_and_are_reported(jail, user):
    jail.ok(f"git clone -q . copy && cd copy && {GIT} submodule -q add {jail.folder} lib", **HERE)
    jail.ok("git init -q --bare a.git && mv a.git b.git && git push -q b.git main", **HERE)
    jail.refused("mv b.git plain", **HERE)
    for path in ("copy/.git", "b.git"):
        assert f"made the repository '{jail.folder}/{path}' inside" in jail.warnings
    assert "may run programs" not in jail.warnings


@pytest.mark.parametrize("rules", [{}, {"deny": ["x"]}], ids=["searched", "supervised"])
def test_a_new_repository_that_runs_programs_is_reported(jail, rules):
    jail.ok("git init -q a && git init -q --bare b", **HERE, **rules)
    assert jail.warnings == ""
    jail.ok("git -C a config core.fsmonitor x && touch b/hooks/update", **HERE, **rules)
    assert "/a/.git', which a child made, may run programs (core.fsmonitor)" in jail.warnings
    assert "/b', which a child made, may run programs (hooks/update)" in jail.warnings
    assert jail.trail[-1][1] == "protected_path_changed"


def test_a_head_that_is_spoiled_through_an_open_file_is_reported(jail, user):
    jail.ok("cp .git/HEAD h && exec 3<>h && mv h .git/HEAD && echo spoiled >&3", **HERE)
    assert f"'{jail.folder}/.git/HEAD' was spoiled" in jail.warnings


def test_a_takeover_that_the_back_end_cannot_refuse_is_reported(jail, user, monkeypatch):
    jail.back_end = "seatbelt"
    enforce_nothing(monkeypatch)
    jail.ok(f"{PLANT} && echo > .git/HEAD", write=["."])
    assert f"made the repository '{jail.folder}'" in jail.warnings
    assert "HEAD' was spoiled" in jail.warnings
