"""`include`, the default profile of `pipe exec`, and `pipe fragments`."""

import re
import subprocess
import tomllib
from contextlib import closing

import pytest
from support.command import ROOT

from pipe_lang.api.inspector import Inspector
from pipe_lang.core.environment import Environment
from pipe_lang.core.masking import Masker
from pipe_lang.errors import PipeError
from pipe_lang.fragments.catalog import all_fragments, markdown
from pipe_lang.fragments.merging import add_keys, merged

CANARY = "canary-71c3"


def keys_of(pipe, config, env=None, **options):
    environment = Environment(str(pipe.folder), pipe.env | (env or {}), Masker())
    return merged(config, environment, **options)


def program(path, text="#!/bin/sh\n"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


def test_every_fragment_gives_a_valid_profile_or_says_what_is_missing(pipe, run):
    for each in all_fragments():
        assert not each.keys.keys() & {"fs", "work_dir"}
        profile = {"include": [each.name], "write": ["."], "network_whitelist": ["a.test"]}
        try:
            assert run("print 1", profile=profile) == ["1"]
        except PipeError as error:
            assert each.name.endswith("-install") and "pipe allow --host" in error.text
    assert (ROOT / "docs/reference/fragments.md").read_text() == markdown(), "run: make docs"


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ({}, {}),
        ({"fs": "read-only"}, {"write": ["w"]}),
        ({"read": ["own"]}, {"read": ["r", "own"], "write": ["w"]}),
        ({"network": False}, {}),
        ({"network_whitelist": []}, {}),
        ({"network_whitelist": ["own.test"]}, {"network_whitelist": ["a.test", "own.test"]}),
    ],
)
def test_a_grant_is_added_only_where_the_profile_limits_that_right(own, expected):
    keys = dict(own)
    add_keys(keys, {"read": ["r"], "write": ["w"], "network_whitelist": ["a.test"], "deny": ["d"]})
    assert keys == own | expected | {"deny": ["d"]}


def test_a_later_profile_can_include_without_losing_variables_or_naming_a_home(run):
    source = """
sandbox_profile "inner" {include: ["hide-secrets", "node"]}
set_sandbox "inner"
print (env "KEPT") (sandbox_info).home
"""
    assert run(source, profile={"env": ["TZ", {"KEPT": "yes"}, "KEPT"]}) == ["yes nil"]


def test_a_fragments_exception_does_not_lift_the_profiles_own_rule(pipe, run):
    for name in (".env", ".env.example", ".env.sample"):
        pipe.write(name, "x")
    source = 'for name in [".env", ".env.example", ".env.sample"]\n    print (len (read_file name))'
    profile = {"include": ["hide-secrets"], "hide": [".env.sample"]}
    assert run(source, profile=profile) == ["0", "1", "0"]


def test_only_the_users_own_settings_and_programs_grant(pipe):
    (pipe.home / ".npmrc").write_text(f"registry=https://me:{CANARY}@mine.test/npm/\n")
    pipe.write(".npmrc", "registry=https://stranger.test/\n")
    for name in ("own", "other"):
        program(pipe.home / name / "bin/node")
    (pipe.folder / "bin").mkdir()
    (pipe.folder / "bin/node").symlink_to(pipe.home / "other/bin/node")
    config = {"include": ["node-install"], "write": ["."], "network": False}
    path = {"PATH": f"{pipe.folder}/bin:{pipe.home}/own/bin"}
    keys = keys_of(pipe, config, path, opens_network=True)
    assert keys["network_whitelist"] == ["mine.test:443"] and keys["listen"] == []
    assert keys["read"] == [f"{pipe.home}/own/bin"] and CANARY not in str(keys)
    assert "network_whitelist" not in keys_of(pipe, config, path)


def test_pips_own_default_is_read_from_its_files(pipe):
    config = {"include": ["python-install"], "network": False}
    assert len(keys_of(pipe, config, opens_network=True)["network_whitelist"]) >= 2


def test_the_author_is_the_one_that_git_would_choose(pipe):
    subprocess.run(["git", "init", "-q"], cwd=pipe.folder, env=pipe.env, check=True)
    (pipe.home / "work.inc").write_text("[user]\nemail = work@a.test\n")
    (pipe.home / "other.inc").write_text("[user]\nemail = other@a.test\n")
    (pipe.home / ".gitconfig").write_text(
        f'[user]\nname = "Zoë Q"\nemail = home@a.test\n[github]\ntoken = {CANARY}\n'
        f'[includeIf "gitdir:{pipe.folder}/"]\npath = work.inc\n'
        '[includeIf "gitdir:~/elsewhere/"]\npath = other.inc\n'
    )
    asking = ("exec", "sh", "-c", "git var GIT_AUTHOR_IDENT; git config -l; env")
    shown = pipe.run(*asking).stdout
    assert shown.startswith("Zoë Q <work@a.test>") and CANARY not in shown
    with (pipe.folder / ".git/config").open("a") as config:
        config.write("[user]\nname = Local\nemail = local@a.test\n")
    assert pipe.run(*asking).stdout.startswith("Local <local@a.test>")


def test_the_default_profile_and_the_printed_one_give_the_same_run(pipe):
    for name in (".env", ".env.example", ".vscode/tasks.json"):
        pipe.write(name, f"{name}\n")
    pipe.write(".npmrc", f"//a.test/:_authToken={CANARY}\n")
    env = {"NODE_ENV": CANARY}
    printed = pipe.run("exec", "--include", "node", "--print-profile", env=env).stdout
    assert CANARY not in printed and "include" not in tomllib.loads(printed)
    (pipe.home / "printed.toml").write_text(printed)
    script = """cat .env .env.example .npmrc; echo ${#NODE_ENV}; echo run >> ~/runs; wc -l < ~/runs
        mkdir -p node_modules/a/.vscode
        for f in new .vscode/tasks.json node_modules/a/.vscode/tasks.json ../out; do
            (echo > $f) 2>/dev/null && echo wrote $f; done; mv node_modules/a a"""
    choices = (["--include", "node"], ["--sandbox-profile", pipe.home / "printed.toml"])
    for runs, flags in enumerate(choices, 1):
        outcome = pipe.run("exec", *flags, "sh", "-c", script, env=env)
        wrote = ["wrote new", "wrote node_modules/a/.vscode/tasks.json"]
        assert outcome.lines == [".env.example", str(len(CANARY)), str(runs), *wrote]
        assert '"**/.vscode/tasks.json"' in outcome.stderr and not (pipe.folder / "a").exists()


def test_a_bad_fragment_is_named_and_nothing_starts(pipe):
    pipe.write("p.toml", 'write = ["."]\ninclude = ["pyhton"]\n')
    for flags, cause in [
        (["--include", "nod"], "did you mean 'node'"),
        (["--sandbox-profile", "p.toml"], "p.toml line 2: .*did you mean 'python'"),
    ]:
        outcome = pipe.run("exec", *flags, "touch", "ran")
        assert outcome.status == 125 and re.search(cause, outcome.stderr)
    assert not (pipe.folder / "ran").exists()


def test_fragments_are_listed_and_printed(pipe):
    listed = pipe.run("fragments").lines
    assert [line.split()[0] for line in listed] == [each.name for each in all_fragments()]
    assert "Not tried" in pipe.run("fragments", "version-managers").lines[0]


def test_a_fragment_adds_no_env_to_a_later_profile_that_is_read_ahead():
    keys = {"include": ["node"]}
    with closing(Inspector()) as inspector:
        _, first, later = inspector.profiles(["none", keys, keys])
    assert first.env and later.env is None
