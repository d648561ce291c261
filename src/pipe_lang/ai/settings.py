"""Which model is asked, and where.

Settings belong to the whole run. Those made without the `ai` right are checked and then dropped:
no call in that scope could use them, and they must not steer the calls of a wider one.
"""

import threading
from collections.abc import Mapping
from typing import NamedTuple

from pipe_lang.ai.routes import APIS
from pipe_lang.ai.script import ScriptWire, read_replies
from pipe_lang.ai.wire import Request, preload, wire_of
from pipe_lang.core.policy.network_access import ModelCall
from pipe_lang.drivers.spend.keys import Origin
from pipe_lang.drivers.spend.providers import Provider, provider_named
from pipe_lang.errors import Fault
from pipe_lang.handles import Task
from pipe_lang.runtime.context import Context, Service
from pipe_lang.values import Value, settled, type_name
from pipe_lang.values.numbers import parse_number

USUAL_SECONDS = 60.0
LONGEST_SECONDS = 365 * 86_400.0
OLLAMA_EMBEDDER = "nomic-embed-text"
EFFORTS = ("low", "medium", "high", "xhigh", "max", "none")
# One `ai_run` may have these of its own.
RUN_KEYS = ("model", "max_tokens", "temperature", "effort")
CONFIG_KEYS = (*RUN_KEYS, "host", "timeout", "embed_model", "thinking", "api")


class Selection(NamedTuple):
    """Replaced as a whole, so that no request sees one provider's model with another's host."""

    origin: Origin
    model: str
    seconds: float | None
    embed_model: str | None = None
    thinking: bool | None = None
    effort: str | None = None
    max_tokens: int | None = None
    temperature: float | None = None
    api: str | None = None

    @property
    def embedder(self) -> str:
        """With Ollama it is a model that the program chose, since that may be one that embeds."""
        is_chosen = self.model != self.provider.model
        return self.embed_model or (self.model if is_chosen else OLLAMA_EMBEDDER)

    @property
    def provider(self) -> Provider:
        return self.origin.provider

    def applied_to(self, request: Request) -> Request:
        """What the request states itself stays."""
        return request._replace(
            max_tokens=request.max_tokens or self.max_tokens,
            temperature=self.temperature if request.temperature is None else request.temperature,
            effort=request.effort or self.effort,
        )


def has_ai_right(task: Task) -> bool:
    return not ModelCall("").refusal(task.gate.chain)


class Settings(Service):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._keys = self.task.keys
        self.current = self._standard("openai", USUAL_SECONDS)
        self._changing = threading.Lock()
        self._warned_of_host = False

    def set_provider(self, name: str, config: Mapping[str, Value]) -> None:
        """Nothing changes if any of the config is wrong."""
        with self._changing:
            chosen = self._standard(name, self.current.seconds)
            config = dict(config)
            replies = read_replies(settled(config.pop("replies", [])) if name == "script" else [])
            for key, value in config.items():
                chosen = self._configured(chosen, key, settled(value))
            self._adopt(chosen, config)
            if has_ai_right(self.task):
                self._keys.in_force(chosen.origin)
                self.context.service(ScriptWire).replies = replies
                preload(chosen.provider)

    def for_one_run(self, config: Mapping[str, Value]) -> Selection:
        """The current selection with some of `RUN_KEYS` changed. The settings stay as they are."""
        chosen = self.current
        for key, value in config.items():
            chosen = self._configured(chosen, key, value)
        if not chosen.provider.host and "model" in config:
            wire_of(chosen.provider, self.context).choose(chosen.model)
        return chosen

    def set(self, key: str, value: Value) -> None:
        with self._changing:
            self._adopt(self._configured(self.current, key, value), {key: value})

    def _adopt(self, chosen: Selection, config: Mapping[str, Value]) -> None:
        if not chosen.provider.host and (chosen.origin != self.current.origin or "model" in config):
            wire_of(chosen.provider, self.context).choose(chosen.model)
        if not has_ai_right(self.task):
            return
        self.current = chosen
        operators = self._keys.operators_host(chosen.provider)
        is_overruled = "host" in config and operators not in ("", chosen.origin.url)
        if is_overruled and not self._warned_of_host:
            self._warned_of_host = True
            self.task.console.write_error(
                f"warning: the program's host is ignored, because --ai-host is {operators}\n"
            )

    def _standard(self, name: str, seconds: float | None) -> Selection:
        provider = provider_named(name)
        return Selection(self._keys.origin(provider), provider.model, seconds, provider.embed_model)

    def _configured(self, chosen: Selection, key: str, value: Value) -> Selection:
        provider = chosen.provider
        if key not in CONFIG_KEYS:
            raise Fault(f"unknown config key '{key}'; the keys are {', '.join(CONFIG_KEYS)}")
        if key == "thinking" and not provider.thinks:
            raise Fault(f"{key} is not supported by provider '{provider.name}'")
        match key:
            case "model":
                return chosen._replace(model=_name(key, value))
            case "host":
                return chosen._replace(origin=self._keys.origin(provider, _name(key, value)))
            case "api" if provider.wire not in APIS.values():
                raise Fault(f"api is not supported by provider '{provider.name}'")
            case "api" if isinstance(value, str) and value in APIS:
                return chosen._replace(api=value)
            case "api":
                raise Fault(f"api must be one of {', '.join(APIS)}")
            case "timeout":
                return chosen._replace(seconds=_seconds(value))
            case "max_tokens":
                return chosen._replace(max_tokens=positive_integer(key, value))
            case "temperature":
                return chosen._replace(temperature=_temperature(value))
            case "embed_model" if provider.can_embed:
                return chosen._replace(embed_model=_name(key, value))
            case "embed_model":
                raise Fault(f"provider '{provider.name}' makes no embeddings; drop embed_model")
            case "thinking" if isinstance(value, bool):
                return chosen._replace(thinking=value)
            case "thinking":
                raise Fault(f"thinking must be a boolean, not {type_name(value)}")
        if not isinstance(value, str) or value not in EFFORTS:
            raise Fault(f"effort must be one of {', '.join(EFFORTS)}")
        return chosen._replace(effort=value)


def _name(key: str, value: Value) -> str:
    if not isinstance(value, str):
        raise Fault(f"{key} must be a string, not {type_name(value)}")
    if not value.strip() or not value.strip().isprintable():
        raise Fault(f"{key} must be one line of text, and not empty")
    return value.strip()


def positive_integer(key: str, value: Value) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < 1:
        raise Fault(f"{key} must be an integer, and at least 1")
    return value


def _temperature(value: Value) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 2:
        raise Fault("temperature must be a number from 0 to 2")
    return float(value)


def _seconds(value: Value) -> float | None:
    """0 or less lifts the limit."""
    number = parse_number(value) if isinstance(value, str) else value
    if isinstance(number, bool) or not isinstance(number, int | float) or number != number:
        raise Fault(f"timeout must be a number of seconds, not {type_name(value)}")
    return min(float(number), LONGEST_SECONDS) if number > 0 else None
