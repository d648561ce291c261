"""Where a server's code comes from, and keeping its launcher from loading any other.

Launchers look for code and settings in the folder that they start in: `python -m` for modules,
`npx` for `.npmrc` and `node_modules`, `uv` for a project. If someone else can write there, the
launcher is kept out of that folder, unless the server itself lives in it.
"""

import glob
import os
import re
import shlex
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from pipe_lang.core.environment import Environment
from pipe_lang.core.policy.launch_plan import SOURCE_SUFFIXES
from pipe_lang.core.policy.paths import within, within_any
from pipe_lang.core.policy.runners import Run, run_of
from pipe_lang.jail.launch.needs import INTERPRETER, beginning, shell_words, words_in_scripts

_TAKES_A_SCRIPT = re.compile(rf"{INTERPRETER.pattern}|uv|tsx|ts-node|fastmcp|mcp|pipe|pipe_lang")
_READS_A_PROJECT = re.compile(r"p?np[mx]|yarn|bunx?|deno|tsx|ts-node|poetry|pipenv|pdm|cargo|make")
_SUBCOMMANDS = ("run", "tool", "watch")
_CHANGES_FOLDER = ("cd", "-C", "--chdir", "--directory")
_PRELOADS = ("-r", "--require", "--import", "--loader", "--experimental-loader", "--preload")
_NAMES_A_FILE = (*_PRELOADS, "--env-file", "--with-requirements", "--config-file")
_NAMES_A_PACKAGE = ("--project", "--from", "--with", "--with-editable", "--find-links", "--python")
_NAMES_A_JAVA_PATH = ("-jar", "-cp", "-classpath")
_SEARCH_PATHS = ("PYTHONPATH", "NODE_PATH")
# `python -m`, less the working directory on the path. Before 3.11, Python has no flag for that.
_RUN_MODULE = (
    "import sys; sys.path[:] = filter(None, sys.path); import runpy; "
    "runpy.run_module(sys.argv.pop(1), run_name='__main__', alter_sys=True)"
)
_IMPORTING = re.compile(r"\b(?:import\s*\([^)]*|(?:import|require|from|__file__|__dirname).*)")
_COMPUTED_IMPORT = re.compile(r"import_module\(|__import__\(|\b(?:import|require)\(\s*[^\s'\"]")
_MAX_FILES, _MAX_TEXT = 2000, 1024**2


class ServerCode:
    """What a server's command line loads, as far as its words tell.

    `is_fetched` says that its package is in Pipe's cache, so a copy in the project is not its own.
    """

    def __init__(
        self,
        argv: Sequence[str],
        variables: Mapping[str, str],
        folder: str,
        environment: Environment,
        *,
        is_fetched: bool = False,
    ) -> None:
        # The files that it is told to run, and the other files and folders in which it lives.
        self.scripts: list[str] = []
        self.places: list[str] = []
        # Paths that would be loaded in the place of its own code, if someone made them.
        self.stand_ins: list[str] = []
        # For a start in a folder that others can write: the command line and variables that keep
        # its launcher out, and the word that names `npx`.
        self.guarded_argv = list(argv)
        self.guarded_variables: dict[str, str] = {}
        self.npx: str | None = None
        # Where its launcher runs, after any `cd` or `--directory`.
        self.folder = folder
        self._environment, self._is_fetched = environment, is_fetched
        assigned = dict(word.split("=", 1) for word in argv if "=" in word)
        lists = ({**variables, **assigned}.get(name) for name in _SEARCH_PATHS)
        self._search = [self._path(entry) for each in lists if each for entry in each.split(":")]
        self.places += self._search
        self._scan(argv, is_shell=False)
        if words := words_in_scripts(argv[:2], folder):
            self._scan(words, is_shell=True)

    def _path(self, word: str) -> str:
        return os.path.normpath(os.path.join(self.folder, word.removeprefix("file:")))

    def _scan(self, words: Sequence[str], *, is_shell: bool) -> None:
        """`words` are one command's, or all those of a shell script."""
        launcher, is_first, uv_scripts = "", False, None
        for index, (previous, whole) in enumerate(pairwise(["", *words])):
            word = whole
            if whole.startswith("--") and "=" in whole:
                previous, word = whole.split("=", 1)
            name, path = os.path.basename(word), self._path(word)
            is_python = launcher.startswith(("python", "pypy"))
            if previous in _CHANGES_FOLDER and os.path.isdir(path):
                self.folder = path
            elif previous in (*_NAMES_A_PACKAGE, *_NAMES_A_JAVA_PATH):
                self.places += [path] if "/" in word or word.endswith((".", ".jar", ".whl")) else []
            elif previous in _NAMES_A_FILE and launcher:
                is_file = os.path.isfile(path)
                (self.scripts if is_file else self.places).append(path if is_file else self.folder)
            elif launcher.endswith("sh") and re.fullmatch(r"-[a-z]*c", previous) and not is_shell:
                inner = shell_words(whole)
                self._scan([*inner, *words_in_scripts(inner, self.folder)], is_shell=True)
                return
            elif (run := run_of(words[index:])) and self._is_kept_out(run):
                self._note_runner(run, words[index:], is_shell=is_shell)
            elif is_python and (flag := re.fullmatch(r"(-[bBdEIOPqsSu]*)m(.*)", whole)):
                module = flag[2] or "".join(words[index + 1 : index + 2])
                is_installed = self._is_installed(module, words[:index])
                if is_installed and is_shell:
                    self.guarded_variables["PYTHONSAFEPATH"] = "1"
                elif is_installed:
                    rest = words[index + (1 if flag[2] else 2) :]
                    running = [f"{flag[1]}c", _RUN_MODULE, module]
                    self.guarded_argv = [*words[:index], *running, *rest]
                launcher = ""
            elif _TAKES_A_SCRIPT.fullmatch(name) or _READS_A_PROJECT.fullmatch(name):
                launcher, is_first = name, bool(INTERPRETER.fullmatch(name) or name == "pipe")
                if name == "uv":
                    uv_scripts = len(self.scripts)
                elif _READS_A_PROJECT.fullmatch(name):
                    self.places.append(self.folder)
                if "/" in word and os.path.isfile(path):
                    self.places.append(path)
            elif launcher and word in ("-c", "-e", "--eval") and not launcher.endswith("sh"):
                self.places.append(self.folder)
                launcher = ""
            elif not launcher or whole.startswith("-") or word in _SUBCOMMANDS:
                continue
            elif os.path.isfile(path) and self._is_script(path, launcher, is_first):
                self.scripts.append(path)
                launcher = ""
                if not is_shell:
                    break
            elif not previous.startswith("-"):
                self.places += [path] if os.path.isdir(path) else []
                launcher = ""
            elif previous not in ("-X", "-W"):
                is_first = False
        if uv_scripts is not None:
            self._note_uv_run(words, self.scripts[uv_scripts:])
        if self.scripts and "PYTHONSAFEPATH" in self.guarded_variables:
            # The variable would also take a script's own folder off the path.
            del self.guarded_variables["PYTHONSAFEPATH"]
            self.places.append(self.folder)

    @staticmethod
    def _is_script(path: str, launcher: str, is_first: bool) -> bool:
        if launcher.startswith("pipe"):
            return not path.endswith((".toml", ".json", ".jsonl"))
        return is_first or path.endswith((*SOURCE_SUFFIXES, ".rb", ".pl", ".php", ".sh"))

    def _is_kept_out(self, run: Run) -> bool:
        """Whether we can keep this runner from the folder. Bun may run a fetched package too."""
        return run.kind in ("npx", "uvx", "pipx") or (self._is_fetched and run.kind == "pnpm")

    def _note_runner(self, run: Run, words: Sequence[str], *, is_shell: bool) -> None:
        command = [*run.options, *run.packages]
        local = [w for w in command if w.startswith((".", "file:")) or w.endswith((".tgz", ".whl"))]
        self.places += [self._path(w) for w in command if w in local or w.startswith("/")]
        if run.kind != "npx":
            self.guarded_variables["UV_NO_CONFIG"] = "1"
            return
        is_own = local or (not self._is_fetched and is_in_project(words, self.folder))
        if is_own or self.folder in self.places or (is_shell and "/" in words[0]):
            self.npx = None
            self.places.append(self.folder)
        else:
            self.npx = words[0]
            # It then runs in a private folder, and looks for programs in every folder above.
            temp = self._environment.of_host.get("TMPDIR") or tempfile.gettempdir()
            self.stand_ins += (f"{folder}/node_modules/.bin" for folder in upwards(temp))

    def _note_uv_run(self, words: Sequence[str], scripts: Sequence[str]) -> None:
        """A script that lies elsewhere belongs to the project there."""
        if any(word.startswith("--project") for word in words):
            return
        if not scripts or within(scripts[-1], self.folder):
            self.places.append(self.folder)
            return
        self.guarded_variables["UV_PROJECT"] = os.path.dirname(scripts[-1])
        # With no project, uv takes the nearest virtual environment.
        self.places += filter(os.path.lexists, (f"{up}/.venv" for up in upwards(self.folder)))

    def _is_installed(self, module: str, before: Sequence[str]) -> bool:
        """False if the module lives in the working directory. Either place is noted."""
        top = glob.escape(module.partition(".")[0])
        python = next(w for w in reversed(before) if INTERPRETER.fullmatch(os.path.basename(w)))
        program = self._environment.find_program(self._path(python) if "/" in python else python)
        for folder in (*self._search, *(_libraries(program) if program else ())):
            for name in (top, f"{top}.py", f"__editable___{top}_*"):
                if glob.glob(name, root_dir=folder):
                    self.places.append(os.path.join(folder, top))
                    return True
        path = self._path(module.replace(".", "/"))
        entries = (f"{path}/__main__.py", f"{path}.py")
        is_in_runner = any(os.path.basename(word) == "uvx" for word in before)
        if not is_in_runner and (entry := next(filter(os.path.isfile, entries), None)):
            self.scripts.append(entry)
            self.places.append(self.folder)
            return False
        self.stand_ins += entries
        return True


def is_in_project(argv: Sequence[str], folder: str) -> bool:
    """Whether `npx` finds its program in the project. Its namesake may be a stranger's."""
    run = run_of(argv)
    for package in run.packages if run and run.kind in ("npx", "bunx") else ():
        if not package.startswith((".", "/")):
            name = re.sub(r"(?<=.)@.*", "", package)
            own_program = rf'"bin"\s*:\s*{{[^}}]*"{re.escape(name)}"'
            for each in upwards(folder):
                paths = (f"{each}/node_modules/{part}" for part in (name, f".bin/{name}"))
                manifest = beginning(f"{each}/package.json", _MAX_TEXT)
                if any(map(os.path.exists, paths)) or re.search(own_program, manifest):
                    return True
    return False


def write_npx_wrapper(folder: str, npx: str, search_path: str) -> str:
    """Write a stand-in for `npx` that runs it in `folder`, and the server where it was called."""
    here, wrapper = shlex.quote(folder), os.path.join(folder, os.path.basename(npx))
    files = {
        wrapper: f'export PIPE_START="$PWD" npm_config_script_shell={here}/shell\n'
        f'cd {here} && PATH={shlex.quote(search_path)} exec {shlex.quote(npx)} "$@"',
        f"{folder}/shell": 'cd "$PIPE_START" || exit\nexport INIT_CWD="$PWD"\n'
        'unset PIPE_START npm_config_script_shell\nexec /bin/sh "$@"',
    }
    for path, text in files.items():
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o700), "wb") as file:
            file.write(os.fsencode(f"#!/bin/sh\n{text}\n"))
    # It marks the top of a project, so that npm looks no higher for one.
    os.mkdir(f"{folder}/node_modules")
    return wrapper


def beside_script(script: str, home: str) -> tuple[list[str], list[str]]:
    """What a script needs whole, and the files and folders beside it that hold its program text."""
    modules, inside, _ = script.partition("/node_modules/")
    if inside:
        return [f"{modules}/node_modules"], []
    whole, folder = [script], os.path.dirname(script)
    if script.endswith(("js", ".ts")):
        whole += (f"{up}/{n}" for up in upwards(folder) for n in ("node_modules", "package.json"))
    return whole, [] if within(home, folder) else _imported(script)


def _imported(script: str) -> list[str]:
    """The script's neighbours that it names in an import, directly or through one another."""
    folder = os.path.dirname(script)
    names = (n for n in glob.glob("*", root_dir=folder) if n != "node_modules")
    unnamed = {f"{folder}/{name}": name.partition(".")[0] for name in names}
    found: list[str] = []
    files = [script]
    for count, file in enumerate(files):
        if count == _MAX_FILES or not unnamed:
            break
        text = beginning(file, _MAX_TEXT)
        text = re.sub(r"(?m)^\s*(?:#|//).*", "", text)
        words = {"__init__", *re.findall(r"[\w-]+", " ".join(_IMPORTING.findall(text)))}
        # A computed name could be that of any file here, but is taken to name no folder.
        any_file = file.count("/") == script.count("/") and _COMPUTED_IMPORT.search(text)
        for path, name in list(unnamed.items()):
            is_source = path.endswith(SOURCE_SUFFIXES)
            if (name in words and (is_source or os.path.isdir(path))) or (any_file and is_source):
                del unnamed[path]
                if not os.path.islink(path):
                    found.append(path)
                    files += [path] if is_source else _sources_in(path)
    return found


def _sources_in(top: str) -> Iterator[str]:
    for folder, inner, names in os.walk(top):
        inner[:] = (name for name in inner if name != "node_modules" and name[0] != ".")
        yield from (f"{folder}/{name}" for name in names if name.endswith(SOURCE_SUFFIXES))


def writable_last(search_path: str, writable: Sequence[str], program: str) -> str:
    """A PATH on which a planted `node` cannot come before the real one."""

    def is_plantable(entry: str) -> bool:
        real = os.path.realpath(entry)
        return not os.path.isabs(entry) or (
            within_any(real, writable) and not within(program, real)
        )

    return os.pathsep.join(sorted(search_path.split(os.pathsep), key=is_plantable))


def _libraries(python: str) -> Iterator[str]:
    """The folders in which an interpreter's modules are installed, editable ones included."""
    for program in (python, os.path.realpath(python)):
        prefix = glob.escape(os.path.dirname(os.path.dirname(program)))
        for pattern in ("lib/python*", "lib*/python*/*-packages", "local/lib/python*/*-packages"):
            for folder in glob.glob(f"{prefix}/{pattern}"):
                yield folder
                for name in glob.glob("*.pth", root_dir=folder):
                    lines = beginning(f"{folder}/{name}").splitlines()
                    yield from (line for line in lines if line.startswith("/"))


def upwards(folder: str) -> list[str]:
    from pathlib import PurePath

    return [folder, *(str(each).rstrip("/") for each in PurePath(folder).parents)]
