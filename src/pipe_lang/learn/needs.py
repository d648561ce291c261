"""What one run needed, noted from the requests that the gate admitted."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace

from pipe_lang.core.policy.file_access import ChildFile, FileAccess
from pipe_lang.core.policy.hosts import ListenRule, Target
from pipe_lang.core.policy.keys.spend import Price
from pipe_lang.core.policy.ledger import Reserving
from pipe_lang.core.policy.network_access import Connection, Listening, ModelCall
from pipe_lang.core.policy.process_access import ProcessStart, command_words, forbids_shell
from pipe_lang.core.policy.scope import Chain, ProfileEntry
from pipe_lang.core.policy.secrets import Secrets
from pipe_lang.core.policy.tool_access import ToolCall

# What `command_words` reads just as a shell does: plain words, and quotes that expand nothing.
_PLAIN_COMMAND = re.compile(r"""(?:[\w \t@%+=:,./^-]|'[^']*'|"[^"$`\\]*"|(?<=\w)[~#])*""")


@dataclass
class Needs:
    # One request for each real path, and for writing or not.
    files: dict[tuple[str, bool], FileAccess] = field(default_factory=dict)
    child_files: Counter[ChildFile] = field(default_factory=Counter)
    # One request for each host and port, and for needing the network right or not.
    connections: dict[tuple[Target, bool], Connection] = field(default_factory=dict)
    looked_up: set[str] = field(default_factory=set)
    listening: set[ListenRule] = field(default_factory=set)
    # Each first word, and its command if a shell ran it.
    programs: dict[str, str] = field(default_factory=dict)
    shell_commands: list[str] = field(default_factory=list)
    variables: set[str] = field(default_factory=set)
    secrets: Secrets = field(default_factory=dict)
    tool_calls: Counter[str] = field(default_factory=Counter)
    calls_models: bool = False
    largest_reservation: float = 0.0
    unpriced_models: set[str] = field(default_factory=set)
    prices: dict[str, Price] = field(default_factory=dict)
    # The profiles that the program declared or entered, which must stay subsets of ours.
    own_profiles: dict[str, ProfileEntry] = field(default_factory=dict)

    @property
    def starts_programs(self) -> bool:
        return bool(self.programs or self.shell_commands)

    def note(self, event: str, fact: object, chain: Chain) -> None:
        match fact:
            case FileAccess() if not fact.is_module:
                self.files.setdefault((fact.real, fact.write), fact)
            case ChildFile():
                self.child_files[fact] += 1
            case Connection() if event == "child_lookup":
                self.looked_up.add(fact.target.host)
            case Connection():
                # For a provider's own origin, or the operator's, `ai` is enough.
                needs_network = fact.origin_set_under is None or bool(fact.origin_set_under)
                self.connections[replace(fact.target, path=None), needs_network] = fact
            case Listening():
                self.listening.add(fact.address)
            case ProcessStart():
                self._note_start(event, fact, chain)
            case ToolCall():
                self.tool_calls[fact.tool.name] += 1
            case ModelCall():
                self.calls_models = True
            case Reserving(model, None):
                self.unpriced_models.add(model)
            case Reserving(model, (int() | float()) as dollars):
                self.largest_reservation = max(self.largest_reservation, dollars)
                if price := chain.price(model):
                    self.prices[model] = price

    def _note_start(self, event: str, start: ProcessStart, chain: Chain) -> None:
        if event == "mcp_use_stdio" or forbids_shell(chain):
            self.programs.setdefault(start.word, "")
        elif word := plain_first_word(start.detail):
            self.programs[word] = start.detail
        else:
            self.shell_commands[:] = self.shell_commands or [start.detail]


def plain_first_word(command: str) -> str | None:
    """The program that a command starts, if it does the same without a shell."""
    words = command_words(command) if _PLAIN_COMMAND.fullmatch(command) else []
    # The shell's own `echo` reads backslashes, and the program of that name does not.
    if not words or "=" in words[0] or (words[0] == "echo" and "\\" in command):
        return None
    return words[0]
