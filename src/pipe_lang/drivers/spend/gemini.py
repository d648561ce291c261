"""A request in Gemini's format, which names its model in the path and nests its settings."""

import json
import re
from collections.abc import Iterator
from typing import Any

from pipe_lang.drivers.spend.formats import Json, ModelRequest, file_kind
from pipe_lang.drivers.spend.providers import Provider
from pipe_lang.values.fields import part

_CONFIG = "generationConfig"
_TEXT_FIELDS = ("text", "thought", "thoughtSignature", "functionCall", "functionResponse")


def model_in(path: tuple[str, ...]) -> str | None:
    """The NAME of `.../models/NAME:generateContent`."""
    return path[-1].rpartition(":")[0] if path[-2:-1] == ("models",) else None


class GeminiRequest(ModelRequest):
    """Each setting is read as a field of the request, named `config.NAME`."""

    _CHOICE_FIELDS = ("config.candidateCount",)

    def __init__(self, name: str, provider: Provider, model: str, body: Json) -> None:
        self._outer = _camel_cased(body)
        self._config = _camel_cased(self._outer.pop(_CONFIG, None))
        settings = {f"config.{name}": value for name, value in self._config.items()}
        super().__init__(name, provider, model, self._outer | settings)

    @property
    def unbounded_by(self) -> str | None:
        if self._config.get("responseModalities") not in (None, [], ["TEXT"]):
            return "responseModalities"
        if self._outer.get("model") not in (None, self.model, f"models/{self.model}"):
            return "model"
        return super().unbounded_by

    def capped(self, output_tokens: int) -> bytes:
        config = self._config | {"maxOutputTokens": max(1, output_tokens // self.choices)}
        return json.dumps(self._outer | {_CONFIG: config}, separators=(",", ":")).encode()

    def _tools(self) -> Iterator[Json]:
        return map(_camel_cased, _listed(self._outer.get("tools")))

    def _providers_tools(self) -> list[str]:
        return [name for tool in self._tools() for name in tool if name != "functionDeclarations"]

    def _parts(self) -> Iterator[tuple[str, Json]]:
        """Under the names that the other formats have for them."""
        pending = [*_listed(self._outer.get("contents")), self._outer.get("systemInstruction")]
        while pending:
            for each in map(_camel_cased, _listed(_camel_cased(pending.pop()).get("parts"))):
                pending += [each["functionResponse"]] if "functionResponse" in each else []
                for name in each.keys() - _TEXT_FIELDS:
                    yield _kind(name, each[name]), {"source": each[name]}


def _kind(name: str, value: Any) -> str:
    if name not in ("inlineData", "fileData"):
        return name
    media = part(_camel_cased(value), "mimeType", str).lower()
    # A link may lead to something other than its stated type.
    return "image" if name == "inlineData" and media.startswith("image/") else file_kind(media)


def _listed(value: Any) -> list[Any]:
    """The provider takes a lone item for a list of one."""
    return value if isinstance(value, list) else [value]


def _camel_cased(fields: Any) -> Json:
    """The provider takes `max_output_tokens` as well as `maxOutputTokens`."""
    items = fields.items() if isinstance(fields, dict) else ()
    return {re.sub(r"_(.)", lambda found: found[1].upper(), name): value for name, value in items}
