"""Who may state a quota, what it means for other keys, and choosing the ledger."""

import json
import sys

import pytest
from support.gateway import Gateways, plain
from support.jail import CANARY
from support.ledger_suite import ASK, CALL, PING, quota
from support.ledgers import SqliteLedger
from support.provider import MockProvider

from pipe_lang.core.callers import Callers
from pipe_lang.core.policy.keys.quota import Quota
from pipe_lang.core.quotas.address import parse_address
from pipe_lang.core.quotas.store import units_allowed, units_charged
from pipe_lang.errors import PipeError

NAMING = 'sandbox_profile "p" {quota: {name: "q", per: "month", max_tool_calls: 2}}\n'
ENTERING = NAMING + 'set_sandbox "p"\n'


@pytest.fixture
def ledger(pipe, monkeypatch):
    with SqliteLedger(pipe, monkeypatch) as ledger:
        yield ledger


@pytest.mark.parametrize(
    ("profile", "said"),
    [
        (quota(), "must state budget, max_tool_calls or both"),
        (quota(budget=0), "budget must be US dollars above 0"),
        (quota(budget=True), "budget must be"),
        (quota(budget=float("nan")), "budget must be"),
        (quota(budget=1, max_tool_calls=0), "max_tool_calls must be a whole number above 0"),
        (quota(max_tool_calls=1.5), "max_tool_calls must be"),
        (quota(budget=1, per="week"), 'per must be "hour", "day" or "month"'),
        (quota(budget=1, name="caller:ada"), "name must be"),
        (quota(budget=1, name=""), "name must be"),
        (quota(budget=1, calls=1), "must be a map with name"),
        ({"quota": {"per": "day", "budget": 1}}, "needs a name; only a caller's own has none"),
        ({"after_untrusted": quota(budget=1)}, "'quota' holds from the start"),
    ],
)
def test_a_bad_quota_starts_nothing(ledger, profile, said):
    with pytest.raises(PipeError, match=said):
        ledger.runtime(profile)


def test_money_is_rounded_against_the_spender():
    assert [units_charged(each) for each in (0, 1e-12, 0.1 + 0.2, 1.0000000001)] == [
        *(0, 1, 300_000_000, 1_000_000_001)
    ]
    assert [units_allowed(Quota("", "", each)) for each in (1.9e-9, 1.001)] == [1, 1_001_000_000]


def test_confined_code_cannot_name_a_quota(ledger):
    declared_before = NAMING + 'set_sandbox "noexec"\nset_sandbox "p"'
    for profiles, source in [((), declared_before), (("noexec",), NAMING)]:
        with pytest.raises(PipeError, match="only the first profile of a chain, or an operator's"):
            ledger.runtime(*profiles).run(source)
    ledger.runtime().run(ENTERING + CALL)
    assert ledger.used() == (1, 0, 0)


def test_entering_a_profile_again_gives_no_fresh_count(ledger):
    runtime = ledger.runtime(setup=PING + NAMING + f"fn call\n    {CALL}")
    for _ in range(2):
        runtime.run('with_sandbox "p" call')
    with pytest.raises(PipeError, match="exceeded in quota 'q'"):
        runtime.run('with_sandbox "p" call')


def test_check_finds_who_may_not_name_one(pipe):
    pipe.write("late.pipe", 'set_sandbox "noexec"\n' + ENTERING)
    pipe.write("nameless.pipe", ENTERING.replace('name: "q", ', ""))
    done = pipe.run("check", "late.pipe", "nameless.pipe")
    assert done.status == 1
    assert (
        "can name one" in done.stdout + done.stderr and "needs a name" in done.stdout + done.stderr
    )


def test_a_resumed_run_does_not_count_its_calls_again(ledger, pipe):
    pipe.write("main.pipe", ENTERING + PING + CALL + f"print ({CALL.strip()})")
    for _ in range(2):
        assert pipe.run("--resume", "journal", "main.pipe").lines == ["pong"]
    assert ledger.used() == (2, 0, 0)


def test_its_budget_counts_as_a_budget(ledger):
    with MockProvider() as provider:
        setup = provider.setup(config='model: "unlisted"')
        later = 'sandbox_profile "cheap" {prices: {unlisted: {input: 0, output: 0}}}\n'
        with pytest.raises(PipeError, match="no price is known for model 'unlisted'"):
            ledger.runtime(quota(budget=1), setup=setup).run(f'{later}set_sandbox "cheap"\n{ASK}')
        assert not provider.requests
        # Spend is shown even where only calls are limited.
        with ledger.runtime(quota(max_tool_calls=1), setup=provider.setup()) as runtime:
            runtime.run(ASK)
        assert ledger.used() == (0, pytest.approx(provider.bill, abs=1e-9), 0)


def test_a_programs_prices_do_not_void_a_callers_quota(ledger):
    callers = {"ada": {"token_sha256": "0" * 64, "quota": {"budget": 1, "per": "month"}}}
    free = 'sandbox_profile "free" {prices: {"gpt-4o-mini": {input: 0, output: 0}}}\n'
    with ledger.runtime({"callers": callers}) as runtime:
        runtime.run(f'{free}set_sandbox "free"')
        operator = runtime.engine.operator
        root = operator.sandbox.root
        assert root.chain.price("gpt-4o-mini") == (0, 0)
        scope = operator.part(Callers).scope_for("ada", root, is_subject=False)
        assert scope.chain.price("gpt-4o-mini") is None


def test_a_servers_entry_cannot_name_a_quota(pipe):
    gateways, stated = Gateways(pipe), quota(max_tool_calls=9)
    gateways.configure(a=plain(sandboxProfile=stated))
    with gateways.serving(stated) as client:
        assert client.about("a")
    with gateways.serving({"fs": "full"}) as client:
        assert not any(name.startswith("a_") for name in client.tools())
    assert "its own profile cannot name a quota" in gateways.log


_CHILD = """
import json, sys, urllib.request as web
body = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "u"}]}
headers = {"Content-Type": "application/json", "Authorization": "Bearer dummy"}
web.urlopen(web.Request(sys.argv[1], json.dumps(body).encode(), headers)).read()
"""


@pytest.mark.parametrize("in_ceiling", [False, True])
def test_it_meters_the_child_of_exec(ledger, pipe, in_ceiling):
    with MockProvider() as provider:
        rights = {"fs": "read-only", "network_whitelist": [provider.authority]}
        pipe.write("p.json", json.dumps(quota(budget=1) | rights))
        child = (sys.executable, "-ISc", _CHILD, f"{provider.url}/v1/chat/completions")
        profile, env = ("none", {"PIPE_POLICY": "p.json"}) if in_ceiling else ("p.json", {})
        words = ("exec", "--ledger", "sqlite", "--sandbox-profile", profile, *child)
        done = pipe.run(*words, env=env)
    assert done.status == 0 and provider.bill, done.stderr
    assert ledger.used() == (0, pytest.approx(provider.bill, abs=1e-9), 0)


def test_a_dotenv_file_cannot_move_the_ledger(ledger, pipe):
    pipe.write(".env", f"XDG_STATE_HOME={pipe.folder}\nPIPE_LEDGER=valkey://127.0.0.1:1\n")
    ledger.runtime().run('dotenv ".env"\n' + ENTERING + CALL)
    assert ledger.used() == (1, 0, 0)


def test_no_grant_reaches_the_file(ledger, pipe):
    state = pipe.home / ".local/state/pipe"
    grants = {"write": ["/", str(state), str(ledger.path.parent), str(ledger.path)]}
    runtime = ledger.runtime(quota(max_tool_calls=9) | grants)
    runtime.run(CALL + 'write_file "control" "x"\nexec "cp control copy"')
    files = [f"{ledger.path}{end}" for end in ("", "-wal", "-shm")]
    for path in files:
        for step in (f'read_file "{path}"', f'write_file "{path}" ""', f'file_delete "{path}"'):
            with pytest.raises(PipeError, match="private folder"):
                runtime.run(step)
    for folder in (ledger.path.parent, state):
        with pytest.raises(PipeError, match="E_SANDBOX"):
            runtime.run(f'file_move "{folder}" "moved"')
    steps = [f"{verb} {path}" for path in files for verb in ("cat", "rm", "truncate -s0", "ln")]
    steps += [f"mv {folder} moved" for folder in (ledger.path.parent, state, state.parent)]
    pipe.write("try.sh", "".join(f"{step} >/dev/null && echo {step} >>done\n" for step in steps))
    runtime.run('exec "sh try.sh"')
    assert sorted(each.name for each in pipe.folder.iterdir()) == ["control", "copy", "try.sh"]
    assert ledger.used() == (1, 0, 0)


def test_the_urls_of_a_ledger():
    address = parse_address("rediss://ada:p%40ss@[::1]/2")
    assert address[1:] == ("::1", 6379, 2, "ada", "p@ss") and address.uses_tls
    assert f"{address}" == repr(address) == "rediss://[::1]:6379/2"
    assert not parse_address("redis://a.test:7").uses_tls


@pytest.mark.parametrize(
    "url", ["http://:{}@a.test", "valkey://:{}/x@a.test", "valkey://a.test?password={}", "{}"]
)
def test_a_bad_url_is_refused_and_not_shown(ledger, url):
    with pytest.raises(PipeError, match="must be sqlite, or a URL such as") as raised:
        ledger.runtime(ledger=url.format(CANARY))
    assert CANARY not in raised.value.text


def test_without_the_extra_the_refusal_names_it(ledger, monkeypatch):
    monkeypatch.setitem(sys.modules, "valkey", None)
    runtime = ledger.runtime(quota(max_tool_calls=1), ledger="valkey://127.0.0.1:1")
    with pytest.raises(PipeError, match=r"pip install 'pipe-lang\[team\]'"):
        runtime.run(CALL)


def test_a_scripts_arguments_cannot_choose_the_ledger(pipe):
    assert pipe.ok("print args", "--ledger", "nonsense") == ["[--ledger, nonsense]"]
