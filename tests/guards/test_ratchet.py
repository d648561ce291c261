"""P2: rights only shrink. And P1 for tasks, handlers and variables, which carry their scope."""

import pytest
from support.attempts import refused, trying, under

CANARY = "canary-4f9a"
WRITE = 'write_file "f" "x"'
NOT_A_SUBSET = (
    "profile 'q' is not a subset of active profile 'p'; the sandbox can only ratchet down; key "
)

# The key at fault, the active profile, a wider one, and one that is no wider.
SWITCHES = [
    ("fs", '{fs: "read-only"}', '{fs: "full"}', '{fs: "none"}'),
    ("fs", '{fs: "temp-only"}', '{fs: "read-only"}', '{fs: "temp-only"}'),
    ("fs", '{fs: "read-only"}', '{fs: "temp-only"}', '{read: ["."]}'),
    ("read", '{read: ["a"]}', '{read: ["ab"]}', '{read: ["a/b"]}'),
    ("read", '{deny: ["a"]}', '{read: ["a/b"]}', '{read: ["."]}'),
    ("write", '{read: ["a"], write: ["b"]}', '{write: ["a"]}', '{read: ["b"]}'),
    ("work_dir", '{fs: "temp-only"}', '{fs: "temp-only", work_dir: ".."}', '{work_dir: "."}'),
    ("network", "{network: false}", "{network: true}", "{}"),
    ("network_whitelist", '{network_whitelist: ["a.test"]}', "{network: true}", "{network: false}"),
    (
        "network_whitelist",
        '{network_whitelist: ["a.test/x"]}',
        '{network_whitelist: ["a.test"]}',
        '{network_whitelist: ["b.a.test:443/x/y"]}',
    ),
    ("listen", '{listen: ["localhost"]}', '{listen: [":80"]}', '{listen: ["127.0.0.1:80"]}'),
    ("exec", "{exec: false}", "{exec: true}", "{exec: false, exec_whitelist: []}"),
    ("exec_whitelist", '{exec_whitelist: ["ls"]}', "{exec: true}", '{exec_whitelist: ["ls"]}'),
    ("exec_whitelist", '{exec_whitelist: ["ls"]}', '{exec_whitelist: ["sh"]}', "{exec: false}"),
    ("env", "{}", '{env: ["HOME"]}', "{env: []}"),
    ("env", '{env: {A: "1"}}', '{env: {A: "2"}}', '{env: ["A"]}'),
    ("ai", "{ai: false}", "{ai: true}", "{ai: false}"),
    ("budget", "{budget: 1}", "{budget: 2}", "{budget: 0.5}"),
    ("budget", "{budget: 1}", "{budget: 0}", "{budget: 1}"),
    ("max_tool_calls", "{max_tool_calls: 2}", "{max_tool_calls: 0}", "{max_tool_calls: 1}"),
    ("timeout", "{timeout: 5}", "{timeout: 6}", "{timeout: 4}"),
    ("tools", '{tools: {allow: ["a*"]}}', '{tools: {allow: ["*"]}}', '{tools: {allow: ["ab*"]}}'),
    ("tools", '{tools: {ask: ["a"]}}', '{tools: {allow: ["a"]}}', '{tools: {deny: ["a"]}}'),
    ("audit_log", "{audit_log: true}", "{audit_log: false}", "{}"),
]


@pytest.mark.parametrize(("key", "active", "wider", "narrower"), SWITCHES)
def test_every_key_counts(run, key, active, wider, narrower):
    declaring = [f'sandbox_profile "q" {wider}', f'sandbox_profile "r" {narrower}']
    late, *controls = run(under(active, *declaring, 'set_sandbox "r"'))
    assert refused(late, f"{NOT_A_SUBSET}'{key}'") and controls == ["true", "true"]
    switches = ['set_sandbox "q"', 'with_sandbox "q" (fn: 1)']
    for line in run(under(active, *switches, before=declaring[0])):
        assert refused(line, f"{NOT_A_SUBSET}'{key}'")


def test_there_is_no_way_back_to_none(run, pipe):
    lines = run(under("{budget: 1}", 'set_sandbox "none"', 'sandbox_profile "none" {}'))
    assert refused(lines[0], "profile 'none' is not a subset") and "already exists" in lines[1]
    assert run(trying('set_sandbox "none"')) == ["true"]


def test_an_omitted_key_lifts_nothing(run, pipe):
    first = 'set_sandbox "strict"'
    assert refused(*run(under("{budget: 1}", WRITE, before=first)))
    assert not (pipe.folder / "f").exists()
    assert run(under("{budget: 1}", WRITE)) == ["nil"]


def test_a_preset_name_can_be_taken_once_and_gains_nothing(run):
    take = 'sandbox_profile "strict" {budget: 1}'
    lines = run(trying('set_sandbox "strict"', take, take, 'set_sandbox "strict"', WRITE))
    assert lines[1] == "true" and "profile 'strict' already exists" in lines[2]
    assert refused(lines[4])


def test_confined_code_cannot_choose_what_a_preset_means(run, pipe):
    take = 'sandbox_profile "isolated" {}'
    confined = [f'with_sandbox "isolated" (fn: {step})' for step in (take, WRITE)]
    assert all(map(refused, run(trying(*confined)))) and not list(pipe.folder.iterdir())
    assert run(trying(take, confined[1])) == ["true", "nil"]


def test_with_sandbox_ends_with_its_call(run):
    lines = run(
        trying(
            f'with_sandbox "strict" (fn: {WRITE})',
            'with_sandbox "noexec" (fn: set_sandbox "isolated")',
            WRITE,
        )
    )
    assert refused(lines[0]) and lines[1:] == ["true", "nil"]


@pytest.mark.parametrize("start", ["spawn task", "nil >> task"])
def test_a_task_keeps_the_scope_it_began_in(run, pipe, start):
    source = f"""
gate: chan
fn task
    recv gate
    {WRITE}
held: with_sandbox "strict" (fn: [{start}])
send gate 1
"""
    assert refused(*run(source + trying("await held[0]")))
    assert not (pipe.folder / "f").exists()
    assert run(source.replace('"strict"', '"noexec"') + trying("await held[0]")) == ["nil"]


def test_set_sandbox_reaches_running_tasks_and_child_scopes(run, pipe):
    source = f"""
gate: chan
done: chan
fn task
    recv gate
    try
        {WRITE}
        send done "wrote"
    catch e
        send done "refused"
go task
with_sandbox "noexec" (fn: go task)
SWITCH
send gate 1
send gate 1
print (recv done) (recv done)
"""
    assert run(source.replace("SWITCH", 'set_sandbox "strict"')) == ["refused refused"]
    assert not (pipe.folder / "f").exists()
    assert run(source.replace("SWITCH", "")) == ["wrote wrote"]


def test_a_lock_stops_every_switch(run):
    switches = ['set_sandbox "isolated"', 'with_sandbox "isolated" (fn: 1)']
    _, first, second = run(under("{}", "sandbox_lock", *switches))
    assert refused(first, "profile 'p' is locked; set_sandbox is disabled")
    assert refused(second, "profile 'p' is locked; with_sandbox is disabled")
    assert run(under("{}", 'sandbox_lock "strict"', *switches)) == ["true", "true", "1"]


def test_an_unknown_profile_is_refused(run):
    assert refused(*run(trying('set_sandbox "nope"')), "unknown profile 'nope'")


def test_changing_the_map_later_changes_no_right(run):
    source = 'c: {read: []}\nsandbox_profile "p" c\nset c "fs" "full"\npush c.read "/"\n'
    widen = 'push (sandbox_info).read "/"'
    assert refused(run(source + trying('set_sandbox "p"', widen, 'list_dir "/"'))[2])


class TestVariables:
    @pytest.fixture
    def see(self, run, pipe):
        environ = pipe.env | {"SECRET": CANARY, "PLAIN": "plain"}
        return lambda source: run(source, environ=environ)

    def test_any_profile_hides_the_hosts(self, see):
        assert see(under("{budget: 1}", 'env "SECRET"')) == ["nil"]
        assert see(trying('env "SECRET"')) == [CANARY]

    def test_the_first_profile_states_them_and_later_ones_drop_them(self, see):
        first = 'sandbox_profile "o" {env: ["PLAIN", "TZ"]}\nset_sandbox "o"'
        looks = ['env "PLAIN"', 'env "TZ"', 'env "SECRET"']
        assert see(under("{}", *looks, before=first)) == ["plain", "UTC", "nil"]
        assert see(under('{env: ["TZ"]}', *looks, before=first)) == ["nil", "UTC", "nil"]
        assert see(under('{env: {PLAIN: "own"}}', *looks)) == ["own", "nil", "nil"]

    def test_a_parents_later_profile_adds_none_to_a_child_scope(self, see):
        source = """
gate: chan
fn task
    recv gate
    env "SECRET"
held: with_sandbox "strict" (fn: [spawn task])
"""
        looks = ['env "SECRET"', "send gate 1", "await held[0]"]
        assert see(under('{env: ["SECRET"]}', *looks, before=source)) == [CANARY, "nil", "nil"]

    def test_dotenv_is_seen_by_env(self, see, pipe):
        pipe.write("vars", "\ufeffA=1\r\n# B=2\r\n")
        assert see(under('{fs: "read-only"}', 'dotenv "vars"', 'env "A"')) == ["1", "1"]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("{netwrok: false}", "unknown config key 'netwrok'; did you mean 'network'?"),
        ('{network: "false"}', "config key 'network': must be true or false"),
        ('{fs: "readonly"}', "config key 'fs'"),
        ("{fs: nil}", "config key 'fs'"),
        ("{budget: -1}", "config key 'budget'"),
        ("{budget: true}", "config key 'budget'"),
        ('{budget: to_num "nan"}', "config key 'budget'"),
        ("{max_tool_calls: 1.5}", "config key 'max_tool_calls'"),
        ('{network_whitelist: "a.test"}', "config key 'network_whitelist': must be a list"),
        ('{network_whitelist: [""]}', "config key 'network_whitelist'"),
        ('{network_whitelist: ["*.a.test"]}', "a host already covers its subdomains"),
        ('{network_whitelist: ["a.test:99999"]}', "config key 'network_whitelist'"),
        ("{deny: [1]}", "config key 'deny'"),
        ('{deny: ["$HOME/.ssh"]}', "only a leading ~/ is expanded"),
        ('{read: ["src/*.py"]}', "only deny, hide and protect take globs"),
        ('{exec_whitelist: ["git status"]}', "config key 'exec_whitelist'"),
        ("{env: {A: 1}}", "config key 'env'"),
        ("{prices: {m: {input: 1}}}", "config key 'prices'"),
        ('{tools: {permit: ["a"]}}', "config key 'tools'"),
        ('{tools: {deny: [{name: "a", arguments: {}}]}}', "config key 'tools'"),
        ("{max_seconds: -1}", "config key 'max_seconds'"),
        ('{max_memory: "lots"}', "config key 'max_memory'"),
    ],
)
def test_a_bad_profile_is_an_error_and_is_not_registered(run, config, message):
    declared, entered = run(trying(f'sandbox_profile "p" {config}', 'set_sandbox "p"'))
    assert "sandbox_profile: " in declared and message in declared
    assert refused(entered, "unknown profile")


def test_sandbox_info_shows_tool_rules_and_no_level_wider_than_the_chain(run):
    chain = ["strict", {"fs": "full", "tools": {"ask": [{"name": "t", "args": {"a": "b*"}}]}}]
    assert run(trying("sandbox_info.fs", "sandbox_info.tools"), profile=chain) == [
        "read-only",
        "{operator: {allow: nil, ask: [t a=b*], deny: []}}",
    ]


def test_sandbox_info_gives_the_meet_of_the_chain(run, pipe):
    first = 'sandbox_profile "o" {write: ["a"], max_tool_calls: 3, budget: 2}\nset_sandbox "o"'
    fields = ["chain", "read", "write", "tool_calls_left", "budget_left", "network", "ai"]
    lines = run(
        under(
            '{read: ["a/b"], budget: 1, network: false}',
            *(f"sandbox_info.{field}" for field in fields),
            before=first,
        )
    )
    assert lines == ["[o, p]", f"[{pipe.folder}/a/b]", "[]", "3", "1", "false", "true"]
