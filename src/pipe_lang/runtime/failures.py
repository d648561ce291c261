"""From whatever was raised to the error that a program sees.

Running code keeps no record of its calls or its place. Both are read from Python's frames when an
error is caught: the traceback holds the calls that it has left, and the stack those still active.
"""

import errno
import sys
from collections.abc import Iterator, Sequence
from itertools import count
from types import FrameType, TracebackType

from pipe_lang.compiler import names
from pipe_lang.compiler.nodes import HANDED_OVER
from pipe_lang.compiler.sites import Site
from pipe_lang.errors import ParseError, PipeError, Position
from pipe_lang.records import NamedTuple
from pipe_lang.runtime.calls import again
from pipe_lang.runtime.context import Context, Service
from pipe_lang.runtime.hints import better_hint, hint_for
from pipe_lang.runtime.registry import BUILTIN_FILENAME
from pipe_lang.runtime.script_error import ScriptError

_TRACED = "  in "
# How many calls at each end the trace of a runaway recursion shows.
_ENDS_SHOWN = 10


class Source(NamedTuple):
    filename: str
    text: str
    sites: Sequence[Site | None]


class Failures(Service):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        # The main script's path as it was given.
        self.file = "<string>"
        # By the file name in their code objects.
        self.sources: dict[str, Source] = {}
        self._serials = count(1)

    def new_label(self) -> str:
        return f"{names.FILENAME_PREFIX}{next(self._serials)}>"

    def text(self, error: BaseException) -> str:
        """What `catch` receives. Call it in the `except` clause that took `error`."""
        known = _as_pipe_error(error)
        text = f"{self.file}: {known.text}" if type(known) is ScriptError else known.text
        if _TRACED in text:
            return text
        left = [entry.tb_frame for entry in _traceback(error)]
        if not any(map(_is_call, left[1:])):
            return text
        calls = _call_names([*reversed(list(_callers_of(left[0]))), *left])
        if isinstance(error, RecursionError) and len(calls) > 2 * _ENDS_SHOWN:
            calls[_ENDS_SHOWN:-_ENDS_SHOWN] = ["..."]
        return f"{self.file}: {text}" + "".join([f"\n{_TRACED}fn({name})" for name in calls])

    def for_outsider(self, text: str) -> str:
        """An error's text for a model or an MCP client: no script path, no calls and no keys."""
        while text.startswith(prefix := f"{self.file}: "):
            text = text.removeprefix(prefix)
        lines = [line for line in text.split("\n") if not line.startswith(f"{_TRACED}fn(")]
        return self.task.masker.masked("\n".join(lines))

    def final(self, error: BaseException) -> PipeError:
        """A new error with the `text`, the place and a hint. It keeps none of the frames."""
        known = _as_pipe_error(error)
        result = PipeError("") if type(known) is ScriptError else duplicate(known)
        result.text, result.hint, result.position = self.text(error), known.hint, known.position
        result.args = (result.text,)
        if result.position is None and not isinstance(known, ParseError):
            self._locate(result, error, known)
        if known is not error and not isinstance(error, NameError | RecursionError | MemoryError):
            result.__cause__ = error  # For whoever debugs the interpreter.
        return result

    def _locate(self, result: PipeError, error: BaseException, raised: PipeError) -> None:
        for entry in reversed(list(_traceback(error))):
            frame = entry.tb_frame
            source = self.sources.get(frame.f_code.co_filename)
            if source and (site := source.sites[max(entry.tb_lineno or 0, 0)]):
                line = source.text.split("\n", site.line)[site.line - 1].removesuffix("\r")
                result.position = Position(source.filename, site.line, site.column, line)
                known = self._names_in_reach(frame)
                result.hint = (
                    better_hint(raised, result.position)
                    or result.hint
                    or hint_for(raised.text, result.position, site.note, known)
                )
                return

    def _names_in_reach(self, frame: FrameType) -> Iterator[str]:
        identifiers = list(frame.f_globals)
        # A region has only the variables that it uses. The others are in the frames that called it.
        for each in (frame, *_callers_of(frame)):
            code = each.f_code
            identifiers += (*code.co_varnames, *code.co_cellvars, *code.co_freevars)
            if code.co_name != names.REGION:
                break
        for identifier in identifiers:
            if identifier.startswith((names.VARIABLE, names.LOCAL)):
                yield names.written_name(identifier)
        yield from filter(str.isidentifier, self.context.declarations)


def duplicate(error: PipeError) -> PipeError:
    """An equal error of the same class that has not been raised yet."""
    twin = type(error).__new__(type(error))
    twin.__dict__.update(error.__dict__)
    twin.args = error.args
    return twin


def _as_pipe_error(error: BaseException) -> PipeError:
    if isinstance(error, PipeError):
        return error
    if type(error) is NameError and (error.name or "").startswith((names.VARIABLE, names.CALLEE)):
        return ScriptError(f"E001: undefined variable: {names.written_name(error.name or '')}")
    if isinstance(error, RecursionError):
        hint = "a function that calls itself needs a case in which it does not"
        return ScriptError(
            f"E008: call stack depth exceeded ({sys.getrecursionlimit()})", hint=hint
        )
    if isinstance(error, MemoryError):
        return PipeError("out of memory")
    if isinstance(error, OverflowError):
        return PipeError("a number or size is too large")
    if isinstance(error, OSError) and error.errno == errno.EMFILE:
        # Any builtin may need a descriptor, to load a module on first use.
        return PipeError("too many open files", hint="close some files or connections")
    if isinstance(error, ModuleNotFoundError):
        hint = "install Pipe again with its dependencies"
        return PipeError(f"the Python package '{error.name}' was not found", hint=hint)
    return PipeError("internal error", hint="this is a fault in Pipe itself; please report it")


def _traceback(error: BaseException) -> Iterator[TracebackType]:
    """The frame that caught `error`, and then each that it left."""
    entry = error.__traceback__
    while entry:
        yield entry
        entry = entry.tb_next


def _callers_of(frame: FrameType) -> Iterator[FrameType]:
    caller = frame.f_back
    while caller:
        yield caller
        caller = caller.f_back


def _is_call(frame: FrameType) -> bool:
    return frame.f_code.co_filename == BUILTIN_FILENAME or _is_function(frame)


def _is_function(frame: FrameType) -> bool:
    code = frame.f_code
    is_generated = code.co_filename.startswith(names.FILENAME_PREFIX)
    return is_generated and code.co_name.startswith(names.FUNCTION)


def _call_names(frames: Sequence[FrameType]) -> list[str]:
    calls: list[str] = []
    in_builtin, previous = False, None
    for frame in frames:
        code = frame.f_code
        filename = code.co_filename
        if filename == BUILTIN_FILENAME:
            if not in_builtin:
                calls.append(code.co_name)
            in_builtin = True
        elif _is_function(frame):
            if frame.f_lineno == HANDED_OVER:
                continue
            # A chain of tail calls is one line.
            if previous is not again.__code__:
                calls.append(names.written_name(code.co_name))
            in_builtin = False
        previous = code
    return calls
