"""The providers' fragments and `--budget`. tests/real/test_agents.py runs the agents themselves."""

import tomllib

import pytest

KEY = {"ANTHROPIC_API_KEY": "canary-key-5d1e77"}


def printed(pipe, *flags, env=None):
    return tomllib.loads(pipe.run("exec", *flags, "--print-profile", env=env).stdout)


@pytest.mark.parametrize(
    ("address", "host"),
    [("", "api.anthropic.com:443"), ("https://llm.test:8443/anthropic", "llm.test:8443")],
)
def test_the_key_goes_only_to_the_address_in_use(pipe, address, host):
    profile = printed(pipe, "--include", "claude", env=KEY | {"ANTHROPIC_BASE_URL": address})
    assert profile["secrets"] == {"ANTHROPIC_API_KEY": [host]}
    assert host in profile["network_whitelist"] and profile["home"] == "claude"


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--include", "claude"], "ANTHROPIC_BASE_URL must be a URL"),
        (["--budget", "0"], "above 0"),
        (["--budget", "5", "--sandbox-profile", "none"], "takes no --include or --budget"),
    ],
)
def test_a_bad_address_or_budget_starts_nothing(pipe, flags, said):
    done = pipe.run("exec", *flags, "echo", "ran", env={"ANTHROPIC_BASE_URL": "llm.test"})
    assert (done.status, done.stdout) == (125, "") and said in done.stderr


def test_the_flag_cannot_raise_a_profiles_budget(pipe):
    pipe.write("p.toml", "version = 1\nbudget = 2")
    assert printed(pipe, "--sandbox-profile", "p.toml", "--budget", "9")["budget"] == 2


def test_a_placeholder_lasts_between_runs_for_one_user(pipe, tmp_path):
    def placeholder(**env):
        return pipe.run("exec", "--include", "anthropic", "printenv", *KEY, env=KEY | env).stdout

    first = placeholder()
    assert first.startswith("pipe_secret_") and placeholder() == first
    assert placeholder(XDG_STATE_HOME=str(tmp_path / "other")) != first


def test_codex_keeps_its_own_sandbox_unless_its_fragment_and_the_jail_are_there(pipe):
    pipe.write("codex", '#!/bin/sh\necho "$@"').chmod(0o755)
    off = 'sandbox_mode="danger-full-access"'
    assert off in pipe.run("exec", "--include", "codex", "./codex").stdout
    assert pipe.run("exec", "./codex", "own").stdout == "own\n"
    words = pipe.run("exec", "--include", "codex", "--unconfined-children", "./codex", "own").stdout
    assert words.endswith(" own\n") and off not in words
