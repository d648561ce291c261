"""Who may state callers, and what a mistake in them gives. `tests/team/` has them served."""

import hashlib
import sys
import tomllib

import pytest
from support.callers import table

from pipe_lang.api import Runtime
from pipe_lang.errors import PipeError

IDENTITY = '[identity]\nissuer = "https://login.corp.example"\naudience = "pipe"\n'


def runtime_with(pipe, profile, name="team.toml"):
    return Runtime(profile=pipe.write(name, profile), cwd=pipe.folder, environ=pipe.env)


def test_a_new_token_comes_with_the_line_that_admits_it(pipe):
    token, line = pipe.run("token").lines
    assert tomllib.loads(line) == {"token_sha256": hashlib.sha256(token.encode()).hexdigest()}
    with runtime_with(pipe, f"[callers.ada]\n{line}") as runtime:
        assert runtime.run("mcp_caller") is None
        with pytest.raises(PipeError, match="only the top level of the operator's profile"):
            runtime.run('sandbox_profile "mine" {callers: {eve: {subject: "eve"}}}')


@pytest.mark.parametrize(
    ("profile", "problem"),
    [
        ("callers = 1", "line 1: .*a table for each caller"),
        ("\n[callers.ada]", "line 2: caller 'ada': it needs a token_sha256"),
        ('[callers.ada]\ntoken_sha256 = "canary"', "line 2: caller 'ada': token_sha256 must be"),
        (table("ada") + table("ada").replace(".ada", ".bob"), "'ada' has the same token_sha256"),
        (table("ada", "netwrk = false"), "line 3: caller 'ada': .*did you mean 'network'"),
        (table("ada", 'home = "x"'), "state home at the top level"),
        (table("ada", "callers = {}"), "only the top level"),
        ('[callers."*"]', r"needs an \[identity\] table"),
        (IDENTITY + '[callers."*"]\nsubject = "x"', "stands for anyone"),
        (IDENTITY.replace("https", "http"), "line 2: identity: issuer must be an https URL"),
        (IDENTITY.replace("audience", "audiance"), "did you mean 'audience'"),
        (IDENTITY.replace('audience = "pipe"', ""), "audience must be stated"),
    ],
)
def test_a_mistake_stops_the_run(pipe, profile, problem):
    with pytest.raises(PipeError, match=problem) as caught:
        runtime_with(pipe, profile)
    assert "canary" not in caught.value.text


def test_only_one_profile_states_callers(pipe):
    files = [pipe.write(f"{name}.toml", table(name)) for name in ("ada", "bob")]
    with pytest.raises(PipeError, match="second profile with callers"):
        Runtime(profile=files, cwd=pipe.folder, environ=pipe.env)


def test_identity_names_the_extra_that_it_needs(pipe, monkeypatch):
    monkeypatch.setitem(sys.modules, "jwt", None)
    monkeypatch.delitem(sys.modules, "pipe_lang.drivers.net.identity", raising=False)
    with runtime_with(pipe, IDENTITY) as runtime:
        with pytest.raises(PipeError, match=r"pipe-lang\[team\]"):
            runtime.run('mcp_server "s" "1"\nmcp_serve_sse ":0"')
