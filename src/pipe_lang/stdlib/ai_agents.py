"""AI: agents, tool loops and swarms

A round is one model request. Except in `ai_run`, the default is 5, also for a limit of 0 or less.
"""

from pipe_lang.ai.agents import Agents, Members
from pipe_lang.ai.models import Models
from pipe_lang.ai.wire import Message
from pipe_lang.errors import Fault
from pipe_lang.runtime.arguments import Callback, LooseInt, Mismatch, loose_int
from pipe_lang.runtime.declaration import Effect, builtin
from pipe_lang.values import Value, type_name

USUAL_ROUNDS = 5


@builtin(Effect.AI, lenient=True)
def agent(agents: Agents, name: str, system: str) -> str:
    """Create an agent that remembers its conversation, in place of a namesake that no wider
    scope created."""
    agents.create(name, system)
    return f"agent '{name}' created"


@builtin(Effect.AI, lenient=True)
def agent_ask(agents: Agents, name: str, message: str) -> str:
    """The agent's reply. Both turns join its history, unless the call fails."""
    return agents.ask(name, message)


@builtin(Effect.AI, lenient=True)
def agent_clear(agents: Agents, name: str) -> str:
    """Make the agent forget its conversation."""
    agents.clear(name)
    return f"agent '{name}' history cleared"


@builtin(Effect.AI)
def ai_run(models: Models, options: dict[str, Value]) -> dict[str, Value]:
    """Let the model call tools until it answers or reaches a limit, and give `{cost, messages,
    output, rounds, stop, text}`. [Agents](../agents.md) lists the options."""
    from pipe_lang.ai.run import Run

    models.check_allowed()
    return Run(models, options).outcome()


@builtin(Effect.AI, lenient=True)
def ai_with_tools(
    models: Models, system: str, user: str, max_rounds: Value = None, profile: str | None = None
) -> str:
    """Let the model call the registered tools until it answers. They run under `profile`, which
    may come in the place of `max_rounds` and can only narrow."""
    from pipe_lang.ai.tool_loop import ToolLoop

    try:
        rounds = _rounds(None if max_rounds is None else loose_int(max_rounds))
    except Mismatch:
        if not isinstance(max_rounds, str) or profile is not None:
            raise Fault(f"max_rounds must be an integer, not {type_name(max_rounds)}") from None
        rounds, profile = USUAL_ROUNDS, max_rounds
    models.check_allowed()
    task = models.task
    scope = task.sandbox.child_scope(profile) if profile else task.threads.scope
    loop = ToolLoop(models, system, [Message("user", user)], rounds, scope)
    if loop.run() == "max_rounds":
        raise Fault(f"max tool rounds ({rounds}) exceeded without final response")
    return loop.text


@builtin(Effect.AI, lenient=True)
def swarm_agent(members: Members, name: str, config: dict[str, Value]) -> bool:
    """Define a member of swarms by `{system, tools, handoff}`. The last two are lists of names."""
    members.define(name, config)
    return True


@builtin(Effect.AI, lenient=True)
def ai_swarm(
    models: Models,
    task: str,
    entry: str,
    max_rounds: LooseInt | None = None,
    on_progress: Callback | None = None,
    round_check: Callback | None = None,
) -> Value:
    """Let agents work on a task, handing it to one another, and give the final text."""
    return _swarm(models, task, entry, max_rounds, on_progress, round_check)["content"]


@builtin(Effect.AI, lenient=True)
def ai_swarm_trace(
    models: Models,
    task: str,
    entry: str,
    max_rounds: LooseInt | None = None,
    on_progress: Callback | None = None,
    round_check: Callback | None = None,
) -> Value:
    """Like `ai_swarm`, but gives `{content, path, rounds}`."""
    outcome = _swarm(models, task, entry, max_rounds, on_progress, round_check)
    return {key: outcome[key] for key in ("content", "path", "rounds")}


@builtin(Effect.AI, lenient=True)
def ai_swarm_stream(
    models: Models,
    task: str,
    entry: str,
    max_rounds: LooseInt | None,
    on_progress: Callback | None,
    round_check: Callback | None = None,
) -> Value:
    """Like `ai_swarm_trace`, plus `abort_reason` and `aborted`. `on_progress` gets `agent event
    detail args_json round max_rounds`; `round_check` may give `{abort, abort_reason, inject}`."""
    return _swarm(models, task, entry, max_rounds, on_progress, round_check)


def _swarm(
    models: Models,
    task: str,
    entry: str,
    max_rounds: int | None,
    on_progress: Callback | None,
    round_check: Callback | None,
) -> dict[str, Value]:
    from pipe_lang.ai.swarm import Swarm

    models.check_allowed()
    return Swarm(models, task, entry, _rounds(max_rounds), on_progress, round_check).outcome()


def _rounds(asked: int | None) -> int:
    return asked if asked and asked > 0 else USUAL_ROUNDS
