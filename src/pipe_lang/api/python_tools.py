"""Python functions as tools."""

import contextvars
import inspect
from collections.abc import Callable, Coroutine, Mapping
from functools import partial
from types import MappingProxyType, NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pipe_lang.api.conversion import to_pipe, to_python
from pipe_lang.core.deadlines import wait_slice
from pipe_lang.core.python_path import call_embedder
from pipe_lang.core.tool_admission import Function, Tool
from pipe_lang.errors import PipeError
from pipe_lang.handles import Operator
from pipe_lang.values import Value

_JSON_TYPES: Mapping[Any, str] = MappingProxyType(
    {
        str: "string",
        int: "integer",
        float: "number",
        bool: "boolean",
        list: "array",
        dict: "object",
        NoneType: "null",
    }
)


def python_tool(
    function: Callable[..., Any],
    operator: Operator,
    name: str | None,
    description: str | None,
    schema: Mapping[str, Any] | None,
) -> tuple[Tool, Function]:
    parameters = inspect.signature(function, eval_str=True).parameters.values()
    if any(each.kind is each.POSITIONAL_ONLY for each in parameters):
        raise TypeError("a tool must take its arguments by keyword")
    named = [
        each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
    known = {each.name for each in named}
    tool_name = name or function.__name__
    models = _Models({each.name: each.annotation for each in named})

    def call_with(given: dict[str, Any]) -> Any:
        result = call_embedder(function, models.built(given))
        if inspect.iscoroutine(result):
            import asyncio

            result = asyncio.run(_until_stopped(result))
        if _holds_model_value(result):
            from pydantic_core import to_jsonable_python

            return to_jsonable_python(result)
        return result

    def run(arguments: dict[str, Value]) -> Value:
        given = {key: value for key, value in arguments.items() if takes_any or key in known}
        try:
            call = partial(call_with, to_python(given))
            if any(
                entry.profile.max_seconds or entry.profile.max_memory
                for entry in operator.gate.chain
            ):
                # The function has no checkpoints, so a limit can end only the wait for it.
                return to_pipe(
                    operator.threads.within(None, partial(contextvars.copy_context().run, call))
                )
            return to_pipe(call())
        except PipeError:
            raise
        except Exception as error:
            raise PipeError(f"{tool_name}: {str(error) or type(error).__name__}") from error

    derived = {
        "type": "object",
        "properties": {each.name: _schema(each.annotation) for each in named} | models.schemas,
        "required": [each.name for each in named if each.default is each.empty],
        **models.definitions,
    }
    text = description or inspect.getdoc(function) or ""
    return Tool(tool_name, text, derived if schema is None else dict(schema)), run


class _Models:
    """The parameters whose annotations hold a pydantic model or `Field`, which pydantic reads."""

    def __init__(self, annotations: Mapping[str, Any]) -> None:
        self.schemas: dict[str, Any] = {}
        self.definitions: dict[str, Any] = {}
        self._adapters: dict[str, Any] = {}
        if chosen := {name: kind for name, kind in annotations.items() if _is_pydantic(kind)}:
            from pydantic import TypeAdapter

            self._adapters = {name: TypeAdapter(kind) for name, kind in chosen.items()}
            schemas, self.definitions = TypeAdapter.json_schemas(
                [(name, "validation", adapter) for name, adapter in self._adapters.items()]
            )
            self.schemas = {name: schema for (name, _), schema in schemas.items()}

    def built(self, given: dict[str, Any]) -> dict[str, Any]:
        adapters = self._adapters
        return given | {n: adapters[n].validate_python(given[n]) for n in adapters if n in given}


def _is_pydantic(annotation: Any) -> bool:
    kinds = (annotation if isinstance(annotation, type) else type(annotation)).__mro__
    is_own = any(kind.__module__.startswith("pydantic") for kind in kinds)
    return is_own or any(map(_is_pydantic, get_args(annotation)))


def _holds_model_value(result: Any) -> bool:
    inner = result.values() if isinstance(result, dict) else result
    items = inner if isinstance(result, dict | list | tuple) else [result]
    return any(hasattr(item, "model_dump") for item in items)


async def _until_stopped(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """A stop raises here, and the loop's end then cancels the coroutine."""
    import asyncio

    running = asyncio.create_task(coroutine)
    while not running.done():
        await asyncio.wait([running], timeout=wait_slice())
    return running.result()


def _schema(annotation: Any) -> dict[str, Any]:
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if origin is Annotated:
        notes = [note for note in arguments[1:] if isinstance(note, str)]
        return _schema(arguments[0]) | ({"description": notes[0]} if notes else {})
    if origin is Literal:
        return {"enum": list(arguments)}
    if origin in (Union, UnionType):
        return {"anyOf": [_schema(choice) for choice in arguments]}
    if origin is list and arguments:
        return {"type": "array", "items": _schema(arguments[0])}
    return {"type": _JSON_TYPES[origin]} if origin in _JSON_TYPES else {}
