"""The definitions that a person has come to rely on, and what each server last listed.

Under `servers`, the file has each server's lists by their kind. A pinned kind has `accepted`, and
`listed` if that differs. The others have only `listed`. Version 1 held tools alone, as `accepted`
and `withheld`, and becomes version 2 at the next write.
"""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from pipe_lang.drivers.files.pin_file import PinFile
from pipe_lang.errors import Fault, PipeError

Json = dict[str, Any]

FORMAT_VERSION = 2
# The kinds that are pinned, and what one of each is called. Instructions are a list of one or none.
PINNED = {"tools": "tool", "prompts": "prompt", "instructions": "text"}
# The field that names an item, for the kinds that are only cached.
_CACHED = {"resources": "uri", "resourceTemplates": "uriTemplate"}


class DamagedPins(Fault):
    """Starting afresh would trust whatever the servers now say."""


class Pinned(NamedTuple):
    # A tool has two definitions here if its server changes it while it runs, and both were shown.
    accepted: list[Json]
    # What the server last gave, and so what is offered for it until it starts.
    listed: list[Json]

    @property
    def withheld(self) -> list[Json]:
        """A fresh start of the server may not list these."""
        return without(self.listed, self.accepted)


# One server's, by kind. A kind that is missing has not been seen yet.
Lists = dict[str, Pinned]


def without(definitions: Iterable[Json], known: Iterable[Json]) -> list[Json]:
    """As text, because Python takes `true` and `1` to be equal."""
    spellings = {json.dumps(each, sort_keys=True) for each in known}
    return [each for each in definitions if json.dumps(each, sort_keys=True) not in spellings]


class Pins:
    """Those of one configuration. `command` is what a person types to run its gateway."""

    def __init__(self, file: PinFile, config_path: str, command: str) -> None:
        self._file = file
        self._config_path = config_path
        self.command = command
        self.stamp = file.stamp
        self._parsed: tuple[bytes | None, dict[str, Lists]] = (None, {})

    def load(self) -> dict[str, Lists]:
        """The result is shared, and must not be changed."""
        data, parsed = self._file.read(), self._parsed
        if data != parsed[0]:
            self._parsed = parsed = (data, {} if data is None else self._parse(data))
        return parsed[1]

    def _parse(self, data: bytes) -> dict[str, Lists]:
        try:
            content = json.loads(data) if data.lstrip().startswith(b"{") else {}
            if type(version := content["version"]) is int and version > FORMAT_VERSION:
                raise Fault(f"the pins in {self._file.path} are from a newer Pipe; upgrade it")
            read = {1: _from_version_1, 2: _from_version_2}[version]
            return {server: read(written) for server, written in content["servers"].items()}
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            pass
        raise DamagedPins(
            f"the pin file {self._file.path} is damaged, so no tool can be trusted; "
            f"run `{self.command} --accept` to see them all and pin them afresh"
        )

    def check(self, server: str, listed: list[Json], kind: str = "tools") -> Pinned:
        """Pin a server's first list of a kind, and keep its latest."""
        known = self.load().get(server, {}).get(kind)
        if known and _are_same(listed, known.listed):
            return known
        with self._file.locked():
            servers = self.load()
            known = (lists := servers.get(server, {})).get(kind)
            pinned = Pinned(known.accepted if known and kind in PINNED else listed, listed)
            self._save(servers | {server: lists | {kind: pinned}})
        return pinned

    def accept(self, accepted: dict[str, Lists]) -> str | None:
        """Gives the name that a damaged file was kept under."""
        with self._file.locked():
            try:
                servers, kept = self.load(), None
            except DamagedPins:
                servers, kept = {}, self._file.set_aside()
            changed = {name: servers.get(name, {}) | lists for name, lists in accepted.items()}
            self._save(servers | changed)
        return kept

    def _save(self, servers: dict[str, Lists]) -> None:
        written = {
            name: {kind: _written(kind, pinned) for kind, pinned in lists.items()}
            for name, lists in servers.items()
        }
        content = {"version": FORMAT_VERSION, "config": self._config_path, "servers": written}
        self._file.write(json.dumps(content, indent=1).encode() + b"\n")


class ServerPins:
    """Judges each list that one server gives."""

    def __init__(self, pins: Pins, server: str) -> None:
        self._pins = pins
        self._server = server

    @property
    def known(self) -> Lists:
        return self._pins.load().get(self._server, {})

    def objections(
        self, listed: list[Json], kind: str = "tools", *, is_private: bool = False
    ) -> dict[str, str]:
        """Why each item that is not as it was pinned must be withheld, by its own name.

        A list that `is_private` to one caller is only compared, and not kept for the next start.
        """
        try:
            if is_private:
                before = self.known.get(kind, Pinned([], []))
                pinned = Pinned(before.accepted if kind in PINNED else listed, listed)
            else:
                pinned = self._pins.check(self._server, listed, kind)
        except PipeError as error:
            return {each["name"]: error.text for each in listed if kind in PINNED}
        known = {each.get("name") for each in pinned.accepted if kind in PINNED}
        cure = f"see and accept that with `{self._pins.command} --accept`"
        causes = {True: f"it has changed; {cure}", False: f"it is new; {cure}"}
        return {each["name"]: causes[each["name"] in known] for each in pinned.withheld}


def _are_same(one: list[Json], other: list[Json]) -> bool:
    return one is other or json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)


def _written(kind: str, pinned: Pinned) -> Json:
    if kind not in PINNED:
        return {"listed": pinned.listed}
    return {"accepted": pinned.accepted} if _are_same(*pinned) else pinned._asdict()


def _from_version_1(written: Json) -> Lists:
    accepted, withheld = _items(written["accepted"]), _items(written["withheld"])
    listed = {each["name"]: each for each in accepted + withheld}
    return {"tools": Pinned(accepted, list(listed.values()))}


def _from_version_2(written: Json) -> Lists:
    lists = {}
    for kind, each in written.items():
        key, field = ("name", "accepted") if kind in PINNED else (_CACHED[kind], "listed")
        lists[kind] = Pinned(_items(each[field], key), _items(each.get("listed", each[field]), key))
    return lists


def _items(value: Any, key: str = "name") -> list[Json]:
    if not isinstance(value, list) or not all(type(each[key]) is str for each in value):
        raise ValueError
    return value
