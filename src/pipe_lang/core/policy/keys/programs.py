"""The keys that say which programs may be started."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pipe_lang.core.policy.keys.declaration import (
    Entry,
    ForChild,
    KeyGroup,
    Surroundings,
    Widenings,
    key,
    meet,
    read_flag,
    read_list,
    texts,
)
from pipe_lang.records import NamedTuple
from pipe_lang.values import Value


class Program(NamedTuple):
    """An entry of `exec_whitelist`. `path` is None if no such program was installed."""

    name: str
    path: str | None

    def __str__(self) -> str:
        return self.name


def _programs(value: Any, where: Surroundings) -> tuple[Program, ...]:
    def program(name: str) -> Program:
        path = where.find_program(name)
        if path is None and (" " in name or "*" in name):
            raise ValueError("name one program, with no arguments or wildcards")
        return Program(name, path)

    return read_list(value, program)


def _same(a: Program, b: Program) -> Program | None:
    return a if (a.path or a.name) == (b.path or b.name) else None


class ProgramKeys(KeyGroup):
    exec: bool | None = key(
        read_flag,
        "Whether the program may start processes.",
        child=ForChild("pipe", "Decides whether it starts. What it starts itself shares its jail."),
        left_out_with=None,
    )
    exec_whitelist: tuple[Program, ...] | None = key(
        _programs,
        "The only programs, looked up on `PATH` at declaration. Commands then run with no shell.",
        child=ForChild("pipe", "As `exec`."),
        left_out_with=("exec",),
    )

    @property
    def asks_for_exec(self) -> bool:
        """A whitelist asks for processes too, unless the key itself says no."""
        return self.exec_whitelist is not None if self.exec is None else self.exec

    @staticmethod
    def widenings(new: Entry[ProgramKeys], old: Entry[ProgramKeys]) -> Widenings:
        asked, held = new.profile, old.profile
        if not asked.asks_for_exec:
            return
        if held.exec is False:
            yield "exec" if asked.exec else "exec_whitelist", "starting processes"
        if held.exec_whitelist:
            if not asked.exec_whitelist:
                yield "exec_whitelist", "every program"
            for program in asked.exec_whitelist or ():
                if not any(_same(program, granted) for granted in held.exec_whitelist):
                    yield "exec_whitelist", f"'{program}'"

    @staticmethod
    def in_force(chain: Sequence[Entry[ProgramKeys]]) -> dict[str, Value]:
        whitelists = (entry.profile.exec_whitelist or None for entry in chain)
        return {
            "exec": all(entry.profile.exec is not False for entry in chain),
            "exec_whitelist": texts(meet(whitelists, _same)),
        }
