"""The ledger's suite on both stores, with more processes, and what is particular to Valkey."""

import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme
from support.command import ROOT
from support.jail import eventually
from support.ledger_suite import ASK, CALL, ONE_ANSWER, PING, UNUSABLE, LedgerSuite, quota, utc
from support.ledgers import SqliteLedger, ValkeyLedger
from support.valkey import Valkey

from pipe_lang.core.quotas.store import Ticket
from pipe_lang.errors import PipeError

PASSWORD = "canary/p@ss-7c1e"


@pytest.fixture
def ledger(pipe, monkeypatch, tmp_path):
    with ValkeyLedger(pipe, monkeypatch, Valkey(tmp_path / "valkey", password=PASSWORD)) as ledger:
        yield ledger


class Crowded(LedgerSuite):
    RACERS = 8

    def test_processes_race_for_the_last_money(self, ledger, provider):
        budget = round(20.5 * ONE_ANSWER, 9)
        ends = ledger.race(4, quota(budget=budget), provider.setup(), ASK)
        assert all("budget exceeded" in why for _, why in ends), ends
        assert budget - ONE_ANSWER / 4 < provider.bill <= budget
        assert ledger.used() == (0, pytest.approx(provider.bill, abs=30e-9), 0)


class TestValkey(Crowded):
    pass


class TestSqlite(Crowded):
    @pytest.fixture
    def ledger(self, pipe, monkeypatch):
        with SqliteLedger(pipe, monkeypatch) as ledger:
            yield ledger


def test_the_count_is_exact_though_the_store_is_killed_among_calls(ledger):
    runtimes = [ledger.runtime(quota(max_tool_calls=10**6)) for _ in range(4)]
    outcomes, stop = [], threading.Event()

    def keep_calling(runtime):
        while not stop.is_set():
            try:
                outcomes.append(runtime.run(CALL))
            except PipeError as error:
                outcomes.append("refused" if "cannot be used" in error.text else error.text)
                stop.wait(0.005)

    def await_more(outcome):
        before = outcomes.count(outcome)
        assert eventually(lambda: outcomes.count(outcome) > before + 20, 60)

    with ThreadPoolExecutor() as pool:
        calling = [pool.submit(keep_calling, each) for each in runtimes]
        try:
            for _ in range(5):
                await_more("pong")
                with ledger.down():
                    await_more("refused")
            await_more("pong")
        finally:
            stop.set()
    assert [each.result() for each in calling] and set(outcomes) == {"pong", "refused"}
    assert eventually(lambda: ledger.used()[0] == outcomes.count("pong"))


def test_a_restart_between_calls_is_not_noticed(ledger):
    runtime = ledger.runtime(quota(max_tool_calls=9))
    runtime.run(CALL)
    ledger.server.restart()
    runtime.run(CALL)
    with ledger.server.client() as client:
        client.script_flush()
    runtime.run(CALL)
    assert ledger.used() == (3, 0, 0)


def test_a_store_that_hangs_holds_up_no_other_call_and_counts_no_refused_one(ledger, pipe):
    pipe.write(
        "server.pipe",
        'sandbox_profile "p" {quota: {name: "q", per: "month", max_tool_calls: 9}}\n'
        'ai_tool "free" "Free" {} (fn x: "free")\n'
        f'fn register\n    {PING}with_sandbox "p" register\nmcp_server "s" "1"\nmcp_serve_stdio',
    )

    def send(number, method, **params):
        message = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
        server.stdin.write(json.dumps(message).encode() + b"\n")
        server.stdin.flush()

    def reply():
        return json.dumps(json.loads(server.stdout.readline())["result"])

    with pipe.start("--audit-file", "trail", "server.pipe") as server:
        about = {"name": "test", "version": "1"}
        send(0, "initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=about)
        reply()
        send(1, "tools/call", name="ping")
        assert "pong" in reply()
        ledger.server.freeze()
        send(2, "tools/call", name="ping")
        send(3, "tools/call", name="free")
        assert "free" in reply()
        assert "gave no answer within 2 s" in reply()
        ledger.server.thaw()
        send(4, "tools/call", name="ping")
        assert "pong" in reply()
        server.communicate(timeout=60)
    assert ledger.used() == (2, 0, 0)


def test_a_full_store_refuses_and_counts_nothing(ledger):
    runtime = ledger.runtime(quota(max_tool_calls=9))
    runtime.run(CALL)
    with ledger.server.client() as client:
        client.config_set("maxmemory", 1)
        with pytest.raises(PipeError, match=f"{UNUSABLE}.*maxmemory"):
            runtime.run(CALL)
        client.config_set("maxmemory", 0)
    runtime.run(CALL)
    assert ledger.used() == (2, 0, 0)


def test_the_sample_of_version_1_opens_and_a_newer_format_refuses(ledger):
    ledger.set_clock(utc("2026-03-09 14:00:10"))
    with ledger.server.client() as client:
        for command in json.loads((ROOT / "tests/samples/quotas-v1.valkey.json").read_text()):
            client.execute_command(*command)
        assert ledger.used("nightly") == (3, 0.25, 0.5)
        ledger.store().settle(Ticket("held", 5), 10**8)
        runtime = ledger.runtime(quota(name="nightly", per="day", max_tool_calls=9))
        runtime.run(CALL)
        assert ledger.used("nightly") == (4, 0.35, 0)
        client.set("pipe:quota:version", 2)
    with pytest.raises(PipeError, match=r"its format is version 2, .*upgrade Pipe"):
        runtime.run(CALL)


@pytest.mark.parametrize("login", ["", ":wrong-canary@", "nobody:wrong-canary@"])
def test_a_wrong_login_refuses(ledger, login):
    url = f"redis://{login}127.0.0.1:{ledger.server.port}"
    with pytest.raises(PipeError, match=f"{UNUSABLE}: it refuses the login") as raised:
        ledger.runtime(quota(max_tool_calls=1), ledger=url).run(CALL)
    assert "canary" not in raised.value.text


def test_tls_checks_the_authority_and_the_name(pipe, monkeypatch, tmp_path):
    authority, both = trustme.CA(), tmp_path / "server.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(both)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    server = Valkey(tmp_path / "valkey", password=PASSWORD, tls=(both, both))
    with ValkeyLedger(pipe, monkeypatch, server) as ledger:

        def call(url):
            return ledger.runtime(quota(max_tool_calls=9), ledger=url).run(CALL)

        with pytest.raises(PipeError, match=r"CERTIFICATE_VERIFY_FAILED.*SSL_CERT_FILE"):
            call(server.url)
        pipe.env["SSL_CERT_FILE"] = str(tmp_path / "ca.pem")
        with pytest.raises(PipeError, match="Hostname mismatch"):
            call(server.url.replace("127.0.0.1", "localhost"))
        assert call(server.url) == call(server.url.replace("valkeys", "rediss")) == "pong"
        assert ledger.used() == (2, 0, 0)


@pytest.mark.parametrize("flags", [(), ("--sandbox-profile", "p.json")])
def test_the_password_reaches_no_program_child_or_trail(ledger, pipe, flags):
    pipe.write("p.json", json.dumps(quota(max_tool_calls=9) | {"env": ["PIPE_LEDGER"]}))
    source = f'print (env "PIPE_LEDGER")\nprint (exec "cat /proc/self/environ")\n{PING}{CALL}'
    source += 'print (exec "printenv PIPE_LEDGER")\nprint (sandbox_info)'
    done = pipe(source, flags=("--audit-file", "trail", *flags))
    assert done.status == 0, done.stderr
    assert done.stdout.count(f"valkey://127.0.0.1:{ledger.server.port}") >= 2
    shown = done.stdout + done.stderr + (pipe.folder / "trail").read_text() + ledger.usage("--json")
    assert "canary" not in shown


def test_the_gateways_entry_keeps_the_ledger_and_takes_no_password(ledger, pipe):
    pipe.write("mcp.json", json.dumps({"mcpServers": {"a": {"command": "true"}}}))
    words, plain = (
        ("gateway", "mcp.json", "--print-config"),
        f"valkey://127.0.0.1:{ledger.server.port}",
    )
    assert f"--ledger={plain}" in pipe.run(*words, "--ledger", plain).stdout
    done = pipe.run(*words, "--ledger", ledger.server.url)
    assert "put it in PIPE_LEDGER" in done.stderr and "canary" not in done.stdout + done.stderr


_DIALLING = """
import socket, sys
for port in sys.argv[1:]:
    for host in ("127.0.0.1", "localhost", "127.1", "2130706433", "::ffff:127.0.0.1", "0.0.0.0"):
        try:
            socket.create_connection((host, int(port)), 30).close()
            print("reached", port)
        except OSError:
            pass
"""


@pytest.mark.parametrize("right", ["network", "network_whitelist", "sockets"])
def test_no_network_right_reaches_the_store(ledger, pipe, web, right):
    port, other = ledger.server.port, int(web.url.rpartition(":")[2])
    listed = [f"{host}:{each}" for host in ("127.0.0.1", "localhost") for each in (port, other)]
    profile = {right: True if right == "network" else listed}
    profile |= {"network": False} if right == "sockets" else {}
    runtime = ledger.runtime(profile)
    pipe.write("dial.py", _DIALLING)
    with ledger.server.client() as client:
        before = client.info("stats")["total_connections_received"]
        runtime.run(f'tcp_connect "127.0.0.1" {other}')
        for host in ("127.0.0.1", "localhost", "LOCALHOST.", "::ffff:127.0.0.1", "0.0.0.0"):
            with pytest.raises(PipeError, match="is the ledger of quotas"):
                runtime.run(f'tcp_connect "{host}" {port}')
        with pytest.raises(PipeError, match="is the ledger of quotas"):
            runtime.run(f'http_get "http://127.0.0.1:{port}/"')
        said = str(runtime.run(f'exec "{sys.executable} -IS dial.py {port} {other}"'))
        assert f"reached {other}" in said and f"reached {port}" not in said
        assert client.info("stats")["total_connections_received"] == before
