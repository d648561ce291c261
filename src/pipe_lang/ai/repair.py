"""The repair step of `try_ai`: a model writes an expression to stand in for a failed block."""

import re
from collections import deque
from collections.abc import Callable

from pipe_lang.ai.chat import complete
from pipe_lang.ai.json_replies import unfenced
from pipe_lang.ai.wire import Message
from pipe_lang.core.policy.network_access import ModelCall
from pipe_lang.core.policy.profile import Profile
from pipe_lang.errors import PipeError
from pipe_lang.runtime.context import Context, Service
from pipe_lang.runtime.failures import Failures
from pipe_lang.values import Result, Value, settled
from pipe_lang.values.text import printable

MAX_ATTEMPTS = 3
MAX_LOG_ENTRIES = 200
_CONFINED = Profile("try_ai", fs="none", network=False, exec=False, ai=False)
_INSTRUCTIONS = (
    "You repair code in the Pipe language. Calls are written `f a b`, nested ones in parentheses. "
    "`++` joins strings. Nothing is converted implicitly: use `(to_num x)` and `(to_str x)`. "
    "Reply with one expression that gives the value the failed block was meant to give, and "
    "nothing else. If there is none, reply UNFIXABLE."
)


class Repairs(Service):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._log: deque[dict[str, Value]] = deque(maxlen=MAX_LOG_ENTRIES)

    def log(self) -> list[Value]:
        return [entry.copy() for entry in list(self._log)]

    def attempt(self, error: str, source: str, evaluate: Callable[[str], Value]) -> Result | None:
        # The code comes first, or after the script's path.
        found = re.match(r"(?:[^\n]*?: )??(E00[1-6]): ", error)
        if not found or ModelCall("").refusal(self.task.gate.chain):
            return None
        code = found[1]
        shown = self.context.service(Failures).for_outsider
        turns = [Message("user", f"Error: {shown(error)}\nBlock:\n{source}")]
        for number in range(1, MAX_ATTEMPTS + 1):
            try:
                fix = unfenced(complete(self.context, _INSTRUCTIONS, turns))
            except PipeError as failure:
                self._note(0, code, source, error, f"gave up: {failure.text}")
                return None
            if not fix or fix.startswith("UNFIXABLE"):
                break
            try:
                with self.task.sandbox.narrowed(_CONFINED):
                    value = settled(evaluate(fix))
            except PipeError as failure:
                self._note(number, code, source, fix, f"{fix} failed: {failure.text}")
                problem = shown(failure.text)
                turns += [Message("assistant", fix), Message("user", f"That failed: {problem}")]
            else:
                self._note(number, code, source, fix, f"fixed with {fix}", success=True)
                return Result(True, value)
        self._note(0, code, source, error, f"gave up: {error}")
        return None

    def _note(
        self, attempt: int, code: str, source: str, fixed: str, line: str, *, success: bool = False
    ) -> None:
        self._log.append(
            {
                "attempt": attempt,
                "code": code,
                "fixed": fixed,
                "original": source,
                "success": success,
                "time": int(self.task.clock.now()),
            }
        )
        step = f"{code} attempt {attempt}" if attempt else code
        self.task.console.write_error(
            f"[try_ai] {step}: {printable(self.task.masker.masked(line))}\n"
        )
