"""Schema validators whose patterns cannot hang."""

import re
import threading
from types import FunctionType
from typing import Any

import jsonschema
from jsonschema import validators
from referencing import Registry

from pipe_lang.values import encode

# For all the patterns of one call that RE2 cannot run: about a second.
MAX_STEPS = 1_000_000
_KEYWORDS = ("patternProperties", "additionalProperties", "unevaluatedProperties")


class TooSlow(Exception):
    """Its text is the pattern."""


class Patterns:
    """For one schema. What RE2 cannot run in another's schema is left to that other to check."""

    def __init__(self, *, is_own: bool) -> None:
        self._is_own = is_own
        self._of_call = threading.local()
        self._dialects: dict[type, Any] = {}

    def start_call(self) -> None:
        self._of_call.backtracker = None

    def search(self, pattern: str, text: str) -> bool:
        """Raises TooSlow, or re.error."""
        import re2  # type: ignore[import-untyped]

        options = re2.Options()
        options.log_errors = False
        try:
            return bool(re2.compile(encode(pattern), options).search(encode(text)))
        except re2.error:
            return not self._is_own or self._backtrack(pattern, text)

    def guarded(self, dialect: Any) -> Any:
        """The validator class, with this as its matcher."""
        if dialect not in self._dialects:
            namespaces: dict[str, dict[str, Any]] = {}
            keywords = {
                name: self._rebound(dialect.VALIDATORS[name], namespaces)
                for name in _KEYWORDS
                if name in dialect.VALIDATORS
            }
            extend: Any = validators.extend
            guarded = extend(dialect, keywords | {"pattern": self._pattern})
            evolve = guarded.evolve
            guarded.evolve = lambda validator, **changes: self._kept(evolve(validator, **changes))
            self._dialects |= {dialect: guarded, guarded: guarded}
        return self._dialects[dialect]

    def _kept(self, validator: Any) -> Any:
        """At a `$schema`, the library goes over to its own class for that dialect."""
        if (guarded := self.guarded(type(validator))) is type(validator):
            return validator
        return guarded(validator.schema, registry=Registry(), _resolver=validator._resolver)

    def _rebound(
        self, function: FunctionType, namespaces: dict[str, dict[str, Any]]
    ) -> FunctionType:
        """A copy of the library's function that sees this as `re`: there is no setting for it."""
        if (namespace := namespaces.get(function.__module__)) is None:
            namespace = namespaces[function.__module__] = function.__globals__ | {"re": self}
            for name, value in function.__globals__.items():
                if isinstance(value, FunctionType) and name.startswith("find_"):
                    namespace[name] = self._rebound(value, namespaces)
        return FunctionType(function.__code__, namespace)

    def _pattern(self, _validator: Any, pattern: str, instance: Any, _schema: Any) -> list[Any]:
        if not isinstance(instance, str) or self.search(pattern, instance):
            return []
        return [jsonschema.ValidationError(f"must match the pattern {pattern}")]

    def _backtrack(self, pattern: str, text: str) -> bool:
        from pipe_lang.tools.backtracking import Backtracker, OutOfSteps

        backtracker: Backtracker = self._of_call.backtracker or Backtracker(MAX_STEPS)
        self._of_call.backtracker = backtracker
        try:
            return backtracker.search(pattern, text)
        except OutOfSteps:
            raise TooSlow(pattern) from None
        except OverflowError as error:
            raise re.error(str(error)) from None
