"""Finding and reading source files: the entry script, and what it imports."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from pipe_lang.errors import Fault
from pipe_lang.host.config.saved_text import read_saved_text, saved_text
from pipe_lang.host.environment import Environment
from pipe_lang.host.failures import reported
from pipe_lang.host.fs.files import Files
from pipe_lang.host.fs.protected import ProtectedPaths
from pipe_lang.host.fs.requests import FileRequests
from pipe_lang.host.gate import Gate
from pipe_lang.policy.file_access import FileAccess
from pipe_lang.policy.paths import within_any


class ModuleNotFound(Fault):
    """Its text says where the module was looked for."""


class Modules:
    def __init__(
        self,
        gate: Gate,
        files: Files,
        requests: FileRequests,
        environment: Environment,
        protected: ProtectedPaths,
    ) -> None:
        self.entry: str | None = None
        self._gate = gate
        self._files = files
        self._requests = requests
        self._environment = environment
        self._protected = protected

    def read_entry(self, path: str) -> str:
        """The script that the operator named, which no profile stands in the way of."""
        whole_path = os.path.join(self._environment.cwd, path)
        source = read_saved_text(whole_path, shown_as=path)
        self._protected.add(whole_path)
        # A script piped in has no folder of its own.
        self.entry = os.path.realpath(whole_path) if os.path.isfile(whole_path) else None
        return source

    def find(self, path: str, importer: str | None) -> str:
        """The real path of the module that `path` names, if the program may read it."""
        if path.startswith(("http://", "https://")):
            raise ModuleNotFound("this version of Pipe does not download modules; save it first")
        folders = self._search_folders(importer)
        passed_over: list[str] = []
        for candidate in _candidates(path, folders):
            if os.path.isfile(candidate):
                with reported("open", path):
                    access = self.access_to(candidate)
                self._gate.check("import", replace(access, given=path))
                # A file put where the search looks earlier would be the next run's module.
                for place in (candidate, *passed_over):
                    self._protected.add(place)
                return access.real
            # A bare `name` stays free for a folder. As a file it would displace `name/init.pipe`.
            if candidate.endswith(".pipe"):
                passed_over.append(candidate)
        # Outside the search folders, whether a file exists is not for every program to learn.
        if os.path.isabs(path) or ".." in path.split("/"):
            with suppress(OSError):
                access = self.access_to(
                    os.path.join(folders[0], path.removesuffix(".pipe") + ".pipe")
                )
                self._gate.check("import", replace(access, given=path))
        looked_in = [os.path.dirname(path)] if os.path.isabs(path) else folders
        raise ModuleNotFound(f"looked in {', '.join(looked_in)}")

    def read(self, real_path: str) -> str:
        with reported("open", real_path):
            access = self.access_to(real_path)
        self._gate.admit("import", access)
        return saved_text(self._files.read_admitted("import", access))

    def access_to(self, path: str) -> FileAccess:
        access = self._requests.of(path, self._gate.chain, write=False, mapped=False)
        homes = [os.path.dirname(self.entry)] if self.entry else []
        homes += map(os.path.realpath, self._libraries())
        is_module = access.real.endswith(".pipe") and within_any(access.real, homes)
        return replace(access, is_module=is_module)

    def _libraries(self) -> list[str]:
        environment = self._environment
        listed = filter(None, environment.of_host.get("PIPE_PATH", "").split(":"))
        installed = os.path.join(environment.home, ".pipe", "modules")
        return [installed, *(os.path.join(environment.cwd, folder) for folder in listed)]

    def _search_folders(self, importer: str | None) -> list[str]:
        scripts = [os.path.dirname(script) for script in (importer, self.entry) if script]
        return list(dict.fromkeys([*scripts, self._environment.cwd, *self._libraries()]))


def _candidates(path: str, folders: list[str]) -> Iterator[str]:
    for name in (path, f"{path}.pipe") if path else ():
        for folder in folders:
            whole_path = os.path.join(folder, name)
            yield whole_path
            yield os.path.join(whole_path, "init.pipe")
            yield os.path.join(whole_path, "module.pipe")
