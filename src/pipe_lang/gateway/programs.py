"""Finding the programs that a login shell or a version manager's shim would choose.

Both choose by files in the user's home, which a confined server does not have: they would fall back
on the system's program without a word. So they are asked beforehand, in a jail that can read the
user's files but has no network and writes nothing.
"""

import posixpath
import re
import shlex

from pipe_lang.core.locations import real_path
from pipe_lang.core.policy.profile import Profile
from pipe_lang.core.policy.runners import FOR_NODE, run_of
from pipe_lang.errors import Fault
from pipe_lang.gateway.entries import Local
from pipe_lang.handles import Operator
from pipe_lang.jail.launch.needs import beginning
from pipe_lang.jail.processes import Processes

_ASKING = Profile("lookup", read=("/",), network=False, listen=(), timeout=20)
_SHIMS = re.compile(r"(.*?(asdf|mise|pyenv|nodenv|rbenv)[^/]*)/shims|(.*(volta))/bin")
_SETTING = re.compile(r"(?:ASDF|MISE|PYENV|NODENV|RBENV|VOLTA|NVM|FNM|XDG)_.+|ZDOTDIR|USER")
_SHELLS = ("sh", "bash", "dash", "zsh")
_MARK = "pipe-answer:"


class Programs:
    def __init__(self, operator: Operator) -> None:
        self._operator = operator
        self._environment = operator.environment
        self._answers: dict[tuple[str, ...], str] = {}

    def resolved(self, target: Local) -> Local:
        """The same server, with no such choice left to be made in its jail. Raises Fault."""
        argv, folder = list(target.argv), target.folder
        search = given = target.variables.get("PATH") or self._environment.of_host.get("PATH", "")
        if login := self._through_login_shell(argv):
            flags, argv = login
            search = self._ask(folder, target.argv[0], *flags, "-c", f'echo "{_MARK}$PATH"')
        is_line = posixpath.basename(argv[0]) in _SHELLS and argv[1:2] == ["-c"]
        words = re.findall(r"[\w./@+-]+", "".join(argv[2:3])) if is_line else argv[:1]
        for word in words:
            if not (found := self._environment.find_program(word, search)):
                continue
            if program := self._behind_shim(found, folder):
                search = _ahead_of_shim(program, found, search)
            if not is_line and (program or login):
                argv[0] = program or found
            # A script's own interpreter is looked up as well, and so is that of a package.
            named = re.findall(r"^#! ?/usr/bin/env (?:-S )?(\S+)", beginning(program or found))
            if run := not is_line and run_of(argv):
                named = ["node" if run.kind in FOR_NODE else "python3"]
            for name in named:
                shim = self._environment.find_program(name, search)
                if shim and (interpreter := self._behind_shim(shim, folder)):
                    search = _ahead_of_shim(interpreter, shim, search)
        variables = target.variables | ({"PATH": search} if search != given else {})
        return Local(tuple(argv), variables, folder)

    def _through_login_shell(self, argv: list[str]) -> tuple[list[str], list[str]] | None:
        """The flags that make a shell read the user's files, and the command without them."""
        count = next((n for n, w in enumerate(argv) if re.fullmatch(r"-[lie]*c[lie]*", w)), 0)
        flags = "".join(argv[1 : count + 1]).replace("--login", "l").replace("--interactive", "i")
        reading = [f"-{letter}" for letter in "li" if letter in flags]
        shell, rest = posixpath.basename(argv[0]), argv[count + 1 :]
        if shell not in _SHELLS or not (rest and re.fullmatch(r"[-liec]+", flags)):
            return None
        # Zsh reads ~/.zshenv whatever its flags.
        if not (reading or shell == "zsh"):
            return None
        # Asking runs it with the right to read everything, so it must be no stranger's program.
        find = self._environment.find_program
        if find(argv[0]) not in (find(shell), find(f"/bin/{shell}")):
            raise Fault(f"the login shell {argv[0]} is not the system's; name the server's program")
        words = rest[0].removeprefix("exec ").split()
        is_plain = words and shlex.join(words) == " ".join(words) and "=" not in words[0]
        if is_plain and "\n" not in rest[0]:
            return reading, words
        return reading, [argv[0], "-c", "set -e; " * ("e" in flags) + rest[0], *rest[1:]]

    def _behind_shim(self, program: str, folder: str) -> str | None:
        place, name = posixpath.dirname(program), posixpath.basename(program)
        if not (shims := _SHIMS.fullmatch(place)):
            return None
        top, manager = shims[1] or shims[3], shims[2] or shims[4]
        home, find = self._environment.home, self._environment.find_program
        if name == manager:
            return None
        tool = find(manager) or find(manager, f"{home}/.{manager}/bin:{home}/.local/bin")
        if not tool:
            raise Fault(f"{program} is a shim, but {manager} is not on the PATH; name the program")
        line = f'found=$({shlex.join([tool, "which", name])}) && echo "{_MARK}$found"'
        answer = self._ask(folder, "sh", "-c", line)
        if not (answer.startswith("/") and find(answer)) or answer.startswith(f"{top}/shims/"):
            raise Fault(f"{manager} gives no program for the shim {program}; name the program")
        return answer

    def _ask(self, folder: str, *argv: str) -> str:
        """No variable of the entry is passed, since some make a shell run a file."""
        if (key := (folder, *argv)) not in self._answers:
            environment = self._environment
            settings = [f"{n}={v}" for n, v in environment.of_host.items() if _SETTING.fullmatch(n)]
            command = shlex.join(["env", f"HOME={environment.home}", *settings, *argv])
            with self._operator.sandbox.narrowed(_ASKING):
                processes = self._operator.part(Processes)
                error, output, _ = processes.run(f"cd {shlex.quote(folder)} && {command}")
            if error or _MARK not in output:
                raise Fault(f"cannot tell which program its command means: {output[-500:].strip()}")
            self._answers[key] = output.rpartition(_MARK)[2].partition("\n")[0]
        return self._answers[key]


def _ahead_of_shim(program: str, shim: str, search: str) -> str:
    """A PATH with the program's folder in the place of the shim's, which moves back by one."""
    folders = search.split(":")
    real = [real_path(each) if each.startswith("/") else each for each in folders]
    shims = posixpath.dirname(shim)
    folders.insert(real.index(shims) if shims in real else 0, posixpath.dirname(program))
    return ":".join(folders)
