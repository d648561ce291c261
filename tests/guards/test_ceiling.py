"""The administrator's ceiling caps every run, and only caps."""

import json
import os
import shlex
import socket
import subprocess

import pytest
from support.command import PIPE
from support.gateway import Gateways, plain
from support.jail import needed

from pipe_lang.api import Runtime
from pipe_lang.errors import PipeError, Refusal

CLOSED = 'deny = ["**/closed"]'


@pytest.fixture
def ceiling(pipe):
    """Writes the file that PIPE_POLICY names."""
    path = pipe.folder.parent / "policy.toml"
    pipe.write("open", "open-canary")
    pipe.write("closed", "closed-canary")
    pipe.env |= {"PIPE_POLICY": str(path), "PLAIN": "plain-canary", "TOKEN": "token-canary-1234"}

    def write(text):
        path.write_text(text)
        return f"the administrator's ceiling '{path}'"

    write.path = path
    return write


def refusal(run, source, **options):
    with pytest.raises(Refusal) as refused:
        run(source, **options)
    return refused.value


@pytest.mark.parametrize("profile", [(), "none", {"fs": "full"}, {"read": ["open"]}])
def test_it_binds_under_any_profile_and_advises_no_cure_in_vain(run, ceiling, profile):
    named = ceiling('read = ["open"]')
    assert run('print (read_file "open")', profile=profile) == ["open-canary"]
    refused = refusal(run, 'read_file "closed"', profile=profile)
    assert refused.reason == f"read of 'closed' blocked by {named}"
    assert (refused.cure, refused.allow) == ("no profile or flag lifts the ceiling", None)


def test_a_programs_wider_profile_is_cut_and_its_own_ratchet_holds(run, ceiling, web):
    named = ceiling("network = false\nmax_tool_calls = 3")
    wide = 'sandbox_profile "w" {network: true, max_tool_calls: 9, fs: "read-only"}\n'
    wide += 'set_sandbox "none"\nset_sandbox "w"\n'
    assert run(wide + "i: sandbox_info()\nprint i.network i.max_tool_calls") == ["false 3"]
    assert named in refusal(run, wide + f'http_get "{web.url}"').reason
    assert not web.requests
    assert "can only ratchet down" in refusal(run, wide + 'set_sandbox "noexec"').reason


def test_what_it_does_not_mention_stays_as_with_no_profile(run, pipe, ceiling):
    ceiling(CLOSED)
    pipe.write(".env", "LOADED=loaded-canary")
    pipe.write(".git/config", "")
    with socket.create_server(str(pipe.folder / "s"), family=socket.AF_UNIX):
        connect = "python -ISc 'import socket as s; s.socket(s.AF_UNIX).connect(chr(115))'"
        lines = run(f"""
dotenv ".env"
print (env "PLAIN") (env "LOADED") (sandbox_info()).profile
write_file ".git/config" "# "
print (exec "echo $PLAIN $LOADED $HOME >>.git/config && {connect}").status
print (contains (exec "cat closed").output "closed-canary")
""")
    assert lines == ["plain-canary loaded-canary none", "0", "false"]
    assert (
        pipe.folder / ".git/config"
    ).read_text() == f"# plain-canary loaded-canary {pipe.home}\n"


def test_the_first_profile_still_states_what_only_a_first_one_can(run, pipe, ceiling, web):
    ceiling(f'{CLOSED}\nwrite = ["."]')
    pipe.write(".git/config", "")
    assert "decides the next run" in refusal(run, 'write_file ".git/config" "x"').cure
    profile = {"env": ["PLAIN"], "secrets": {"TOKEN": ["127.0.0.1"]}, "home": "kept"}
    profile["write"] = [".", ".git/config"]
    source = f"""
write_file ".git/config" "# lifted"
http_request "GET" "{web.url}" {{"x-token": (env "TOKEN")}}
print (trim (exec "echo $PLAIN >>~/note; wc -l <~/note").output) (env "PLAIN")
"""
    assert run(source, profile=profile) == ["1 plain-canary"]
    assert run(source, profile=profile) == ["2 plain-canary"]
    assert web.requests[0].headers["x-token"] == "token-canary-1234"


@pytest.mark.parametrize("profile", [(), {"env": ["PLAIN", "TOKEN", "CI"]}])
def test_its_env_caps_the_users(run, ceiling, profile):
    ceiling('env = ["PLAIN", {CI = "1"}]')
    source = 'print (env "PLAIN") (env "TOKEN") (trim (exec "echo $PLAIN.$TOKEN.$CI").output)'
    assert run(source, profile=profile) == ["plain-canary nil plain-canary..1"]


@pytest.mark.parametrize("stated", ["nothing", "env", "secrets"])
def test_its_hosts_cap_where_a_secret_goes(run, ceiling, new_web, stated):
    listed, other = new_web(), new_web()
    hosts = [each.url.removeprefix("http://") for each in (listed, other)]
    ceiling(f'secrets = {{TOKEN = ["{hosts[0]}"]}}')
    profiles = {"nothing": (), "env": {"env": ["TOKEN"]}, "secrets": {"secrets": {"TOKEN": hosts}}}
    sends = (
        f'http_request "GET" "{w.url}" {{"x-token": (env "TOKEN")}}\n' for w in (listed, other)
    )
    [seen] = run("".join(sends) + 'print (env "TOKEN")', profile=profiles[stated])
    assert listed.requests[0].headers["x-token"] == "token-canary-1234" != seen
    assert other.requests[0].headers["x-token"] == seen


def test_dotenv_cannot_choose_a_proxy(run, pipe, ceiling, new_web):
    listed, proxy = new_web(), new_web()
    ceiling(f'network_whitelist = ["{listed.url.removeprefix("http://")}"]')
    pipe.write(".env", f"HTTP_PROXY={proxy.url}\nhttp_proxy={proxy.url}")
    run(f'dotenv ".env"\nhttp_get "{listed.url}"')
    assert (len(listed.requests), len(proxy.requests)) == (1, 0)


@pytest.mark.parametrize("grants", [None, "file"])
def test_neither_a_program_nor_its_child_can_change_it(run, pipe, ceiling, grants):
    named, path = ceiling("max_tool_calls = 5"), ceiling.path
    profile = {"write": [str(path.parent), str(path)]} if grants else ()
    assert named in refusal(run, f'write_file "{path}" ""', profile=profile).reason
    tries = f"echo >{path}; rm {path}; mv open {path}; ln {path} l && echo >l"
    tries += f"; mv {path.parent} {path.parent}-moved"
    run(f'exec "{tries}; echo done >../beside"', profile=profile)
    assert path.read_text() == "max_tool_calls = 5"
    assert (path.parent / "beside").exists()


def test_no_flag_lifts_it(run, pipe, ceiling, web):
    named = ceiling(f'{CLOSED}\nnetwork = false\ntools = {{ask = ["t"]}}')
    tool = 'fn t\n    "ran"\nai_tool "t" "A tool." {} t\ntool_call "t" {}'
    asked = refusal(run, tool, approve=["*"])
    assert named in asked.reason
    assert "--approve" not in asked.cure
    assert named in refusal(run, 'ask "hi"', ai_provider="ollama", ai_host=web.url).reason
    assert not web.requests
    # Inside a jail that does not hold this ceiling, no second one can be made.
    pipe.write("inner.pipe", 'exec "touch made"')
    inner = f"PIPE_POLICY={pipe.env.pop('PIPE_POLICY')} pipe --unconfined-children inner.pipe"
    output = "\n".join(run(f'print (exec "{inner}").output', profile={"fs": "full"}))
    assert f"cannot be confined to {named}" in output
    assert "--unconfined-children" not in output
    assert not (pipe.folder / "made").exists()


def test_an_embedders_environ_does_not_drop_it(pipe, ceiling, monkeypatch):
    named = ceiling(CLOSED)
    monkeypatch.setenv("PIPE_POLICY", str(ceiling.path))
    with Runtime(cwd=pipe.folder, environ={"HOME": str(pipe.home)}) as runtime:
        assert named in refusal(runtime.run, 'read_file "closed"').reason


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (None, "no such file"),
        ("", "is empty"),
        ("network = ", "line 1"),
        ("\nnetwrok = false", "line 2: unknown config key 'netwrok'"),
        ('home = "x"', "belongs in the user's profile"),
        ("version = 2", "version 1 only"),
    ],
)
def test_a_broken_one_stops_the_run(run, pipe, ceiling, text, problem):
    if text is not None:
        ceiling(text)
    with pytest.raises(PipeError, match="ceiling cannot be used") as stopped:
        run('write_file "made" ""')
    assert str(ceiling.path) in stopped.value.text
    assert problem in stopped.value.text
    assert not (pipe.folder / "made").exists()


@pytest.mark.parametrize(
    "profile", ["none", {"fs": "full"}, {"read": [], "servers": {"a": {"unconfined": True}}}]
)
def test_it_holds_a_gateways_servers(pipe, ceiling, profile):
    ceiling(CLOSED)
    gateways = Gateways(pipe)
    gateways.configure(a=plain())
    with gateways.serving(profile) as client:
        first = client.about("a")["pid"]
        assert client.ok("a_read", path="open") == "open-canary"
        assert "closed-canary" not in client.fails("a_read", path="closed")
        assert client.about("a")["pid"] == first


def test_it_outlasts_a_reload_with_its_counts(pipe, ceiling):
    ceiling("max_tool_calls = 1")
    with Runtime(cwd=pipe.folder, environ=pipe.env, profile={"exec": False}) as runtime:
        runtime.run('fn t\n    "ran"\nai_tool "t" "A tool." {} t\ntool_call "t" {}')
        operator = runtime.engine.operator
        with operator.threads.under(operator.sandbox.root), operator.sandbox.replacing("test"):
            operator.sandbox.impose(operator.sandbox.parse("new", {"env": ["PLAIN"]}))
        assert runtime.run('env "PLAIN"') == "plain-canary"
        assert "ceiling" in refusal(runtime.run, 'tool_call "t" {}').reason


def test_its_quota_lasts_beside_the_users_and_in_the_ledger_that_it_names(run, pipe, ceiling):
    named = ceiling('ledger = "sqlite"\nquota = {name = "all", max_tool_calls = 2, per = "month"}')
    call = 'fn t\n    "ran"\nai_tool "t" "A tool." {} t\nprint (tool_call "t" {})'
    own = 'sandbox_profile "p" {quota: {name: "mine", max_tool_calls: 9, per: "month"}}\n'
    assert run(f'{own}set_sandbox "p"\n{call}') == run(call) == ["ran"]
    with socket.create_server(("127.0.0.1", 0)) as other:
        pipe.env["PIPE_LEDGER"] = f"valkey://127.0.0.1:{other.getsockname()[1]}"
        refused = refusal(run, call)
    assert f"exceeded in quota 'all' of {named}" in refused.reason
    assert "raise" not in refused.cure


def test_the_ledger_that_it_names_is_out_of_reach(run, ceiling, web):
    ceiling(f'ledger = "valkey://{web.address}"')
    assert "the ledger of quotas" in refusal(run, f'http_get "{web.url}"').text
    assert not web.connections


def test_a_servers_entry_gets_no_variable_that_it_withholds(pipe, ceiling):
    ceiling('env = ["PLAIN"]\nsecrets = {TOKEN = ["127.0.0.1"]}')
    pipe.env["OTHER"] = "other-canary"
    gateways = Gateways(pipe)
    gateways.configure(a=plain(env={n: f"${{env:{n}}}" for n in ("PLAIN", "TOKEN", "OTHER")}))
    with gateways.serving("none") as client:
        about = json.dumps(client.about("a"))
    assert "plain-canary" in about
    assert "token-canary" not in about
    assert "other-canary" not in about


def test_every_command_that_runs_code_is_under_it(pipe, ceiling):
    named = ceiling(f'{CLOSED}\nexec_whitelist = ["cat"]')
    source = 'print (read_file "open")\nprint (read_file "closed")\n'
    pipe.write("a_test.pipe", source)
    assert pipe.run("build", "a_test.pipe", "-o", "built").status == 0
    built = subprocess.run(["./built"], cwd=pipe.folder, env=pipe.env, capture_output=True)
    assert named in built.stderr.decode()
    for words in (["test"], ["learn", "-o", "p.toml", "a_test.pipe"], ["repl"]):
        outcome = pipe.run(*words, stdin=source.encode())
        assert named in outcome.stdout + outcome.stderr
        assert "closed-canary" not in outcome.stdout
    free = ["exec", "--sandbox-profile", "none", "--unconfined-children", "--"]
    assert pipe.run(*free, "cat", "open", "closed").stdout == "open-canary"
    assert named in pipe.run(*free, "touch", "made").stderr
    assert not (pipe.folder / "made").exists()


def test_a_resumed_run_is_under_a_ceiling_that_came_later(pipe, ceiling):
    source = 'print (read_file "open")\nprint (read_file "closed")'
    (pipe.folder / "closed").rename(pipe.folder / "away")
    assert pipe(source, flags=["--record", "j"], env={"PIPE_POLICY": ""}).status == 1
    (pipe.folder / "away").rename(pipe.folder / "closed")
    named = ceiling(CLOSED)
    assert named in pipe.fails(source, flags=["--resume", "j"])


@pytest.mark.parametrize("profile", [(), {"read": ["."]}])
def test_a_pipe_in_the_jail_works_and_is_under_it(run, pipe, ceiling, profile):
    named = ceiling(f"{CLOSED}\naudit_log = true")
    pipe.write("inner.pipe", 'print (exec "cat open closed").output\nread_file "closed"')
    output = "\n".join(run('print (exec "pipe inner.pipe").output', profile=profile))
    assert "open-canary" in output
    assert "closed-canary" not in output
    assert f"read of 'closed' blocked by {named}" in output


def test_a_wide_one_lends_no_right_to_a_planted_link(run, pipe, ceiling):
    ceiling(f'write = ["{pipe.folder.parent}"]')
    outside = pipe.write("../outside/file", "outside-canary").resolve()
    plant = f"mkdir -p t/bin; cp /bin/cat t/bin/cat; ln -s {outside.parent} t/lib"
    source = f'exec "{plant}"\nprint (exec "t/bin/cat open {outside}").output'
    output = "".join(run(source, profile={"write": ["."]}))
    assert "open-canary" in output and "outside-canary" not in output


def test_a_variable_for_certificates_opens_nothing_else(run, pipe, ceiling):
    ceiling('read = ["."]')
    pipe.write("../certs/key", "key-canary")
    authority = pipe.write("../certs/ca.pem", "-----BEGIN CERTIFICATE-----ca-canary").resolve()
    pipe.env |= {"SSL_CERT_DIR": str(authority.parent), "CURL_CA_BUNDLE": "../certs/key"}
    output = "".join(run('print (exec "cat ../certs/ca.pem ../certs/key").output'))
    assert "ca-canary" in output and "key-canary" not in output


def test_it_includes_no_fragment_that_the_users_settings_widen(run, ceiling):
    ceiling('include = ["hide-secrets", "protect-autorun"]')
    assert run('print (read_file "open")') == ["open-canary"]
    ceiling('network_whitelist = ["a.example"]\ninclude = ["python-install"]')
    with pytest.raises(PipeError, match="grants what the user's own settings name"):
        run("1")


def test_a_value_that_it_fixes_is_not_swapped_for_the_hosts(run, ceiling, web):
    ceiling('env = ["PLAIN", {TOKEN = "stand-in-value"}]')
    source = f'http_request "GET" "{web.url}" {{a: (env "TOKEN"), b: (env "PLAIN")}}'
    run(source, profile={"secrets": {name: ["127.0.0.1"] for name in ("TOKEN", "PLAIN")}})
    assert [web.requests[0].headers[name] for name in "ab"] == ["stand-in-value", "plain-canary"]


def test_no_profile_exempts_https_from_its_inspection(run, ceiling):
    ceiling("inspect_tls = true")
    profile = {"sockets": ["api.example:443", "db.example:5432"]}
    assert run("print (sandbox_info()).sockets", profile=profile) == ["[db.example:5432]"]


def test_exec_keeps_the_placeholder_of_its_secret(pipe, ceiling):
    ceiling('secrets = {TOKEN = ["127.0.0.1"]}')
    words = ("exec", "--sandbox-profile", "none", "--", "printenv", "TOKEN")
    [seen] = {pipe.run(*words).stdout for _ in range(2)}
    assert seen.startswith("pipe_secret_")


def test_the_machines_own_file(pipe, ceiling):
    """In a mount namespace of its own, where an overlay on /etc takes the file."""
    ceiling("network = false")
    pipe.write("main.pipe", 'print (sandbox_info()).network (read_file "open")\nread_file "closed"')
    script = f"""
        set -e; mkdir layers; mount -t tmpfs none layers; mkdir -p layers/top/pipe
        echo {shlex.quote(CLOSED)} >layers/top/pipe/policy.toml
        mount -t overlay none -o lowerdir=layers/top:/etc /etc
        set +e; {PIPE} main.pipe; {PIPE} doctor | head -3
    """
    user = [] if os.geteuid() == 0 else ["--map-root-user"]
    command = [needed("unshare"), *user, "--mount", "--propagation=private", "sh", "-c", script]
    done = subprocess.run(command, cwd=pipe.folder, env=pipe.env, capture_output=True, text=True)
    assert done.stdout.startswith("false open-canary"), done.stderr
    assert "blocked by the administrator's ceiling '/etc/pipe/policy.toml'" in done.stderr
    assert "ceiling /etc/pipe/policy.toml caps every run. It states deny." in done.stdout
    assert f"ceiling {ceiling.path} caps every run. It states network." in done.stdout
