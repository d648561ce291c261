"""Everyday git works in the user's own repository, and still cannot choose what git runs."""

import subprocess

import pytest
from support.jail import CANARY, needed, python

from pipe_lang.core.policy.git_config import objection

HERE = {"write": ["."], "hide": ["**/.env"], "audit_log": True}
CONFIG = '[core]\n\thooksPath = a\n\thooksPath = b\n[remote "origin"]\n\turl = https://a.test/r\n'


@pytest.fixture
def user(jail):
    """Runs a command as the user."""
    needed("git")

    def shell(command):
        options = {"cwd": jail.folder, "env": jail.env, "capture_output": True, "text": True}
        done = subprocess.run(command, shell=True, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout.rstrip()

    return shell


def start(user, options=""):
    user(
        f"git init -q -b main {options} && git config user.name n && git config user.email n@a.test"
    )
    user("echo 1 > a && git add . && git commit -qm 1")


def test_remotes_and_tracking(jail, user):
    start(user)
    user(f"git init -q --bare {jail.outside}/r.git && git remote add origin https://a.test/r")
    profile = HERE | {"write": [".", str(jail.outside)]}
    steps = (
        *("remote add web https://b.test/r.git", "remote set-url web git@b.test:me/r.git"),
        *(f"remote add near {jail.outside}/r.git", "push -qu near main main:topic"),
        *("checkout -q --track near/topic", "branch -m renamed", "config user.name 'A; B'"),
        *("remote add gone ssh://git@b.test:22/r", "remote remove gone"),
    )
    jail.ok(" && ".join(f"git {step}" for step in steps), **profile)
    assert user("git rev-parse --abbrev-ref @{u}; git remote") == "near/topic\nnear\norigin\nweb"
    config = (jail.folder / ".git/config").read_text()
    for change, why in {
        "remote set-url origin https://b.test/r": "redirect or remove the remote 'origin'",
        f"remote add far {jail.home}": "or a granted path",
        "config alias.st '!x'": "'alias.st' is not known to be harmless",
    }.items():
        assert why in jail.refused(f"git {change}", **profile)
    jail.refused("git config user.name x", **HERE, protect=[".git/config"])
    assert (jail.folder / ".git/config").read_text() == config and jail.warnings == ""
    assert not list(jail.folder.glob(".git/config.*"))


@pytest.mark.parametrize(
    "new",
    [
        *(
            CONFIG.replace("\thooksPath = b\n", ""),
            CONFIG.replace("= a", "= b", 1) + "[core]hooksPath = a",
        ),
        *(CONFIG.partition("[remote")[0], CONFIG + "pushurl = https://b.test/r"),
        CONFIG + '[remote "origi\\n"]url = https://b.test/r',
        CONFIG + "[remote.ORIGIN]url = https://b.test/r",
        CONFIG + "fetch = +refs/heads/*:refs/heads/*",
        *(
            CONFIG + f'[remote "x"]url = {url}'
            for url in ("ext::x", "x://h/r", "ssh://-o/r", "-o:r")
        ),
        *(CONFIG + '[branch "b"]remote = ext::x', CONFIG + "[include]path = x"),
        CONFIG + "[user]name = n # \\\n[core]pager = x",
        CONFIG + '[user "name=x"]y = z',
        *(CONFIG + '[user]name = "n', CONFIG + "[user]name = \\q", CONFIG + "[user]name = \0"),
    ],
)
def test_a_config_change_is_judged_by_key_and_value(new):
    harmless = CONFIG + '[branch "b"]\nremote = origin\n[user]name = "a\\\\b" ; note\r\n'
    assert objection(CONFIG, harmless, {"origin"}, lambda _: False) is None
    assert objection(CONFIG, new, {"origin"}, lambda _: False)


def test_what_was_judged_is_what_lands(jail, user):
    start(user)
    script = """if True:
        import mmap, os
        file = open(".git/config.lock", "w+b", buffering=0)
        file.write(open(".git/config", "rb").read() + b"[pull]ff = only #########")
        mapped = mmap.mmap(file.fileno(), 0)
        os.link(".git/config.lock", "other")
        os.rename(".git/config.lock", ".git/config")
        mapped[-25:] = b"[core]pager = x #########"
        mapped.flush()
        file.write(b"\\n[core]editor = x")
    """
    jail.ok(python(script), **HERE)
    assert b"pager" in (jail.folder / "other").read_bytes()
    assert (jail.folder / ".git/config").read_text().endswith("[pull]ff = only #########")
    jail.refused("echo > .git/config.judged-00", **HERE)
    assert jail.warnings == ""


def test_a_new_work_tree_obeys_only_the_users_config(jail, user):
    start(user)
    user("git config core.hooksPath hooks")
    jail.ok("git worktree add -q trees/t && cd trees/t && echo 2 > a && git commit -qam 2", **HERE)
    jail.ok("git worktree add -q --detach gone && git worktree remove gone", **HERE)
    assert user("git show t:a && ls .git/worktrees && git -C trees/t status -s") == "2\nt"
    announce = "mkdir .git/worktrees/{0} && echo $PWD/{0}/.git > .git/worktrees/{0}/gitdir".format
    for attempt in (
        *("echo x > trees/t/.git", "echo x > .git/worktrees/t/commondir", "mkdir trees/t/hooks"),
        *("echo > .git/worktrees/t/config.worktree", "mv .git/worktrees/t .git/worktrees/u"),
        f"mkdir -p full/hooks && {announce('full')} && echo x > full/.git",
    ):
        jail.refused(attempt, **HERE)
    jail.ok(f"mkdir lie && {announce('lie')} && echo 'gitdir: ../x' > lie/.git", **HERE)
    assert user("git -C lie rev-parse --git-common-dir") == f"{jail.folder}/.git"
    assert jail.warnings == ""


def test_a_new_work_tree_gets_only_exact_copies_of_protected_files(jail, user):
    for name in (".env", "ci/jobs/a", "hooks/post-commit"):
        jail.write(name, "one\n")
    start(user)
    user("git config core.hooksPath hooks")
    profile = HERE | {"protect": ["**/ci/jobs"]}
    assert jail.ok("git worktree add -q t && cat t/.env && git -C t status -s", **profile) == ""
    assert user("git -C t status -s; cat t/.env t/ci/jobs/a t/hooks/*") == "one\none\none"
    jail.refused("echo two > t/ci/jobs/a", **profile)
    jail.write("ci/jobs/a", "two\n")
    jail.refused("git worktree add -q u", "the protect rule|new index file", **profile)
    assert not (jail.folder / "u/ci/jobs/a").exists() and user("ls .git/worktrees") == "t"


@pytest.mark.parametrize(
    ("key", "options", "version"),
    [("hide", "", 2), ("deny", "", 2), ("hide", "--object-format=sha256", 4)],
)
def test_git_passes_over_a_tracked_secret(jail, user, key, options, version):
    for name in (".env", "own", "deep/er/.env"):
        jail.write(name, "old\n")
    start(user, options)
    user(f"git update-index --index-version {version} --skip-worktree own")
    for name in (".env", "new/.env"):
        jail.write(name, CANARY)
    profile = {"write": ["."], key: ["**/.env"]}
    diff = jail.ok("echo 2 > a && git diff", **profile)
    assert "+2" in diff and ".env" not in diff
    steps = (
        *("git stash -qu", "git stash pop -q", "git commit -qam 2", "echo 3 > b", "git add -A"),
        *("git commit -qm 3", "git checkout -qb topic HEAD~", "echo 4 > a", "git commit -qm 4 a"),
        *("git rebase -q main", "git reset -q --hard", "git status -s"),
    )
    assert jail.ok(" && ".join(steps), **profile) == ""
    jail.refused("git add -f new/.env", "short read|Permission denied", **profile)
    assert user("git log --format= --name-only HEAD~3.. && git fsck --no-dangling") == "a\nb\na"
    assert user("git status -s; git ls-files -t | grep ^S") == " M .env\n?? new/\nS own"
    assert (jail.folder / ".env").read_text() == CANARY
    assert "git tracks the" in jail.warnings and "WARNING" not in jail.warnings
