"""Decisions that no loopback test can reach: addresses elsewhere, and the ledger under load."""

import threading

import pytest

from pipe_lang.core.policy.hosts import HostRule, Target, normal_host
from pipe_lang.core.policy.keys.spend import Price
from pipe_lang.core.policy.ledger import Ledger
from pipe_lang.core.policy.network_access import Connection
from pipe_lang.core.policy.paths import parse_globs
from pipe_lang.core.policy.profile import Profile
from pipe_lang.core.policy.ratchet import Ratchet
from pipe_lang.core.policy.scope import Chain
from pipe_lang.errors import Refusal


def chain_of(*profiles):
    chain, ratchet = Chain(), Ratchet("/w")
    for profile in profiles:
        chain = Chain((*chain, ratchet.entry_for(profile, chain)))
    return chain


@pytest.mark.parametrize(
    ("address", "is_refused"),
    [
        *((a, True) for a in ("10.0.0.1", "192.168.1.1", "169.254.1.1", "100.64.0.1", "0.0.0.0")),
        *((a, True) for a in ("::1", "fe80::1", "fd00::1", "64:ff9b::a00:1", "2002:a00:1::")),
        *((a, False) for a in ("93.184.216.34", "2606:2800::1", "64:ff9b::5db8:d822")),
    ],
)
def test_a_subdomain_may_resolve_only_to_public_addresses(address, is_refused):
    chain = chain_of(Profile("p", network_whitelist=(HostRule("api.test"),)))

    def refusal(host):
        return Connection("", Target(host, 443), addresses=(address,)).refusal(chain)

    assert (refusal("x.api.test") is not None) == is_refused
    assert refusal("api.test") is None


@pytest.mark.parametrize(
    ("glob", "matching", "others"),
    [
        ("*.pem", ["/w/a.pem", "/w/.pem", "/w/a.pem/x"], ["/w/d/a.pem", "/x/a.pem", "/w/a.pem2"]),
        ("**/.env*", ["/w/.env", "/w/a\nb/.env.local", "/x/.env"], ["/w/a.env"]),
        ("a/**/k", ["/w/a/k", "/w/a/b/c/k"], ["/w/b/k", "/w/ak"]),
        ("app/[id]/k", ["/w/app/[id]/k", "/w/app/i/k"], ["/w/app/x/k"]),
        ("../*.{key,p12}", ["/a.key", "/a.p12"], ["/w/a.key"]),
    ],
)
def test_globs(glob, matching, others):
    globs = parse_globs(glob, "/w", str)
    assert [path for path in matching + others if any(g.matches(path) for g in globs)] == matching


def test_globs_ignore_case_only_where_the_file_system_does():
    matches = [parse_globs("**/.env", "/w", str, fold_case=f)[0].matches("/W/.ENV") for f in (0, 1)]
    assert matches == [False, True]


def test_a_price_stated_after_a_budget_is_ignored():
    real, free = {"m": Price(1, 1)}, {"m": Price(0, 0), "n": Price(0, 0)}
    chain = chain_of(Profile("a", budget=1, prices=real), Profile("b", prices=free))
    assert (chain.price("m"), chain.price("n")) == (Price(1, 1), None)
    assert chain_of(Profile("a"), Profile("b", budget=1, prices=free)).price("n") == Price(0, 0)


@pytest.mark.parametrize(("cost", "finished"), [(1.0, 5), (0.125, 33)])
def test_concurrent_spending_never_passes_any_budget_in_the_chain(cost, finished):
    ledger, chain = Ledger(), chain_of(Profile("outer", budget=5), Profile("inner", budget=9))
    outcomes = []

    def spend():
        try:
            ledger.settle(ledger.reserve(chain, 1, 1), cost)
            outcomes.append(True)
        except Refusal as refusal:
            outcomes.append(refusal.text)

    threads = [threading.Thread(target=spend) for _ in range(40)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert outcomes.count(True) == finished
    assert all(
        o is True or "budget exceeded (5.0000 USD) in profile 'outer'" in o for o in outcomes
    )
    assert chain[0].spent == chain[1].spent == ledger.total_spent == finished * cost


@pytest.mark.parametrize("host", ["::8%2..", "::5%6:1].0"])
def test_an_ipv6_zone_must_be_an_interfaces_name(host):
    with pytest.raises(ValueError, match="zone"):
        normal_host(host)
    assert normal_host("[FE80::1%eth0.2]") == "fe80::1%eth0.2"
