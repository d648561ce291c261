"""A learned profile lets the same run pass, and nothing unrelated."""

import json
import sys
import tomllib

import pytest
from support.provider import KEY, MockProvider, calls

from pipe_lang.errors import Refusal

pytestmark = pytest.mark.slow

NOTHING = {
    "version": 1,
    "fs": "none",
    "network": False,
    "exec": False,
    "env": [],
    "ai": False,
    "tools": {"allow": []},
}


@pytest.fixture
def learn(pipe):
    """Learn `p.toml`, and check that the program prints the same under it. Gives keys and notes."""

    def learned(source, *args, flags=(), own_flags=(), env=None, between=lambda: None):
        pipe.write("main.pipe", source)
        first = pipe.run("learn", "-o", "p.toml", *own_flags, *flags, "main.pipe", *args, env=env)
        assert first.status == 0, first.stderr
        between()
        again = pipe.run("--sandbox-profile", "p.toml", *flags, "main.pipe", *args, env=env)
        assert (again.status, again.stdout) == (0, first.stdout), again.stderr
        learned.lines = first.lines
        return tomllib.loads((pipe.folder / "p.toml").read_text()), first.stderr

    return learned


def test_the_run_passes_and_nothing_unrelated_does(learn, pipe, run, web, new_web):
    other = new_web()
    for name in ("in/a.txt", "in/b.txt", "lib.pipe"):
        pipe.write(name, "1")
    source = f"""
import "lib"
ai_tool "used" "" {{}} (fn: read_file args[0])
ai_tool "unused" "" {{}} (fn: 1)
write_file "out/r.txt" ((tool_call "used") ++ (http_get "{web.url}/x").body)
print (len (env "TOKEN")) (exec "cat out/r.txt").output args[1]
"""
    keys, _ = learn(source, "in/a.txt", "-o", env={"TOKEN": "canary-77", "OTHER": "x"})
    assert learn.lines == ["9 1hello -o"]
    assert keys == NOTHING | {
        "read": ["in/a.txt"],
        "write": ["out/r.txt"],
        "env": ["TOKEN"],
        "network": True,
        "network_whitelist": [web.address],
        "listen": False,
        "exec": True,
        "exec_whitelist": ["cat"],
        "max_tool_calls": 2,
        "tools": {"allow": ["used"]},
    }
    for unrelated in (
        'read_file "in/b.txt"',
        'write_file "out/other.txt" ""',
        f'http_get "{other.url}"',
        'exec "ls"',
        'ai_tool "unused" "" {} (fn: 1)\ntool_call "unused"',
    ):
        with pytest.raises(Refusal):
            run(unrelated, profile="p.toml")
    assert other.connections == 0 and not (pipe.folder / "out/other.txt").exists()


def test_json_and_awkward_names(pipe, run):
    names = ["~x", 'q"\\\u202e\x7f\U0001f600', "$HOME"]
    source = "for name in args\n    write_file name name"
    pipe.write("main.pipe", source)
    for profile in ("p.json", "p.toml"):
        assert pipe.run("learn", "-o", profile, "main.pipe", *names).status == 0
        assert "\u202e" not in (pipe.folder / profile).read_text()
        run(source, profile=profile, args=names)
    written = json.loads((pipe.folder / "p.json").read_text())
    assert written == NOTHING | {"write": ["./$HOME", names[1], "./~x"]}


def test_a_folder_stands_for_all_its_files_and_for_made_up_names(learn, pipe):
    for number in range(5):
        pipe.write(f"all/{number}", "")
        pipe.write(f"some/{number}", "")
    source = """
for n in range 0 5
    read_file ("all/" ++ (to_str n))
for n in range 0 4
    read_file ("some/" ++ (to_str n))
write_file ("logs/" ++ (to_str time_ms)) ""
write_file "out/20240101.txt" ""
"""
    keys, notes = learn(source)
    assert keys["read"] == ["all", "some/0", "some/1", "some/2", "some/3"]
    assert keys["write"] == ["logs", "out/20240101.txt"] and "looks made up" in notes


def test_a_program_with_profiles_of_its_own(learn):
    source = """
sandbox_profile "cell" {fs: "temp-only", network: true, network_whitelist: ["a.test"], ai: true,
    budget: 0.5, exec: false, env: ["MODE"], tools: {allow: ["sb_*"]}}
set_sandbox "cell"
write_file "/anywhere/a.txt" "x"
print (read_file "a.txt") (env "MODE") (env "HIDDEN")
try
    exec "true"
catch
    print "refused"
"""
    keys, notes = learn(source, env={"MODE": "ci", "HIDDEN": "canary"})
    assert learn.lines == ["x ci nil", "refused"]
    assert keys == NOTHING | {
        "write": [".pipe_sandbox"],
        "env": ["MODE"],
        "ai": True,
        "budget": 0.5,
        "network": True,
        "network_whitelist": ["a.test"],
        "listen": False,
        "tools": {"allow": ["sb_*"]},
    }
    assert "because the program's profile 'cell' states the host a.test" in notes


def test_a_preset_forces_what_it_states(learn):
    keys, notes = learn('with_sandbox "strict" (fn: 1)')
    assert keys == NOTHING | {"fs": "read-only"} and "'strict' states fs" in notes


def test_a_budget_has_headroom_and_the_key_stays_out(learn, pipe):
    source = 'ai_tool "t" "" {} (fn: "pong")\nprint (ai_with_tools "" "go")'
    with MockProvider() as provider:
        provider.script(*[calls(("t", {})), "done"] * 2)
        flags = ("--ai-provider", "openai", "--ai-host", provider.url)
        keys, _ = learn(source, flags=flags, env={"OPENAI_API_KEY": KEY})
    assert provider.bill < keys.pop("budget") <= 0.1
    assert keys == NOTHING | {"ai": True, "max_tool_calls": 2, "tools": {"allow": ["t"]}}


def test_what_children_use_is_learned(learn, pipe, run, web):
    pipe.write("data/a.txt", "one\n")
    pipe.write("secret.txt", "canary")
    pipe.write("edit/e.txt", "old")
    pipe.write(
        "job.py",
        "import os, urllib.request\n"
        f"print(urllib.request.urlopen('{web.url}').read(), os.environ['LEVEL'])\n"
        "open('made.txt', 'w').write(open('data/a.txt').read())\n",
    )
    source = f"""
print (exec "{sys.executable} job.py")
print (exec "sed -i s/old/new/ edit/e.txt")
"""
    keys, notes = learn(
        source,
        own_flags=("--env", "LEVEL"),
        env={"LEVEL": "3"},
        between=(pipe.folder / "made.txt").unlink,
    )
    assert "b'hello' 3" in learn.lines[0] and (pipe.folder / "made.txt").read_text() == "one\n"
    assert [path for path in keys["read"] if path[0] != "/"] == ["data/a.txt", "job.py"]
    assert (keys["write"], keys["network_whitelist"]) == (["edit", "made.txt"], [web.address])
    assert "not observed: which variables children read" in notes
    (line,) = run('print (exec "sed p secret.txt").status', profile="p.toml")
    assert line != "0"


def test_a_shell_line_cannot_be_listed(learn, pipe):
    pipe.write("a.txt", "x\n")
    keys, notes = learn('print (exec "cat a.txt | wc -l; echo $WHO").output', env={"WHO": "me"})
    assert learn.lines[:2] == ["1", "me"] and "needs a shell" in notes
    assert keys == NOTHING | {"read": ["a.txt"], "exec": True, "env": ["WHO"]}


def test_an_mcp_server_is_learned(learn, pipe):
    pipe.write("notes.txt", "remember")
    pipe.write(
        "server.pipe",
        'ai_tool "notes" "" {} (fn: read_file "notes.txt")\nai_tool "other" "" {} (fn: 1)\n'
        'mcp_server "s" "1"\nmcp_serve_stdio',
    )
    keys, _ = learn('mcp_use_stdio "pipe" "server.pipe" {} "s"\nprint (tool_call "s_notes")')
    assert learn.lines == ["remember"]
    assert [path for path in keys["read"] if path[0] != "/"] == ["notes.txt", "server.pipe"]
    assert (keys["exec_whitelist"], keys["tools"]) == (["pipe"], {"allow": ["s_notes"]})


def test_a_failed_run_leaves_the_profile_as_it_was(pipe):
    earlier = pipe.write("p.toml", 'fs = "none"')
    pipe.write("main.pipe", 'write_file "a" ""\nraise "no"')
    outcome = pipe.run("learn", "-o", "p.toml", "main.pipe")
    assert outcome.status == 1 and "p.toml was not written" in outcome.stderr
    assert earlier.read_text() == 'fs = "none"'


def test_a_value_that_the_program_states_must_come_from_the_environment(pipe):
    pipe.write("main.pipe", 'sandbox_profile "p" {env: {MODE: "ci"}}')
    assert "export MODE" in pipe.run("learn", "-o", "p.toml", "main.pipe").stderr
    assert not (pipe.folder / "p.toml").exists()
    assert pipe.run("learn", "-o", "p.toml", "main.pipe", env={"MODE": "ci"}).status == 0


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["-o", "package.json"], "not a profile"),
        (["-o", "main.pipe"], ".json or .toml"),
        (["-o", "nowhere/p.toml"], "folder is missing"),
        (["-o", "p.toml", "--sandbox"], "no sandbox profile"),
        ([], "-o PROFILE"),
    ],
)
def test_a_bad_request_is_refused_before_anything_runs(words, cause, pipe):
    other = pipe.write("package.json", '{"name": "x"}')
    pipe.write("main.pipe", 'print "ran"')
    outcome = pipe.run("learn", *words, "main.pipe")
    assert (outcome.status, outcome.stdout) == (1, "") and cause in outcome.stderr
    assert other.read_text() == '{"name": "x"}'
