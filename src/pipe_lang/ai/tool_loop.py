"""A model that calls tools until it has an answer."""

from pipe_lang.ai.models import Models
from pipe_lang.ai.tool_offers import Offer
from pipe_lang.ai.wire import Message, Request
from pipe_lang.core.policy.scope import Scope
from pipe_lang.errors import Fault
from pipe_lang.tools.toolbox import Toolbox


def run_tool_loop(models: Models, system: str, user: str, rounds: int, tool_scope: Scope) -> str:
    """Requests are made under the caller's scope; tools are chosen and run under `tool_scope`."""
    context, threads = models.context, models.task.threads
    history = [Message("user", user)]
    for _ in range(rounds):
        with threads.under(tool_scope):
            offer = Offer(context, context.service(Toolbox).offered())
        if not offer.specs and len(history) == 1:
            raise Fault("no tools are registered, or none may be offered; add one with ai_tool")
        reply = models.chat(Request(system, tuple(history), offer.specs))
        if not reply.tool_calls:
            return reply.text
        turn, calls = offer.read(reply, history)
        with threads.under(tool_scope):
            history += [turn, *map(offer.answer, calls)]
    raise Fault(f"max tool rounds ({rounds}) exceeded without final response")
