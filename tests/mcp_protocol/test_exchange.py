"""A handler's thread and the loop, in an order that real threads reach only now and then."""

from concurrent.futures import Future
from contextvars import Context
from types import SimpleNamespace

from pipe_lang.mcp.exchange import Exchange
from pipe_lang.mcp.served_call import SERVED_CALL


class OvertakenLoop:
    """The handler runs before `offload` has returned."""

    def offload(self, work, scope, **_):
        outcome = Future()
        outcome.set_result(Context().run(work))
        return outcome

    def call_soon(self, _, errand):
        errand.finished.put(None)


def test_a_handler_may_speak_to_the_client_at_once():
    def work():
        SERVED_CALL.get().progress(1, 2, None)
        return {"done": True}

    peer = SimpleNamespace(wants_progress=True, params={})
    assert Exchange(OvertakenLoop(), peer, work, None).outcome.result() == {"done": True}
