"""Everything that can go wrong in a Pipe program, with where it went wrong."""

from collections.abc import Sequence

from pipe_lang.records import NamedTuple


class Position(NamedTuple):
    """A place in a source file. Lines and columns count from 1, in characters."""

    file: str
    line: int
    column: int
    source_line: str = ""


class PipeError(Exception):
    """An error that `catch` can receive. The program sees its text and nothing else."""

    def __init__(self, text: str, *, hint: str = "", position: Position | None = None) -> None:
        super().__init__(text)
        self.text = text
        self.hint = hint
        self.position = position

    def __str__(self) -> str:
        return self.text


class Fault(PipeError):
    """An error that gets the name of the running builtin put before it: `sqrt: TEXT`."""


# A ceiling is a profile whose name is this and its file.
CEILING_NAME_START = "ceiling:"


class Refusal(PipeError):
    """The sandbox said no.

    `allow` is the one grant that would lift it, if any: host, read, write or socket, and a value.
    """

    def __init__(self, reason: str, cure: str = "", allow: tuple[str, str] | None = None) -> None:
        if (ceiling := f"profile '{CEILING_NAME_START}") in reason:
            reason = reason.replace(ceiling, "the administrator's ceiling '")
            cure, allow = _without_advice(cure), None
        super().__init__(f"E_SANDBOX: {reason}; {cure}" if cure else f"E_SANDBOX: {reason}")
        self.reason = reason
        self.cure = cure
        self.allow = allow


def _without_advice(cure: str) -> str:
    """What a cure explains, less the change that it advises, which would not lift a ceiling."""
    import re

    advice = r"(?:^|[;:,] )(?:if [^;]*?, |or )?(?:add|set|raise|state|give|list|leave|put) .*"
    explanation = re.sub(advice, "", cure, flags=re.DOTALL)
    return "; ".join(filter(None, [explanation, "no profile or flag lifts the ceiling"]))


class BudgetExceeded(Refusal):
    """A profile's budget has too little left for a model request."""


class Exited(PipeError):
    """The run has ended with a status of its own: by `exit`, or to wait for an approval."""

    def __init__(self, status: int, text: str = "") -> None:
        super().__init__(text or f"the program exited with status {status}")
        self.status = status
        # Whether the text says more than the status does.
        self.is_explained = bool(text)


class SyntaxProblem(NamedTuple):
    message: str
    position: Position
    hint: str = ""

    def __str__(self) -> str:
        return f"line {self.position.line} col {self.position.column}: {self.message}"


class ParseError(PipeError):
    """The source is not a Pipe program, or is past a limit on size. Nothing of it has run."""

    def __init__(self, problems: Sequence[SyntaxProblem]) -> None:
        first = problems[0]
        super().__init__("; ".join(map(str, problems)), hint=first.hint, position=first.position)
        self.problems = tuple(problems)


class Exit(BaseException):
    """On its way from `exit` to the top of the program. `catch` never receives it."""

    def __init__(self, status: int) -> None:
        self.status = status


class Stop(BaseException):
    """Raised at a checkpoint by a task that was cancelled. `catch` never receives it."""
