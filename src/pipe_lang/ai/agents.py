"""What a program registers by name: agents that remember a conversation, and members of swarms."""

from collections.abc import Mapping
from typing import Generic, NamedTuple, TypeVar

from pipe_lang.ai.chat import complete
from pipe_lang.ai.models import Models
from pipe_lang.ai.settings import has_ai_right
from pipe_lang.ai.wire import Message
from pipe_lang.core.policy.scope import Scope
from pipe_lang.errors import Fault, Refusal
from pipe_lang.runtime.context import Context, Service
from pipe_lang.values import Value, settled

T = TypeVar("T")


class _Registry(Service, Generic[T]):
    """A name is replaced only by code under no profile that its registrant was free of."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.by_name: dict[str, T] = {}
        self._owners: dict[str, Scope] = {}

    def names_in_scope(self) -> list[str]:
        """Those registered by the calling scope or a wider one."""
        links = set(self.task.gate.chain)
        return [
            name for name, owner in self._owners.copy().items() if links.issuperset(owner.chain)
        ]

    def _register(self, event: str, name: str, value: T) -> None:
        self._check_owner(event, name)
        self._owners[name], self.by_name[name] = self.task.threads.scope, value

    def _check_owner(self, event: str, name: str) -> None:
        owner = self._owners.setdefault(name, self.task.threads.scope)
        shared = {entry.profile for entry in owner.chain}
        for entry in self.task.gate.chain:
            if entry.profile not in shared:
                refusal = Refusal(
                    f"agent '{name}' was registered outside profile '{entry.name}', "
                    "and cannot be changed inside it",
                    "choose another name",
                )
                self.task.gate.refuse(event, name, refusal)


class _Agent(NamedTuple):
    system: str
    history: list[Message]


class Agents(_Registry[_Agent]):
    def create(self, name: str, system: str) -> None:
        self.context.service(Models).check_allowed()
        self._register("agent", name, _Agent(system, []))

    def ask(self, name: str, text: str) -> str:
        self.context.service(Models).check_allowed()
        system, history = self._named(name)
        question = Message("user", text)
        answer = complete(self.context, system, [*history, question])
        # In one step, so that the turns of two tasks do not interleave.
        history.extend((question, Message("assistant", answer)))
        return answer

    def clear(self, name: str) -> None:
        """Whoever may talk to an agent shapes its history already, and so may clear it."""
        system = self._named(name).system
        if not has_ai_right(self.task):
            self._check_owner("agent_clear", name)
        self.by_name[name] = _Agent(system, [])

    def _named(self, name: str) -> _Agent:
        if name not in self.by_name:
            raise Fault(f"unknown agent '{name}'; create it with agent")
        return self.by_name[name]


class Member(NamedTuple):
    system: str
    tools: tuple[str, ...]
    handoff: tuple[str, ...]


class Members(_Registry[Member]):
    def define(self, name: str, config: Mapping[str, Value]) -> None:
        for key in config:
            if key not in Member._fields:
                raise Fault(f"unknown key '{key}'; the keys are {', '.join(Member._fields)}")
        system = settled(config.get("system"))
        if not isinstance(system, str) or not system.strip():
            raise Fault("system must be a string, and not empty")
        member = Member(system, _names(config, "tools"), _names(config, "handoff"))
        self._register("swarm_agent", name, member)


def _names(config: Mapping[str, Value], key: str) -> tuple[str, ...]:
    listed = settled(config.get(key, []))
    if isinstance(listed, list):
        names = [name for name in map(settled, listed) if isinstance(name, str)]
        if len(names) == len(listed):
            return tuple(dict.fromkeys(names))
    raise Fault(f"{key} must be a list of names")
