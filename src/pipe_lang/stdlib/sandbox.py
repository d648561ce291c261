"""Sandbox

[The sandbox](../sandbox.md) describes the keys of a profile and the rules for entering one.
"""

from pipe_lang.handles import Task
from pipe_lang.runtime.arguments import Callback
from pipe_lang.runtime.declaration import Effect, builtin
from pipe_lang.values import Value, settled


@builtin(Effect.SANDBOX)
def sandbox_profile(task: Task, name: str, config: dict[str, Value]) -> bool:
    """Declare a profile. It may state no more than the current scope grants."""
    task.sandbox.register(name, {key: _awaited(value) for key, value in config.items()})
    return True


@builtin(Effect.SANDBOX)
def set_sandbox(task: Task, name: str) -> bool:
    """Narrow the current scope for good, for every task that shares it or descends from it."""
    task.sandbox.enter(name)
    return True


@builtin(Effect.SANDBOX)
def with_sandbox(task: Task, name: str, function: Callback) -> Value:
    """Call a function under a further profile. Its tasks, handlers and tools stay under it."""
    with task.threads.under(task.sandbox.child_scope(name)):
        return function()


@builtin(Effect.SANDBOX, bare=True)
def sandbox_lock(task: Task, name: str | None = None) -> bool:
    """Accept no switch at all while this profile, by default the active one, is active."""
    task.sandbox.lock(name)
    return True


@builtin(Effect.SANDBOX, bare=True)
def mark_untrusted(task: Task, cause: str = "mark_untrusted") -> bool:
    """Enter each `after_untrusted` profile of the current scope, as outside data would."""
    task.marks.mark("untrusted", cause)
    return True


@builtin(Effect.SANDBOX, bare=True)
def mark_sensitive(task: Task, cause: str = "mark_sensitive") -> bool:
    """Enter each `after_sensitive` profile of the current scope, as sensitive data would."""
    task.marks.mark("sensitive", cause)
    return True


@builtin(Effect.SANDBOX)
def vouch(task: Task, text: str) -> list[str]:
    """Make the addresses and hosts in a text known, and give them. Refused after a mark."""
    return task.sandbox.vouch(text)


@builtin(Effect.SANDBOX, bare=True, lenient=True)
def budget_spent(task: Task) -> float:
    """Dollars charged since the active profile was entered, or in the whole run under `none`."""
    return task.sandbox.budget_spent()


@builtin(Effect.SANDBOX, bare=True, lenient=True)
def audit_log(task: Task) -> list[dict[str, str]]:
    """The trail so far, as a list of `{decision, detail, event, profile, time}`."""
    return list(task.trail.entries())


@builtin(Effect.SANDBOX, bare=True, lenient=True)
def sandbox_info(task: Task) -> dict[str, Value]:
    """The rights in force and what is left of each limit, as a map in which nil is no limit."""
    return task.sandbox.info(trail_always_on=task.trail.always_on)


def _awaited(value: Value, depth: int = 6) -> Value:
    """A copy without futures, as deep as any profile key goes."""
    value = settled(value)
    if depth and isinstance(value, list):
        return [_awaited(item, depth - 1) for item in value]
    if depth and isinstance(value, dict):
        return {key: _awaited(item, depth - 1) for key, item in value.items()}
    return value
