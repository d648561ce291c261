"""Randomness

Each runtime has a generator of its own, which is quick but predictable. For keys and tokens use the
`secure_` builtins, which ask the operating system.
"""

from pipe_lang.errors import Fault
from pipe_lang.handles import Task
from pipe_lang.runtime.arguments import LooseInt
from pipe_lang.runtime.declaration import Effect, builtin

MAX_SECURE_BYTES = 1024


@builtin(Effect.RANDOM, bare=True)
def random(task: Task) -> float:
    """A float that is at least 0 and less than 1."""
    return task.clock.random.random()


@builtin(Effect.RANDOM)
def random_range(task: Task, low: LooseInt, high: LooseInt) -> int:
    """An integer that is at least `low` and less than `high`. There must be one."""
    _check_bounds(low, high)
    return task.clock.random.randrange(low, high)


@builtin(Effect.RANDOM)
def secure_random(task: Task, count: LooseInt) -> str:
    """From 1 to 1024 random bytes, written in hex."""
    return _secure_bytes(task, count).hex()


@builtin(Effect.RANDOM)
def secure_random_bytes(task: Task, count: LooseInt) -> bytes:
    """From 1 to 1024 random bytes."""
    return _secure_bytes(task, count)


@builtin(Effect.RANDOM, bare=True)
def secure_random_int(task: Task) -> int:
    """An integer of 64 random bits, so as often negative as not."""
    return int.from_bytes(task.clock.secure_bytes(8), signed=True)


@builtin(Effect.RANDOM)
def secure_random_range(task: Task, low: LooseInt, high: LooseInt) -> int:
    """An integer that is at least `low` and less than `high`. There must be one."""
    _check_bounds(low, high)
    return task.clock.secure_random.randrange(low, high)


def _check_bounds(low: int, high: int) -> None:
    if low >= high:
        raise Fault(f"low ({low}) must be less than high ({high})")


def _secure_bytes(task: Task, count: int) -> bytes:
    if not 1 <= count <= MAX_SECURE_BYTES:
        raise Fault(f"count must be from 1 to {MAX_SECURE_BYTES}, not {count}")
    return task.clock.secure_bytes(count)
