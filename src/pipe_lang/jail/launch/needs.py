"""Which programs a command line names, and what each must be able to read in order to run."""

import functools
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence

from pipe_lang.core.environment import Environment
from pipe_lang.core.locations import resolve
from pipe_lang.core.policy.keys.files import granted_roots
from pipe_lang.core.policy.paths import within, within_any
from pipe_lang.core.policy.scope import Chain
from pipe_lang.drivers.files.protected import OWN_SOURCE
from pipe_lang.records import NamedTuple

# Not /usr or /etc as a whole: people keep projects in /usr/src, and /etc has keys.
_SYSTEM = """
    /bin /sbin /lib /lib32 /lib64 /nix/store /usr/bin /usr/sbin /usr/lib /usr/lib32 /usr/lib64
    /usr/libexec /usr/share /usr/include /usr/local/bin /usr/local/sbin /usr/local/lib
    /usr/local/lib64 /usr/local/libexec /usr/local/share /usr/local/include
    /proc /sys/devices/system/cpu /sys/fs/cgroup /sys/kernel/mm/transparent_hugepage
    /sys/kernel/mm/hugepages
    /System /Library/Developer /Library/Frameworks /Library/Apple /private/var/db/timezone
    /private/var/select /opt/homebrew/Cellar /opt/homebrew/opt /opt/homebrew/lib /usr/local/Cellar
"""
_PUBLIC_SETTINGS = """
    ld.so.cache ld.so.conf ld.so.conf.d ld.so.preload alternatives passwd group nsswitch.conf hosts
    host.conf resolv.conf gai.conf services protocols localtime timezone locale.alias os-release
    debian_version mime.types magic terminfo fonts inputrc gitconfig gitattributes ssl/certs
    ssl/cert.pem ssl/openssl.cnf ca-certificates pki/tls/certs pki/tls/cert.pem pki/tls/openssl.cnf
    pki/ca-trust crypto-policies perl
"""
_RUNTIME_SETTINGS = re.compile(r"python[0-9.]*|java-[0-9]+-openjdk")
CA_VARIABLES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"),
    *("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO"),
)

_PROGRAM_FOLDERS = ("bin", "sbin", "shims")
_INSTALLED_PARTS = ("bin", "lib", "lib64", "libexec", "share", "include", "pyvenv.cfg")
_VERSION_MANAGER_PARTS = ("shims", "bin", "libexec", "versions", "version", "plugins", "pyenv.d")
_MAX_HOPS = 6
_MAX_BUNDLE = 4 * 1024 * 1024

INTERPRETER = re.compile(
    r"(?:python|pypy|node|nodejs|bun|deno|ruby|perl|php|(?:ba|da|z)?sh)[0-9.]*"
)

_SHELL_WORD = re.compile(r"[\w./@+-]{1,200}")
_MORE_THAN_ONE_COMMAND = re.compile(r"[;&|`(\n]")
_MAX_WORDS, _MAX_TEXT = 128, 16 * 1024


def system_paths() -> list[str]:
    settings = _PUBLIC_SETTINGS.split() + [n for n in _names("/etc") if _RUNTIME_SETTINGS.match(n)]
    paths = (*_SYSTEM.split(), *(f"/etc/{name}" for name in settings))
    return [os.path.realpath(path) for path in paths if os.path.exists(path)]


class _Bound(NamedTuple):
    """The roots of a chain from when it first limited reading."""

    plantable: Sequence[str] = ()
    seen_then: Sequence[str] = ("/",)


def _bound_of(chain: Chain) -> _Bound:
    for count in range(len(chain)):
        if (seen := granted_roots(chain[: count + 1], write=False)) != ["/"]:
            return _Bound(granted_roots(chain[: count + 1], write=True), seen)
    return _Bound()


def _have_seen(bounds: Iterable[_Bound], path: str) -> bool:
    return all(within_any(path, bound.seen_then) for bound in bounds)


class Needs:
    """Collects the installations of programs.

    A program may have planted links and scripts where it can write. Those lead only to what it
    could read then, or to an interpreter.
    """

    def __init__(
        self,
        environment: Environment,
        chain: Chain,
        system: Sequence[str],
        search_path: str | None = None,
    ) -> None:
        self.find_program = functools.partial(environment.find_program, search_path=search_path)
        self.paths = set(system)
        self._environment = environment
        self._system = system
        self._capped = granted_roots(chain.ceilings, write=False)
        # Apart, or what a wide ceiling lets be read would count as seen under the user's profile.
        self._bounds = [_bound_of(chain.ceilings), _bound_of(chain.own)]

    def add(self, path: str) -> None:
        """Add a file or folder by its real name, if it exists."""
        if not os.path.exists(path):
            return
        real, via = resolve(path)
        holds_home = within(os.path.realpath(self._environment.home), real)
        if not holds_home and _have_seen(self._planters(*via), real):
            self.paths.add(real)

    def add_certificates(self, variables: Mapping[str, str]) -> None:
        named = os.pathsep.join(variables.get(name, "") for name in CA_VARIABLES)
        for given in set(named.split(os.pathsep)) - {""}:
            path = os.path.join(self._environment.cwd, given)
            if within_any(os.path.realpath(path), [*self._capped, *self._system]):
                self.add(path)
                continue
            # A variable must not open anything else that a ceiling closes.
            files = (path, *(os.path.join(path, name) for name in _names(path)))
            for file in filter(_holds_certificates, files):
                self.add(file)

    def add_mentioned(self, word: str) -> None:
        """Mentioning a file must not make it readable, unless it is a program for anyone's use."""
        find_program, name = self.find_program, os.path.basename(word)
        if program := find_program(word):
            if word == name or INTERPRETER.fullmatch(name) or find_program(name) == program:
                self.add_installation(program)
            elif _have_seen(self._bounds, program):
                self._add_next(program, _MAX_HOPS, self._bounds)

    def add_installation(self, program: str, hops: int = _MAX_HOPS) -> None:
        if not within_any(program, self._system):
            for path in _parts(program, os.path.realpath(self._environment.home)):
                self.add(path)
        self._add_next(program, hops, self._planters(program))

    def _planters(self, *names: str) -> list[_Bound]:
        """The bounds within which a program could have written one of these."""
        return [b for b in self._bounds if any(within_any(name, b.plantable) for name in names)]

    def _add_next(self, program: str, hops: int, bounds: Sequence[_Bound]) -> None:
        for found in self._runs_through(program) if hops else ():
            name = os.path.basename(found)
            is_interpreter = INTERPRETER.fullmatch(name) or name == "pipe"
            is_plain = _have_seen(bounds, found)
            if (is_interpreter or is_plain) and os.path.isfile(found) and os.access(found, os.X_OK):
                self.add_installation(found, hops - 1)

    def _runs_through(self, program: str) -> Iterator[str]:
        folder = os.path.dirname(program)
        for line in beginning(os.path.join(folder, "../pyvenv.cfg")).splitlines():
            key, _, value = line.partition("=")
            if key.strip() == "home":
                yield _with_real_folder(os.path.join(value.strip(), "python3"))
        if os.path.islink(program):
            yield _with_real_folder(os.path.join(folder, os.readlink(program)))
            return
        lines = beginning(program).splitlines()
        if lines and lines[0].startswith("#!"):
            words = lines[0][2:].split()
            # With a long path, pip and uv write a shell script that names Python on its next line.
            words += re.findall(r"^'''exec' ['\"]?(/[^'\"]+?)['\"]? \"\$0\"", "".join(lines[1:2]))
            yield from filter(None, map(self.find_program, words))


def _holds_certificates(path: str) -> bool:
    text = beginning(path, _MAX_BUNDLE)
    return "CERTIFICATE-----" in text and "PRIVATE KEY-----" not in text


def may_be_installed(path: str, home: str) -> bool:
    """Whether running some program could make `path` readable, as part of its installation."""
    from pathlib import PurePath

    folders = (prefix / name for prefix in PurePath(path).parents for name in _PROGRAM_FOLDERS)
    return "/node_modules/" in path or any(
        within_any(path, _parts(f"{folder}/any", home)) for folder in filter(os.path.isdir, folders)
    )


def _parts(program: str, home: str) -> list[str]:
    modules, inside, _ = program.partition("/node_modules/")
    if inside:
        return [f"{modules}/node_modules"]
    prefix, folder = os.path.split(os.path.dirname(program))
    if prefix == os.path.join(home, ".local"):
        return [program, f"{prefix}/lib"]
    if folder not in _PROGRAM_FOLDERS or within(home, prefix):
        return [program]
    parts = _VERSION_MANAGER_PARTS if folder == "shims" else _INSTALLED_PARTS
    # An editable install keeps Pipe's source outside its prefix.
    source = [OWN_SOURCE] if prefix == os.path.realpath(sys.prefix) else []
    return [program, *(os.path.join(prefix, part) for part in parts), *source]


def shell_line(argv: Sequence[str]) -> str | None:
    is_shell = len(argv) > 2 and argv[0].endswith("sh") and argv[1] in ("-c", "-ec", "-lc")
    return argv[2] if is_shell else None


def programs(argv: Sequence[str]) -> tuple[list[str], list[str]]:
    """The words that name a program that will run, and those that may."""
    if (line := shell_line(argv)) is None:
        return [argv[0]], list(argv[1:4]) if os.path.basename(argv[0]) == "env" else []
    words = list(dict.fromkeys(shell_words(line)))
    is_simple = bool(words) and line.split()[0] == words[0]
    certain = 1 if is_simple and not _MORE_THAN_ONE_COMMAND.search(line) else 0
    return words[:certain], words[certain:] + ([] if argv[0] == "sh" else [argv[0]])


def words_in_scripts(words: Iterable[str], cwd: str) -> list[str]:
    """The words of the shell scripts that are among `words`."""
    paths = (os.path.join(cwd, word) for word in words if "/" in word or word.endswith(".sh"))
    return [word for path in paths for word in shell_words(_shell_script(path))]


def shell_words(text: str) -> list[str]:
    return _SHELL_WORD.findall(text[:_MAX_TEXT])[:_MAX_WORDS]


def _shell_script(path: str) -> str:
    """Its text without comments, or nothing if it is no shell script."""
    text = beginning(path, _MAX_TEXT)
    is_shell = path.endswith(".sh") or re.match(r"#!.*sh\b", text)
    return re.sub(r"(?m)^\s*#.*", "", text) if is_shell else ""


def beginning(path: str, size: int = 1024) -> str:
    """The start of a regular file, or nothing."""
    try:
        if not os.path.isfile(path):
            return ""
        with open(path, "rb") as file:
            return os.fsdecode(file.read(size))
    except OSError:
        return ""


def _with_real_folder(path: str) -> str:
    return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))


def _names(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []
