"""What is shown of a word, in a list of completions or under the pointer."""

import inspect
from collections.abc import Mapping
from typing import NamedTuple

from pipe_lang.analysis.editing.definitions import Definition, Kind
from pipe_lang.core.policy.profile import PRESETS, Profile
from pipe_lang.runtime.declaration import Declaration, Effect
from pipe_lang.runtime.signature import signature_of


class Entry(NamedTuple):
    name: str
    kind: Kind
    # Pipe code, such as a signature.
    header: str = ""
    # Markdown.
    help: str = ""
    definition: Definition | None = None
    # The names that may follow a dot, where its value is known.
    fields: tuple[str, ...] = ()


def defined(definition: Definition) -> Entry:
    name, kind = definition.name, definition.kind
    return Entry(name, kind, definition.header, definition.comment, definition)


def builtins(declarations: Mapping[str, Declaration]) -> dict[str, Entry]:
    return {name: _builtin(each) for name, each in declarations.items() if name.isidentifier()}


def _builtin(declaration: Declaration) -> Entry:
    paragraphs = [inspect.getdoc(declaration.function) or ""]
    if declaration.bare:
        paragraphs.append("It is called wherever it is named.")
    if declaration.effect != Effect.PURE:
        paragraphs.append(f"Effect: {declaration.effect}.")
    signature = str(signature_of(declaration))
    return Entry(declaration.name, Kind.BUILTIN, signature, "\n\n".join(paragraphs))


def profile_keys() -> dict[str, Entry]:
    return {
        name: Entry(name, Kind.PROFILE_KEY, help=key.help) for name, key in Profile.KEYS.items()
    }


def presets() -> dict[str, Entry]:
    def rights(name: str) -> str:
        preset = PRESETS[name]
        flags = (f"{key}: {getattr(preset, key)}".lower() for key in ("network", "exec", "ai"))
        return f'{{fs: "{preset.fs}", {", ".join(flags)}}}'

    return {name: Entry(name, Kind.PROFILE, rights(name), "A preset.") for name in PRESETS}
