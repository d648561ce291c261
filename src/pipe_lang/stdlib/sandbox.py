"""Sandbox

[The sandbox](sandbox.md) describes the keys of a profile and the rules for entering one.
"""

from pipe_lang.host.host import Host
from pipe_lang.runtime.arguments import Callback
from pipe_lang.runtime.declaration import Effect, builtin
from pipe_lang.values import Value, settled


@builtin(Effect.SANDBOX)
def sandbox_profile(host: Host, name: str, config: dict[str, Value]) -> bool:
    """Declare a profile. It may state no more than the current scope grants."""
    host.sandbox.register(name, {key: _awaited(value) for key, value in config.items()})
    return True


@builtin(Effect.SANDBOX)
def set_sandbox(host: Host, name: str) -> bool:
    """Narrow the current scope for good, for every task that shares it or descends from it."""
    host.sandbox.enter(name)
    return True


@builtin(Effect.SANDBOX)
def with_sandbox(host: Host, name: str, function: Callback) -> Value:
    """Call a function under a further profile. Its tasks, handlers and tools stay under it."""
    return host.threads.under(host.sandbox.child_scope(name)).run(function)


@builtin(Effect.SANDBOX, bare=True)
def sandbox_lock(host: Host, name: str | None = None) -> bool:
    """Accept no switch at all while this profile, by default the active one, is active."""
    host.sandbox.lock(name)
    return True


@builtin(Effect.SANDBOX, bare=True, lenient=True)
def budget_spent(host: Host) -> float:
    """Dollars charged since the active profile was entered, or in the whole run under `none`."""
    return host.sandbox.budget_spent()


@builtin(Effect.SANDBOX, bare=True, lenient=True)
def audit_log(host: Host) -> list[dict[str, str]]:
    """The trail so far, as a list of `{decision, detail, event, profile, time}`."""
    return list(host.trail.entries())


@builtin(Effect.SANDBOX, bare=True, lenient=True)
def sandbox_info(host: Host) -> dict[str, Value]:
    """The rights in force and what is left of each limit, as a map in which nil is no limit."""
    return host.sandbox.info(trail_always_on=host.trail.always_on)


def _awaited(value: Value, depth: int = 4) -> Value:
    """A copy without futures, as deep as any profile key goes."""
    value = settled(value)
    if depth and isinstance(value, list):
        return [_awaited(item, depth - 1) for item in value]
    if depth and isinstance(value, dict):
        return {key: _awaited(item, depth - 1) for key, item in value.items()}
    return value
