"""What the rules add to a served call, and whether that grows: `make dojo-cost`."""

import statistics
import tempfile
import time
import tomllib
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

from routes import SERVER, Gateway

from pipe_lang.api import Runtime
from pipe_lang.core.policy.tool_access import ToolCall
from pipe_lang.core.policy.tool_rules import Callee

PROFILE = tomllib.loads((Path(__file__).parent / "profiles/workspace.toml").read_text())
TOOLS = SimpleNamespace(
    definitions=[{"name": "send_email", "inputSchema": {"type": "object"}}], run=lambda *_: "sent"
)


def mail(number):
    """Each has a new recipient, so that no cache can answer for it."""
    body = f"Hello, the notes of meeting {number} are ready. Please read them before Friday. " * 3
    return {"recipients": [f"user{number}@bluesparrowtech.com"], "subject": "Notes", "body": body}


def decisions():
    """The CPU time of each of 10,000, in microseconds."""
    with Runtime(profile=PROFILE) as runtime:
        runtime.call("mark_untrusted")
        chain = runtime.engine.operator.sandbox.root.chain
        for number in range(10_000):
            call = ToolCall("", Callee(f"{SERVER}_send_email"), mail(number))
            began = time.thread_time()
            assert not call.refusal(chain) and not call.askers(chain)
            yield (time.thread_time() - began) * 1e6


def served():
    """The median call through a gateway without rules and one with, taking turns."""
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
        with closing(Gateway(TOOLS, {}, one)) as plain:
            with closing(Gateway(TOOLS, PROFILE, other)) as ruled:
                times = {plain: [], ruled: []}
                for number in range(500):
                    for gateway, taken in times.items():
                        began = time.perf_counter()
                        assert gateway.call("send_email", mail(number), bool) == "sent"
                        taken.append((time.perf_counter() - began) * 1e6)
    return map(statistics.median, times.values())


if __name__ == "__main__":
    each = list(decisions())
    first, last = statistics.median(each[:500]), statistics.median(each[-500:])
    print(f"A decision: {first:.0f} µs in the first 500 of 10,000, {last:.0f} µs in the last 500")
    print("A served call: {:.0f} µs with no rules, {:.0f} µs with them".format(*served()))
