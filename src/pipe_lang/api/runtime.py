"""One Pipe runtime: its variables, profiles, tools and trail. Two of them share nothing."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import IO, TYPE_CHECKING, Any, Self, TypedDict, TypeVar, cast

from pipe_lang.api.conversion import to_pipe, to_python
from pipe_lang.api.engine import Engine
from pipe_lang.api.operator import new_operator
from pipe_lang.core.console import as_binary
from pipe_lang.core.locations import PathName, path_text
from pipe_lang.core.state import Resolver
from pipe_lang.handles import Options

if TYPE_CHECKING:
    from pipe_lang.config.operator_profiles import ProfileSource

F = TypeVar("F", bound=Callable[..., Any])


class AuditEntry(TypedDict):
    time: str
    event: str
    detail: str
    profile: str
    decision: str


class Runtime:
    """Runs Pipe code under a profile. Use it in a `with` block, or call `close`.

    `profile` is a preset's name, a .json or .toml file, a dict of profile keys, or a list of those
    to form a chain. The streams, `cwd` and `environ` default to this process's own. `resolver`
    replaces DNS. `script` is what the trail and the spans call this run.
    `ledger` is where quotas are counted: "sqlite", or a Valkey URL.
    The other options are the command's flags of the same names.
    """

    def __init__(
        self,
        *,
        profile: ProfileSource | Sequence[ProfileSource] = (),
        args: Sequence[str] = (),
        cwd: PathName | None = None,
        environ: Mapping[str, str] | None = None,
        stdin: IO[Any] | None = None,
        stdout: IO[Any] | None = None,
        stderr: IO[Any] | None = None,
        audit_file: PathName | None = None,
        ledger: str | None = None,
        script: str | None = None,
        approve: Sequence[str] = (),
        unconfined_children: bool = False,
        ai_provider: str | None = None,
        ai_host: str | None = None,
        resolver: Resolver | None = None,
    ) -> None:
        if isinstance(args, str) or isinstance(approve, str):
            raise TypeError("args and approve must be lists of strings")
        operator = new_operator(
            Options(
                args=tuple(args),
                cwd=None if cwd is None else path_text(cwd),
                environ=environ,
                stdin=as_binary(stdin),
                stdout=as_binary(stdout),
                stderr=as_binary(stderr),
                audit_file=None if audit_file is None else path_text(audit_file),
                ledger=ledger,
                script=script,
                resolver=resolver,
                unconfined_children=unconfined_children,
                approve=tuple(approve),
            )
        )
        # For Pipe's own commands. It is no part of the stable API.
        self.engine = Engine(operator)
        try:
            with operator.threads.under(operator.sandbox.root):
                if ai_provider or ai_host:
                    from pipe_lang.ai.settings import Settings
                    from pipe_lang.drivers.spend.keys import Keys

                    if ai_host:
                        operator.part(Keys).set_operators_host(ai_host)
                    if ai_provider:
                        settings = self.engine.context.service(Settings)
                        settings.set_provider(ai_provider, {"host": ai_host} if ai_host else {})
                sources = list(profile) if isinstance(profile, list | tuple) else [profile]
                self.engine.profile_sources = cast("list[ProfileSource]", sources)
                for source in self.engine.profile_sources:
                    from pipe_lang.config.operator_profiles import load_profile

                    operator.sandbox.impose(load_profile(operator, source))
        except BaseException:
            self.close()
            raise

    def run(self, source: str, *, filename: str = "<string>") -> Any:
        """Run source and give its last statement's value. Later runs see its variables."""
        return self.engine.perform(lambda: to_python(self.engine.interpreter.run(source, filename)))

    def execute(self, source: str, *, filename: str = "<string>") -> None:
        """Run source as a script: its last value is dropped, so no task in it is waited for."""
        self.engine.perform(lambda: self.engine.interpreter.run(source, filename, wait=False))

    def run_file(self, path: PathName) -> None:
        """Run a script. It may import the modules beside it under any profile."""
        filename = path_text(path)
        modules = self.engine.operator.modules
        run = self.engine.interpreter.run
        self.engine.perform(lambda: run(modules.read_entry(filename), filename, wait=False))

    def call(self, name: str, /, *args: Any) -> Any:
        """Call a function that the program has defined, or a builtin."""
        values = [to_pipe(argument) for argument in args]
        interpreter = self.engine.interpreter
        return self.engine.perform(
            lambda: to_python(interpreter.call(interpreter.lookup(name), *values))
        )

    def add_tool(
        self,
        function: F,
        *,
        name: str | None = None,
        description: str | None = None,
        schema: Mapping[str, Any] | None = None,
    ) -> F:
        """Offer a Python function as a tool, described by its name, docstring and annotations.

        Its calls are validated, ruled, counted and logged. What the function itself does is your
        own code, and no profile confines it.
        """
        from pipe_lang.api.python_tools import python_tool
        from pipe_lang.core.tool_admission import ToolAdmission

        tool, run = python_tool(function, self.engine.operator, name, description, schema)
        tools = self.engine.operator.part(ToolAdmission)
        self.engine.perform(lambda: tools.add(tool, run, by_embedder=True))
        return function

    def audit_log(self) -> list[AuditEntry]:
        """The trail so far. Read it before closing; afterwards it is in the file `audit_path`."""
        return cast(list[AuditEntry], list(self.engine.operator.trail.entries()))

    @property
    def audit_path(self) -> str | None:
        return self.engine.operator.trail.path

    def close(self) -> None:
        """Stop every task, child process and server. Repeatable."""
        self.engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
