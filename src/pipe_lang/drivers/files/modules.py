"""Finding and reading source files: the entry script, and what it imports."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Protocol

from pipe_lang.core.failures import reported
from pipe_lang.core.state import Core
from pipe_lang.drivers.files.protected import ProtectedPaths
from pipe_lang.drivers.files.saved_text import read_saved_text, saved_text
from pipe_lang.errors import Fault
from pipe_lang.records import NamedTuple, replace

if TYPE_CHECKING:
    from pipe_lang.core.policy.file_access import FileAccess

# How a built program starts.
BUNDLE_FIRST_LINE = "#!/usr/bin/env -S pipe -build --run\n"


class ModuleNotFound(Fault):
    """Its text says where the module was looked for."""


class NotDownloaded(ModuleNotFound):
    """It is not on this machine, but a run would try to download it."""


class Packed(NamedTuple):
    """The unpacked sources of a built program."""

    folder: str
    # From the importer's real path and the path that it wrote, to the module's real path.
    imports: Mapping[tuple[str | None, str], str]


class Library(Protocol):
    """The package manager, for imports of a URL, `NAME` or `NAME@VERSION`."""

    def is_name(self, path: str) -> bool: ...

    def location(self, path: str) -> str | None:
        """Where the module is kept once it has been downloaded or installed."""

    def download(self, path: str, projects: Sequence[str], *, keep: bool) -> tuple[str, bytes]:
        """Where it belongs, and its source."""


def is_url(path: str) -> bool:
    return path.startswith(("http://", "https://"))


class Modules:
    """The source files of one runtime. Each one that is loaded becomes a protected path."""

    def __init__(self, core: Core) -> None:
        self.entry: str | None = None
        self.packed: Packed | None = None
        # A runtime that only inspects programs downloads nothing.
        self.downloads = False
        # Only an import that no folder has calls this, so a plain start need not load it.
        self.library: Callable[[], Library]
        self._core = core
        self._gate = core.gate
        self._environment = core.environment
        self._protected = core.part(ProtectedPaths)
        self.installed = os.path.join(core.environment.home, ".pipe", "modules")
        # This run's downloads, by the real path that they have if they are saved.
        self._downloaded: dict[str, bytes] = {}

    def read_entry(self, path: str) -> str:
        """The script that the operator named, which no profile stands in the way of."""
        folder = self.packed.folder if self.packed else self._environment.cwd
        whole_path = os.path.join(folder, path)
        source = read_saved_text(whole_path, shown_as=path)
        if source.startswith(BUNDLE_FIRST_LINE):
            raise Fault(f"{path} is a built program: run it by itself, or with pipe build --run")
        self._protected.add(whole_path)
        # A script piped in has no folder of its own.
        self.entry = os.path.realpath(whole_path) if os.path.isfile(whole_path) else None
        return source

    def find(self, path: str, importer: str | None) -> str:
        """The real path of the module that `path` names, if the program may read it."""
        try:
            return self.find_here(path, importer)
        except NotDownloaded:
            if not self.downloads:
                raise
            return self._download(path, importer)

    def find_here(self, path: str, importer: str | None) -> str:
        """Like `find`, with no download."""
        if self.packed and (packed := self.packed.imports.get((importer, path))):
            return self._checked(packed, path)
        if is_url(path):
            if (cached := self.library().location(path)) and self._exists(cached):
                return self._checked(cached, path)
            raise NotDownloaded("it is not downloaded yet; pipe get does that")
        folders = self._search_folders(importer)
        passed_over: list[str] = []
        for candidate in self._candidates(path, folders):
            if self._exists(candidate):
                real = self._checked(candidate, path)
                # A file put where the search looks earlier would be the next run's module.
                for place in passed_over:
                    self._protected.add(place)
                return real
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
        looked_in = ", ".join([os.path.dirname(path)] if os.path.isabs(path) else folders)
        if not self.library().is_name(path):
            raise ModuleNotFound(f"looked in {looked_in}")
        if not self._environment.of_host.get("PIPE_REGISTRY"):
            raise ModuleNotFound(f"looked in {looked_in}; PIPE_REGISTRY is not set")
        raise NotDownloaded(f"looked in {looked_in}")

    def read(self, real_path: str) -> str:
        from pipe_lang.drivers.files.files import Files

        with reported("open", real_path):
            access = self.access_to(real_path)
        self._gate.admit("import", access)
        if real_path in self._downloaded:
            return saved_text(self._downloaded[real_path])
        return saved_text(self._core.part(Files).read_admitted("import", access))

    def access_to(self, path: str) -> FileAccess:
        from pipe_lang.core.policy.paths import within_any
        from pipe_lang.drivers.files.requests import FileRequests

        access = self._core.part(FileRequests).of(path, self._gate.chain, write=False, mapped=False)
        homes = [os.path.dirname(self.entry)] if self.entry else []
        homes += map(os.path.realpath, self._libraries())
        is_module = access.real.endswith(".pipe") and within_any(access.real, homes)
        return replace(access, is_module=is_module)

    def _checked(self, candidate: str, path: str) -> str:
        from pipe_lang.core.policy.paths import within

        with reported("open", path):
            access = self.access_to(candidate)
        self._gate.check("import", replace(access, given=path))
        self._protected.add(candidate)
        if within(candidate, self.installed):
            self._protect_dependencies()
        return access.real

    def _protect_dependencies(self) -> None:
        """These files say what the next install puts in an installed module's place."""
        for folder in self._project_folders():
            if os.path.isfile(manifest := os.path.join(folder, "pipe.json")):
                self._protected.add(manifest)
                self._protected.add(os.path.join(folder, "pipe.lock"))

    def _project_folders(self) -> list[str]:
        return list(filter(None, [os.path.dirname(self.entry or ""), self._environment.cwd]))

    def _download(self, path: str, importer: str | None) -> str:
        # A confined program could be the server too, so it leaves nothing for a later run.
        keep = not self._gate.chain.own
        place, source = self.library().download(path, self._project_folders(), keep=keep)
        self._downloaded.setdefault(os.path.realpath(place), source)
        # It searches again, so that the places passed over are protected.
        return self.find_here(path, importer)

    def _exists(self, path: str) -> bool:
        if self._downloaded and "\0" not in path and os.path.realpath(path) in self._downloaded:
            return True
        return os.path.isfile(path)

    def _libraries(self) -> list[str]:
        environment = self._environment
        listed = filter(None, environment.of_host.get("PIPE_PATH", "").split(":"))
        return [self.installed, *(os.path.join(environment.cwd, folder) for folder in listed)]

    def _search_folders(self, importer: str | None) -> list[str]:
        scripts = [os.path.dirname(script) for script in (importer, self.entry) if script]
        return list(dict.fromkeys([*scripts, self._environment.cwd, *self._libraries()]))

    def _candidates(self, path: str, folders: list[str]) -> Iterator[str]:
        for name in (path, f"{path}.pipe") if path else ():
            for folder in folders:
                whole_path = os.path.join(folder, name)
                yield whole_path
                yield os.path.join(whole_path, "init.pipe")
                yield os.path.join(whole_path, "module.pipe")
        if installed := self.library().location(path):
            yield installed
