"""Checking a tool's arguments against its schema."""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any

import jsonschema
import referencing
from jsonschema import validators
from jsonschema.exceptions import best_match
from referencing.exceptions import Unresolvable

from pipe_lang.tools.patterns import Patterns, TooSlow
from pipe_lang.tools.plain_schemas import quick_test
from pipe_lang.values import Value

_MAX_PROBLEM_LENGTH = 300


class UnusableSchema(Exception):
    """The schema itself is at fault."""


class Validator:
    def __init__(self, schema: Mapping[str, Any], *, is_own: bool) -> None:
        """Raises UnusableSchema."""
        if not is_own and '"patternProperties"' in json.dumps(schema):
            raise UnusableSchema("it has patterns that RE2 would not run")
        dialect: Any = jsonschema.Draft202012Validator
        if isinstance(schema.get("$schema"), str):
            try:
                dialect = validators.validator_for(schema, default=dialect)
            except ValueError:
                raise UnusableSchema("its $schema is no URL") from None
        try:
            # Without format checks, so that a pattern need not be in Python's dialect.
            dialect.check_schema(schema, format_checker=None)
        except jsonschema.SchemaError as error:
            raise UnusableSchema(_described(error)) from None
        self._surely_fits = quick_test(schema)
        self._patterns = Patterns(is_own=is_own)
        # An empty registry: a `$ref` is never fetched.
        self._validator = self._patterns.guarded(dialect)(schema, registry=referencing.Registry())

    def problem(
        self, arguments: Mapping[str, Value], needed: Collection[str] | None = None
    ) -> str | None:
        """What is wrong with the arguments, if anything. Raises UnusableSchema.

        With `needed`, no other argument is required, whatever the schema says.
        """
        if self._surely_fits(arguments):
            return None
        self._patterns.start_call()
        try:
            errors = self._validator.iter_errors(arguments)
            error = best_match(e for e in errors if needed is None or not _is_excused(e, needed))
        except TooSlow as pattern:
            return (
                f"matching the pattern {pattern} takes too long; "
                "one without lookaround and backreferences has no such limit"
            )
        except Unresolvable as unknown:
            raise UnusableSchema(f"the reference {unknown.ref} leads outside the schema") from None
        except (re.error, RecursionError):
            raise UnusableSchema("it has a bad pattern, or refers to itself without end") from None
        except (AttributeError, TypeError, ValueError):
            raise UnusableSchema("a reference in it leads to something that is no schema") from None
        return None if error is None else _described(error)


def _is_excused(error: Any, needed: Collection[str]) -> bool:
    if error.validator != "required":
        return False
    missing = set(error.validator_value) - set(error.instance)
    return bool(error.absolute_path) or missing.isdisjoint(needed)


def _described(error: Any) -> str:
    place = ".".join(map(str, error.absolute_path))
    message = error.message
    for value in (error.instance, error.validator_value):
        if not isinstance(value, str):
            shown = json.dumps(value, ensure_ascii=False, default=str)
            message = message.replace(repr(value), shown)
    if error.validator == "type":
        wanted = error.validator_value
        message = f"must be of type {wanted if isinstance(wanted, str) else ' or '.join(wanted)}"
    if len(message) > _MAX_PROBLEM_LENGTH:
        message = f"...{message[-_MAX_PROBLEM_LENGTH:]}"
    return f"'{place}': {message}" if place else message
