"""Gathering a program's files. Every import is a constant, so none of it has to run."""

import os
import stat
from collections.abc import Iterator, Sequence

from pipe_lang.bundle.archive import MAX_MIB, Bundle, Member
from pipe_lang.core.failures import reported
from pipe_lang.core.policy.paths import within
from pipe_lang.drivers.files.modules import ModuleNotFound
from pipe_lang.errors import Fault, ParseError, PipeError
from pipe_lang.handles import Operator
from pipe_lang.syntax import tree
from pipe_lang.syntax.parser import parse
from pipe_lang.values.text import encode

# Where the modules go that do not lie below the main script's folder.
_ELSEWHERE = ".modules"


class Packer:
    def __init__(self, operator: Operator) -> None:
        self.notes: list[str] = []
        # The name in the bundle of each real path that was read.
        self.names: dict[str, str] = {}
        self._operator = operator
        self._folder = ""
        self._files: dict[str, Member] = {}
        self._imports: dict[str, dict[str, str]] = {}
        # The real path of each embedded file, under each of its names.
        self._embedded: dict[str, str] = {}

    def pack(self, script: str, embedded: Sequence[str]) -> Bundle:
        """Raises ParseError or Fault."""
        modules = self._operator.modules
        source = modules.read_entry(script)
        if modules.entry is None:
            raise Fault(f"{script} is not a file")
        self._folder = os.path.dirname(modules.entry)
        entry = self._add(modules.entry, source)
        self._embed(embedded)
        pending = [(modules.entry, parse(source, script), False)]
        while pending:
            pending += self._follow(*pending.pop())
        for name in self._embedded:
            if any(other.startswith(f"{name}/") for other in self._files):
                raise Fault(f"cannot embed {name}: a folder of the program has that name")
        return Bundle(entry, self._files, self._imports, sorted(self._embedded))

    def _follow(
        self, importer: str, program: tree.Program, is_optional: bool
    ) -> Iterator[tuple[str, tree.Program, bool]]:
        """Pack what one source imports, and give the sources that are new."""
        table = self._imports.setdefault(self.names[importer], {})
        for node, in_try in _imports_in(program):
            place = f"{program.filename}:{node.line}"
            try:
                real = self._find(node.path, importer)
                source = self._operator.modules.read(real)
                table[node.path] = name = self._add(real, source)
                if name not in self._imports:
                    self._imports[name] = {}
                    yield real, parse(source, real), is_optional or in_try
            except PipeError as error:
                text = self._operator.masker.masked(f"import {node.path}: {error.text}")
                if is_optional or in_try:
                    self.notes.append(f"{place}: left to the run, since it is in a try: {text}")
                elif isinstance(error, ParseError):
                    raise
                elif isinstance(error, ModuleNotFound):
                    missing = self._operator.masker.masked(f"{node.path} ({error.text})")
                    cure = "if it exists only when the program runs, import it in a try"
                    raise Fault(f"{place}: import not found: {missing}; {cure}") from None
                else:
                    raise Fault(f"{place}: {text}") from None

    def _find(self, path: str, importer: str) -> str:
        """Embedded files come before the registry, as they do on Go Pipe's `PIPE_PATH`."""
        try:
            return self._operator.modules.find_here(path, importer)
        except ModuleNotFound:
            for name in map(os.path.normpath, (path, f"{path}.pipe")):
                if name in self._embedded:
                    return self._embedded[name]
        return self._operator.modules.find(path, importer)

    def _add(self, real: str, source: str) -> str:
        if real not in self.names:
            name = _name_below(real, self._folder)
            if not name or (name in self._files and self._embedded.get(name) != real):
                name = f"{_ELSEWHERE}/{len(self.names)}/{os.path.basename(real)}"
            self.names[real] = name
            self._files.setdefault(name, Member(encode(source)))
        return self.names[real]

    def _embed(self, paths: Sequence[str]) -> None:
        """Each is known by its path from here and from the script, and by its base name."""
        cwd = self._operator.environment.cwd
        for path in paths:
            whole = os.path.normpath(os.path.join(cwd, path))
            own = {_name_below(whole, folder) for folder in (cwd, self._folder)} - {""}
            base = os.path.basename(whole)
            namesakes = {os.path.realpath(p) for p in paths if os.path.basename(p) == base}
            real, member = os.path.realpath(whole), _read_named(path)
            for name in sorted(own) or [base]:
                if not self._place(name, real, member):
                    raise Fault(f"cannot embed {path}: another file has the name {name}")
            if len(namesakes) == 1:
                self._place(base, real, member)

    def _place(self, name: str, real: str, member: Member) -> bool:
        holder = self._embedded.get(name) or (name in self._files and self._operator.modules.entry)
        if holder and holder != real:
            return False
        self._embedded[name], self._files[name] = real, member
        return True


def _read_named(path: str) -> Member:
    """The operator named it, so as with the main script no profile stands in the way."""
    with reported("open", path):
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise Fault(f"cannot embed {path}: it is not a file; name each file of a folder")
        if status.st_size > MAX_MIB * 2**20:
            raise Fault(f"cannot embed {path}: it is larger than {MAX_MIB} MiB")
        with open(path, "rb") as file:
            return Member(file.read(), bool(status.st_mode & stat.S_IXUSR))


def _name_below(path: str, folder: str) -> str:
    """Empty if it is not below it."""
    name = os.path.relpath(path, folder) if within(path, folder) else ""
    return "" if name.partition("/")[0] == _ELSEWHERE else name


def _imports_in(program: tree.Program) -> Iterator[tuple[tree.Import, bool]]:
    """In the order of the source, each with whether it is in the body of a `try`."""
    pending: list[tuple[object, bool]] = [(program.statements, False)]
    while pending:
        node, in_try = pending.pop()
        if isinstance(node, tree.Import):
            yield node, in_try
        elif isinstance(node, tree.Try):
            pending += [(node.handler, in_try), (node.body, True)]
        elif isinstance(node, tuple):
            pending += [(part, in_try) for part in reversed(node)]
