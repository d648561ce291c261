"""A launch plan that makes the supervisor report what it allows, for `pipe learn`."""

from collections.abc import Iterable

from pipe_lang.core.policy.launch_plan import Plan


def watched(plan: Plan, needed: Iterable[str]) -> Plan:
    """`needed` is what the child may read under any profile."""
    plan = plan._replace(watched_beyond=tuple(sorted(needed)))
    # With a list, each look-up and address comes to the gate, which still allows what it did.
    connect, listen = ("listed" if each == "all" else each for each in (plan.connect, plan.listen))
    return plan._replace(connect=connect, listen=listen)
