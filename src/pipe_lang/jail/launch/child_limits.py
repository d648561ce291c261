"""Holding children to `max_seconds` and `max_memory`."""

import sys
import threading

from pipe_lang.core.policy.keys.limits import least_memory
from pipe_lang.core.policy.scope import Chain
from pipe_lang.core.state import Core
from pipe_lang.errors import Refusal
from pipe_lang.jail.launch.child import Child


class ChildLimits:
    """A child ends when its scope runs out, and the children of a profile share its memory."""

    def __init__(self, core: Core) -> None:
        self._core = core
        # Each with its name, and the chain that it started under.
        self._children: dict[Child, tuple[str, Chain]] = {}
        self._ending = threading.Lock()
        core.sandbox.on_spent.append(self._end_those_spent)

    def check(self, event: str, name: str, chain: Chain) -> None:
        """Refuse a child whose memory could not be measured."""
        if least_memory(chain) and sys.platform != "linux":
            if least_memory(chain.ceilings):
                chain = chain.ceilings
            if chain.active().ceiling or not self._core.options.unconfined_children:
                refusal = Refusal(
                    f"'{name}' cannot be held to max_memory of profile '{chain.active_name}' here",
                    "that needs Linux; leave the key out, or pass --unconfined-children",
                )
                self._core.gate.refuse(event, name, refusal)
            self._core.gate.record("unconfined_child", f"{name} (max_memory needs Linux)")

    def hold(self, child: Child, name: str, chain: Chain) -> None:
        child.used_under = chain
        self._children[child] = (name, chain)
        self._forget_gone()
        if most := least_memory(chain):
            child.measure(most, lambda: self._check_memory(chain))

    def _forget_gone(self) -> None:
        for child in self._children.copy():
            if child.is_gone:
                self._children.pop(child, None)

    def _end_those_spent(self) -> None:
        self._forget_gone()
        if limits := self._core.sandbox.limits:
            for child in self._children.copy():
                if spent := limits.spent_in(child.used_under.joined(child.declared_in.chain)):
                    with self._ending:
                        self._end(child, spent.refusal)

    def _check_memory(self, chain: Chain) -> None:
        with self._ending:
            for entry in chain:
                sharing = [
                    child
                    for child, (_, its) in self._children.copy().items()
                    # By its order, since each caller's chain may hold a copy of the entry.
                    if any(each.order == entry.order for each in its)
                    and not (child.is_gone or child.ended_by)
                ]
                most = entry.profile.max_memory
                if most and sum(child.memory for child in sharing) > most:
                    largest = max(sharing, key=lambda child: child.memory)
                    self._end(largest, entry.profile.exceeded("max_memory"))

    def _end(self, child: Child, refusal: Refusal) -> None:
        limits, known = self._core.sandbox.limits, self._children.get(child)
        if limits and known and not child.ended_by:
            child.ended_by = refusal.text
            # The lock keeps whoever waits for the child from closing the trail before this entry.
            with self._core.trail.lock:
                child.kill()
                limits.record(refusal, f"ended '{known[0]}'", known[1])
