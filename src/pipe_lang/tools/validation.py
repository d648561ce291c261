"""Checking a tool's arguments against its schema."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import jsonschema
import referencing
from jsonschema import validators
from jsonschema.exceptions import best_match
from referencing.exceptions import Unresolvable

from pipe_lang.tools.plain_schemas import quick_test
from pipe_lang.values import Value, encode

_MAX_PROBLEM_LENGTH = 300


class UnusableSchema(Exception):
    """The schema itself is at fault."""


class Validator:
    def __init__(self, schema: Mapping[str, Any], *, is_own: bool) -> None:
        """Raises UnusableSchema.

        Python's matcher can take exponential time, and stops every thread and signal meanwhile. So
        it sees only the patterns of the program's own schemas.
        """
        if not is_own and '"patternProperties"' in json.dumps(schema):
            raise UnusableSchema("it has patterns that RE2 would not run")
        dialect: Any = jsonschema.Draft202012Validator
        if isinstance(schema.get("$schema"), str):
            dialect = validators.validator_for(schema, default=dialect)
        try:
            # Without format checks, so that a pattern need not be in Python's dialect.
            dialect.check_schema(schema, format_checker=None)
        except jsonschema.SchemaError as error:
            raise UnusableSchema(_described(error)) from None
        self._surely_fits = quick_test(schema)
        # An empty registry: a `$ref` is never fetched.
        extend: Any = validators.extend
        self._validator = extend(dialect, {"pattern": partial(_pattern, is_own)})(
            schema, registry=referencing.Registry()
        )

    def problem(self, arguments: Mapping[str, Value]) -> str | None:
        """What is wrong with the arguments, if anything. Raises UnusableSchema."""
        if self._surely_fits(arguments):
            return None
        try:
            error = best_match(self._validator.iter_errors(arguments))
        except Unresolvable as unknown:
            raise UnusableSchema(f"the reference {unknown.ref} leads outside the schema") from None
        except (re.error, RecursionError):
            raise UnusableSchema("it has a bad pattern, or refers to itself without end") from None
        except (AttributeError, TypeError):
            raise UnusableSchema("a reference in it leads to something that is no schema") from None
        return None if error is None else _described(error)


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


def _pattern(is_own: bool, validator: Any, pattern: str, instance: Any, _: Any) -> Iterator[Any]:
    import re2  # type: ignore[import-untyped]

    if not isinstance(instance, str):
        return
    options = re2.Options()
    options.log_errors = False
    try:
        found = re2.compile(encode(pattern), options).search(encode(instance))
    except re2.error:
        found = not is_own or re.search(pattern, instance)
    if not found:
        yield jsonschema.ValidationError(f"must match the pattern {pattern}")
