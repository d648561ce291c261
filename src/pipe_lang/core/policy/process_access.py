"""The decision on starting a program."""

from pipe_lang.core.policy.scope import Chain
from pipe_lang.errors import Refusal
from pipe_lang.records import Record


def forbids_shell(chain: Chain) -> bool:
    """Under a whitelist a command is split into words, since a shell could start anything."""
    return any(entry.profile.exec_whitelist for entry in chain)


class ProcessStart(Record):
    # The command line, for people.
    detail: str
    # Its first word, and the program that this resolved to.
    word: str
    path: str | None

    def refusal(self, chain: Chain) -> Refusal | None:
        for entry in chain.by_blame:
            if entry.profile.exec is False:
                return Refusal(
                    f"exec blocked by profile '{entry.name}'", "set exec: true to allow it"
                )
            whitelist = entry.profile.exec_whitelist
            # A listed program that is not installed fails later, as one that cannot be found.
            if whitelist and not any(
                program.path == self.path if self.path else program.name == self.word
                for program in whitelist
            ):
                return Refusal(
                    f"command '{self.detail}' ({self.word}) not in exec whitelist of profile "
                    f"'{entry.name}'",
                    f'add "{self.word}" to exec_whitelist to allow it',
                )
        return None


def command_words(command: str) -> list[str]:
    """Split as a shell would, and do nothing else that a shell does. Raises ValueError."""
    import shlex

    return shlex.split(command)
