"""Runs source as plain code, or optimised almost at once, and records all that it does."""

import io

from pipe_lang import stdlib
from pipe_lang.api import Runtime
from pipe_lang.errors import PipeError
from pipe_lang.runtime.context import Context
from pipe_lang.runtime.declaration import builtin
from pipe_lang.runtime.interpreter import Interpreter
from pipe_lang.runtime.tiering import TieredCompiler
from pipe_lang.values import Future, Value, display


def exact_text(value):
    """Tells `1` from `1.0`, `0.0` from `-0.0` and a future from its value."""
    if type(value) is list:
        return f"[{', '.join(map(exact_text, value[:20]))}]"
    if type(value) is dict:
        return exact_text([[key, item] for key, item in value.items()])
    if type(value) is Future:
        return "future"
    return repr(value) if type(value) in (int, float, str) else display(value)


def events(sources, hot_after, folder):
    """What the runs of `sources` pass to `note`, and how they fail. None leaves the code plain."""
    log = []

    @builtin()
    def note(value: Value) -> Value:
        log.append(exact_text(value))
        return value

    @builtin()
    def later(value: Value) -> Value:
        """A future of the value."""
        return Future(lambda _: value)

    @builtin()
    def doomed() -> Value:
        def fail(_):
            raise PipeError("doomed")

        return Future(fail)

    @builtin()
    def rerun(source: str) -> Value:
        """Another run in the same module, as a Python tool can start one."""
        return interpreter.run(source, "main.pipe")

    with Runtime(stdout=io.BytesIO(), stderr=io.BytesIO(), cwd=folder, environ={}) as runtime:
        operator = runtime.engine.operator
        extras = {each.name: each for each in (note, later, doomed, rerun)}
        context = Context(operator.task, {**stdlib.declarations(), **extras})
        context.service(TieredCompiler).hot_after = hot_after
        interpreter = context.service(Interpreter)
        for source in sources:
            try:
                with operator.threads.under(operator.sandbox.root):
                    interpreter.run(source, "main.pipe", wait=False)
            except PipeError as error:
                if error.__cause__:
                    raise error.__cause__ from None
                log.append((error.text, error.position, error.hint))
    return log
