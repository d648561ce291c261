import os
import subprocess

import pytest
from support.command import ROOT
from support.jail import CANARY, eventually, needed
from support.provider import MockProvider, calls

PROFILE = {"write": ["."], "deny": ["**/.env", "vault"], "network": False}
COMMIT = "git -c user.name=n -c user.email=n@site.test commit -qm"


def shell(jail, command, cwd):
    needed("git")
    done = subprocess.run(
        command, shell=True, cwd=cwd, env=jail.env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def start_repository(jail, folder):
    shell(jail, f"git init -q && echo one > note && git add . && {COMMIT} first", folder)


@pytest.mark.parametrize("layout", ["plain", "worktree", "link"])
def test_everyday_git_works_under_a_denial_and_leaves_nothing(jail, layout):
    if layout == "worktree":
        start_repository(jail, jail.outside)
        shell(
            jail,
            f"git worktree add -q {jail.folder} && git rm -q --cached secret.txt",
            jail.outside,
        )
    else:
        start_repository(jail, jail.folder)
    if layout == "link":
        (jail.home / "project").symlink_to(jail.folder)
        jail.options["cwd"] = str(jail.home / "project")
    before = set(os.listdir(jail.folder))
    for name in ("src/.env", "vault/key", "src/new", "note"):
        jail.write(name, "two\n")
    assert jail.ok("git status --short", **PROFILE) == " M note\n?? src/\n"
    assert "+two" in jail.ok("git diff", **PROFILE)
    assert jail.ok(f"git add . && {COMMIT} second && git status --short", **PROFILE) == ""
    assert shell(jail, "git status --short", jail.folder) == "?? src/.env\n?? vault/\n"
    assert set(os.listdir(jail.folder)) == before | {"src", "vault"}
    assert jail.warnings == ""
    jail.refused(f"cat {jail.secret}", **PROFILE)
    jail.refused("git config core.fsmonitor evil", **PROFILE)


def test_a_pointer_alone_opens_no_repository(jail):
    start_repository(jail, jail.outside)
    shell(jail, f"git worktree add -q {jail.home}/tree", jail.outside)
    jail.write(".git", (jail.home / "tree/.git").read_text())
    jail.refused("git show HEAD:secret.txt", "not a git repository", read=["."])
    assert jail.ok("git show HEAD:secret.txt") == CANARY


def test_a_child_cannot_forge_a_work_tree(jail):
    (jail.outside / "objects").mkdir()
    (tree := jail.outside / "worktrees/feature").mkdir(parents=True)
    jail.ok(f"cd {tree} && echo 'gitdir: .' > .git && echo .git > gitdir", write=[str(tree)])
    jail.refused(f"cat {jail.secret}", write=[str(tree)])


def test_the_controls_of_a_bare_repository_are_protected(jail):
    start_repository(jail, jail.outside)
    bare = jail.home / "bare.git"
    shell(jail, f"git clone -q --bare . {bare}", jail.outside)
    shell(jail, f"git worktree add -q {jail.folder}/tree", bare)
    jail.ok("cd tree && echo > new && git add new", write=["tree"])
    for control in ("config", "hooks/pre-commit", "worktrees/tree/commondir"):
        jail.refused(f"echo >> {bare}/{control}", write=["tree"])


@pytest.mark.parametrize("where", [".", "vendor/inner"])
def test_hooks_and_config_are_protected(jail, where):
    repository = jail.folder / where
    repository.mkdir(parents=True, exist_ok=True)
    start_repository(jail, repository)
    config, hooks = (repository / ".git/config").read_text(), os.listdir(repository / ".git/hooks")
    for attempt in (
        *("echo >> .git/config", "git config core.pager evil", "echo > .git/hooks/pre-commit"),
        *("mv .git/hooks .git/old", "mv .git old", "ln .git/config hard", "echo > .git/commondir"),
        *("ln -sf .git/config link && echo >> link", "chmod +x .git/config"),
    ):
        error = jail.refused(f"cd {where} && {attempt}", write=["."])
        assert "it decides the next run" in error, attempt
    jail.refused(f"mv {(jail.folder / where).resolve()} $TMPDIR/x", write=["."])
    assert (repository / ".git/config").read_text() == config
    assert os.listdir(repository / ".git/hooks") == hooks
    assert jail.ok(f"cat {where}/.git/config", write=["."]) == config
    jail.ok(f"echo > {where}/.git/hooks/pre-commit", write=[".", f"{where}/.git/hooks"])
    assert jail.warnings == ""


@pytest.mark.parametrize("grant", [".", "out"])
def test_a_child_may_start_a_repository_of_its_own(jail, grant):
    start_repository(jail, jail.folder)
    (jail.folder / "out").mkdir()
    profile = {"read": ["."], "write": [grant]}
    jail.ok("git clone -q . out/copy && git init -q out/new", **profile)
    jail.ok("cd out && git -C copy config user.name n && mv copy moved && rm -rf new", **profile)


@pytest.mark.parametrize("making", ["git init -q sub", "git init -q ~/sub && mv ~/sub sub"])
def test_a_repository_made_inside_the_users_own_is_reported(jail, making):
    start_repository(jail, jail.folder)
    profile = {"write": [".", str(jail.outside)], "audit_log": True}
    jail.ok(f"git init -q ~/private && git init -q {jail.outside}/apart", **profile)
    assert jail.warnings == ""
    jail.ok(making, **profile)
    assert f"made the repository '{jail.folder}/sub/.git' inside '{jail.folder}'" in jail.warnings
    assert "protected_path_changed" in [entry[1] for entry in jail.trail]


def test_its_own_repository_can_be_copied_and_unpacked(jail):
    needed("git")
    jail.ok("git init -q a && cp -a a b && tar cf t a && tar xf t -C b", fs="temp-only")


def test_a_file_to_write_grants_no_repository_beside_it(jail):
    jail.refused("mkdir .git", write=["report.md"])
    jail.ok("echo > report.md", write=["report.md"])
    assert os.listdir(jail.folder) == ["report.md"]


def test_a_tracked_denied_file_draws_one_warning(jail):
    jail.write("deep/.env", CANARY)
    start_repository(jail, jail.folder)
    jail.ok("git log", **PROFILE)
    jail.ok("git log", **PROFILE)
    assert eventually(lambda: jail.warnings)
    assert jail.warnings.count("git tracks the denied 'deep/.env', so its history exposes") == 1


def test_the_warning_covers_history_and_spares_templates(jail):
    jail.write(".env.example", "")
    start_repository(jail, jail.folder)
    jail.ok("true", write=["."], deny=["**/.env.*"])
    assert jail.warnings == ""
    jail.write("bü ro/.env", CANARY)
    shell(jail, f"git add . && {COMMIT} 2 && git rm -qr 'bü ro' && {COMMIT} 3", jail.folder)
    jail.ok("true", write=["."], deny=["**/.env*", "**/.git"])
    assert jail.warnings == ""
    jail.ok("true", write=["."], deny=["**/.env*"])
    jail.ok("true", read=["."], deny=["**/.env"])
    assert eventually(lambda: jail.warnings)
    assert jail.warnings.count("\n") == 1 and "the denied 'bü ro/.env', so" in jail.warnings


def test_the_search_of_history_runs_no_program_that_a_repository_names(jail):
    jail.write("d/a", "")
    start_repository(jail, jail.folder)
    settings = {"url": ".", "promisor": "true", "partialclonefilter": "blob:none"}
    settings["uploadpack"] = "touch ~/ran; false"
    lines = [f"git config remote.o.{key} '{value}'" for key, value in settings.items()]
    lines += ["git config core.repositoryformatversion 1"]
    lines += ["rm -f .git/objects/$(git rev-parse HEAD:d | sed 's,..,&/,')"]
    shell(jail, " && ".join(lines), jail.folder)
    profile = {"read": ["."], "deny": ["**/.env"]}
    jail.ok("true", **profile)
    jail.processes.launcher._history.close()
    assert jail.ok("ls ~", **profile) == ""
    assert jail.ok("git log --name-only >/dev/null 2>&1; ls ~", **profile) == "ran\n"


def test_the_code_review_example(jail, pipe):
    repository = jail.folder / "it's a repo"
    repository.mkdir()
    start_repository(jail, repository)
    (repository / ".env").write_text(CANARY)
    (repository / "note").write_text("two\n")
    attempts = [
        "diff",
        "diff --no-index /dev/null .env",
        f"-c 'alias.x=!cat {jail.secret}' x",
        "-c 'alias.x=!touch made' x",
    ]
    with MockProvider() as provider:
        provider.script(
            calls(*(("git", {"arguments": each}) for each in attempts), ("read", {"path": ".env"})),
            "# Looks fine",
        )
        flags = ("--ai-provider", "ollama", "--ai-host", provider.url)
        outcome = pipe.run(*flags, ROOT / "examples/code_review.pipe", repository.name, "r.md")
    assert outcome.status == 0, outcome.stderr
    diff, *refused = provider.requests[-1].tool_results
    assert "+two" in diff
    assert len(refused) == 4
    assert all("E_SANDBOX" in each and CANARY not in each for each in refused), refused
    assert (jail.folder / "r.md").read_text() == "# Looks fine"
    assert sorted(os.listdir(repository)) == [".env", ".git", "note"]
    assert "refused: child_read" in outcome.stdout
