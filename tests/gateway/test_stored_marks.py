"""The gateway starts untrusted, and its sensitive mark outlasts a connection."""

import json
import time

import pytest
from support.command import ROOT
from support.gateway import plain
from support.jail import eventually

from pipe_lang.gateway import reloading

PROFILE = {
    "write": ["."],
    "network": True,
    "sensitive": {"paths": ["private"]},
    "after_untrusted": {"tools": {"deny": ["*_die"]}},
    "after_sensitive": {"network": False},
}


def stored(pipe):
    (path,) = pipe.home.glob("**/private/marks/*.json")
    return path


def test_a_servers_read_narrows_all_until_the_marks_are_reset(gateway, pipe, web, monkeypatch):
    monkeypatch.setattr(reloading, "WATCH_SECONDS", 0.05)
    port = int(web.url.rpartition(":")[2])
    pipe.write("private/key", "canary")
    gateway.configure(a=plain(), b=plain())
    with gateway.serving(PROFILE) as client:
        assert "after_untrusted" in client.fails("a_die")
        client.ok("b_connect", port=port)
        first = client.about("b")["pid"]
        assert client.ok("a_read", path="private/key") == "canary"
        assert "after_sensitive" in client.fails("b_connect", port=port)
        assert client.about("b")["pid"] == first

        changed = PROFILE | {"after_untrusted": {"tools": {"deny": ["*_spew"]}}}
        pipe.write("../profile.json", json.dumps(changed))
        assert eventually(lambda: "is now in force" in gateway.log)
        assert "after_untrusted" in client.fails("a_spew", mib=0)
        assert "after_sensitive" in client.fails("b_connect", port=port)
    with gateway.serving(PROFILE) as client:
        assert "after_sensitive" in client.fails("b_connect", port=port)
    assert "--reset-marks" in gateway.log
    assert len(web.requests) == 1
    reset = pipe.run("gateway", gateway.config, "--reset-marks")
    assert "private/key') is lifted" in reset.stderr
    with gateway.serving(PROFILE) as client:
        client.ok("b_connect", port=port)


@pytest.mark.parametrize(("hours", "holds"), [(11, True), (13, False), (None, True)])
def test_a_stored_mark_lapses_when_idle_but_not_when_damaged(gateway, pipe, hours, holds):
    from pipe_lang.gateway.marks import GatewayMarks

    sample = json.loads((ROOT / "tests/samples/marks-v1.json").read_text())
    sample["sensitive"]["used"] = int(time.time()) - (hours or 0) * 3600
    gateway.configure(a=plain())
    with gateway.setup() as (_, setup), setup.operator.threads.under(setup.operator.sandbox.root):
        sandbox = setup.operator.sandbox
        GatewayMarks(setup).reset()
        stored(pipe).write_text(json.dumps(sample) if hours else '{"version": 1, "sens')
        sandbox.impose(sandbox.parse("p", PROFILE))
        GatewayMarks(setup).start([])
        assert sandbox.info(trail_always_on=False)["network"] is not holds
