"""Everything that compiled code can reach, by the names in `compiler.names`."""

import math
import sys
from collections.abc import Callable
from operator import attrgetter
from types import FunctionType
from typing import NoReturn

from pipe_lang.cancellation import checkpoint
from pipe_lang.compiler import names
from pipe_lang.errors import Exit, PipeError
from pipe_lang.runtime import access, arithmetic, calls, shortcuts
from pipe_lang.runtime.channels import first_ready
from pipe_lang.runtime.context import Context, Service
from pipe_lang.runtime.failures import Failures, duplicate
from pipe_lang.runtime.namespace import UNBOUND
from pipe_lang.runtime.script_error import ScriptError
from pipe_lang.runtime.tasks import Tasks
from pipe_lang.runtime.tiering import TieredCompiler
from pipe_lang.values import Future, StructType, Value, settled, truthy, wrap_int
from pipe_lang.values.text import harmless

Deferred = list[Callable[[], Value]]


class Support(Service):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.a_test_failed = False
        self._failures = context.service(Failures)
        self._tasks = context.service(Tasks)
        self._tiers = context.service(TieredCompiler)

    def table(self) -> dict[str, object]:
        """All but the imports and `repair`, which depend on the module."""
        return {
            names.UNBOUND: UNBOUND,
            names.STOPPING: self.task.threads.stopping,
            "checkpoint": checkpoint,
            names.CATCHABLE: Exception,
            names.MISSING: (LookupError, TypeError, AttributeError),
            **{name: kind for kind, name in names.TYPE_NAMES.items()},
            **{each.__name__: each for each in (type, len, next, Future)},
            "Function": FunctionType,
            "add": arithmetic.add,
            "subtract": arithmetic.subtract,
            "multiply": arithmetic.multiply,
            "divide": arithmetic.divide,
            "modulo": arithmetic.modulo,
            "power": arithmetic.power,
            "concat": arithmetic.concat,
            "negate": arithmetic.negate,
            "equal": arithmetic.equal,
            "unequal": arithmetic.unequal,
            "less": arithmetic.less,
            "at_most": arithmetic.at_most,
            "at_least": arithmetic.at_least,
            "greater_or_call": arithmetic.greater_or_call,
            "truthy": truthy,
            "settled": settled,
            "index": access.index,
            "part": access.part,
            "field": access.field,
            "rounds": access.rounds,
            "matches": access.matches,
            "callee": calls.python_callable,
            "stage_callee": calls.stage_callee,
            "settle_all": calls.settle_all,
            "read_bare": calls.read_bare,
            "again": calls.again,
            "start_stage": self._tasks.start_stage,
            "first_ready": first_ready,
            "struct_type": StructType,
            "imported": dict.get,
            "stray_jump": _stray_jump,
            "defer": list.append,
            "run_deferred": self.run_deferred,
            "report_test": self._report_test,
            "caught": lambda: self._failures.text(_being_handled()),
            "failure": lambda: self._failures.final(_being_handled()),
            "failure_text": str,
            "rethrow": _rethrow,
            "postponed": self._tiers.postponed,
            "first_call": self._tiers.first_call,
            "instance": shortcuts.instance,
            "warm": self._tiers.warm,
            "hot_loop": self._tiers.hot_loop,
            "hot_function": self._tiers.hot_function,
            "counting": access.counting,
            "wrap": wrap_int,
            "joined": shortcuts.joined,
            "lacks_futures": shortcuts.lacks_futures,
            # Each of these takes one type or numbers, refuses all else, and gives a Pipe value.
            "extend": list.extend,
            "update": dict.update,
            "entry": dict.get,
            "append": list.append,
            "take_last": list.pop,
            "fields_of": attrgetter("struct_values"),
            "magnitude": abs,
            "pause": abs,  # The cheapest call after which CPython lets another thread run.
            "root": math.sqrt,
            "floor": math.floor,
            "ceiling": math.ceil,
            "found": str.find,
            "digits": int.__repr__,
            "is_ascii": str.isascii,
            "lowercase": str.lower,
            "uppercase": str.upper,
            "pieces": str.split,
            "stripped": str.strip,
            "replaced": str.replace,
            "is_digits": str.isdigit,
            "whole": int,
            "listed": list,
        }

    def run_deferred(self, deferred: Deferred) -> None:
        if _is_stopping() and not isinstance(sys.exception(), Exit):
            return
        exiting = None
        for action in reversed(deferred):
            try:
                action()
            except Exit as raised:
                exiting = raised
            except Exception as error:
                self._tasks.report("Error in defer", self._failures.text(error))
        if exiting:
            raise exiting

    def _report_test(self, name: str, error: str | None) -> None:
        if _is_stopping():
            return
        if error is None:
            self.task.console.write(harmless(f"  PASS {name}\n"))
        else:
            self.a_test_failed = True
            self.task.console.write(harmless(f"  FAIL {name} ({error})\n"))


def _being_handled() -> BaseException:
    error = sys.exception()
    assert error is not None
    return error


def _is_stopping() -> bool:
    """No Pipe code runs after a Stop, or an endless `defer` could hold it off."""
    return not isinstance(sys.exception(), Exception | None)


def _stray_jump(word: str) -> NoReturn:
    raise ScriptError(f"{word} outside a loop")


def _rethrow(error: PipeError) -> NoReturn:
    raise duplicate(error)
