"""The tool definitions that a person has come to rely on, server by server."""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from pipe_lang.drivers.files.pin_file import PinFile
from pipe_lang.errors import Fault, PipeError

Json = dict[str, Any]

FORMAT_VERSION = 1


class DamagedPins(Fault):
    """Starting afresh would trust whatever the servers now say."""


class Pinned(NamedTuple):
    # A tool has two definitions here if its server changes it while it runs, and both were shown.
    accepted: list[Json]
    # What a gateway last withheld. A fresh start of the server may not list it.
    withheld: list[Json]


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

    def load(self) -> dict[str, Pinned]:
        if (data := self._file.read()) is None:
            return {}
        try:
            content = json.loads(data) if data.lstrip().startswith(b"{") else {}
            if type(version := content["version"]) is int and version > FORMAT_VERSION:
                raise Fault(f"the pins in {self._file.path} are from a newer Pipe; upgrade it")
            if version == FORMAT_VERSION:
                return {
                    server: Pinned(_definitions(pins["accepted"]), _definitions(pins["withheld"]))
                    for server, pins in content["servers"].items()
                }
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            pass
        raise DamagedPins(
            f"the pin file {self._file.path} is damaged, so no tool can be trusted; "
            f"run `{self.command} --accept` to see them all and pin them afresh"
        )

    def check(self, server: str, listed: list[Json]) -> Pinned:
        """Pin a server's first list, and note what in a later one is not pinned."""
        known = self.load().get(server)
        if known and without(listed, known.accepted) == known.withheld:
            return known
        with self._file.locked():
            servers = self.load()
            accepted = servers[server].accepted if server in servers else listed
            pinned = Pinned(accepted, without(listed, accepted))
            self._save(servers | {server: pinned})
        return pinned

    def accept(self, accepted: dict[str, list[Json]]) -> str | None:
        """Gives the name that a damaged file was kept under."""
        with self._file.locked():
            try:
                servers, kept = self.load(), None
            except DamagedPins:
                servers, kept = {}, self._file.set_aside()
            self._save(servers | {name: Pinned(tools, []) for name, tools in accepted.items()})
        return kept

    def _save(self, servers: dict[str, Pinned]) -> None:
        content = {
            "version": FORMAT_VERSION,
            "config": self._config_path,
            "servers": {name: pinned._asdict() for name, pinned in servers.items()},
        }
        self._file.write(json.dumps(content, indent=1).encode() + b"\n")


class ServerPins:
    """Judges each list of tools that one server gives."""

    def __init__(self, pins: Pins, server: str) -> None:
        self._pins = pins
        self._server = server
        self._withheld: list[Json] = []

    def objections(self, listed: list[Json]) -> dict[str, str]:
        """Why each tool that is not as it was pinned must be withheld, by its own name."""
        try:
            accepted, self._withheld = self._pins.check(self._server, listed)
        except PipeError as error:
            self._withheld = listed
            return {each["name"]: error.text for each in listed}
        known = {each["name"] for each in accepted}
        cure = f"see and accept that with `{self._pins.command} --accept`"
        causes = {True: f"it has changed; {cure}", False: f"it is new; {cure}"}
        return {each["name"]: causes[each["name"] in known] for each in self._withheld}

    def has_been_accepted(self) -> bool:
        """Whether `--accept` has since taken in something that is withheld."""
        try:
            pinned = self._withheld and self._pins.load().get(self._server)
        except PipeError:
            return False
        return bool(pinned and without(self._withheld, pinned.accepted) != self._withheld)


def _definitions(value: Any) -> list[Json]:
    if not isinstance(value, list) or not all(type(each["name"]) is str for each in value):
        raise ValueError
    return value
